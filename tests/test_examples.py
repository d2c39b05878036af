"""Each example runs as its own first lines say."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.commands import read_result
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


def example(name, *arguments):
    command = [sys.executable, f"examples/{name}/{name}.py", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


def test_traffic_leaves_the_fastest_mirror_while_it_is_down_and_the_broken_one_counts_as_the_slowest(tmp_path):
    favourites = re.findall(r"(?m)^Requests .*: (\w+)", example("mirrors", "--out", tmp_path))
    assert favourites[0] == favourites[2] == "near" != favourites[1]
    *working, broken = read_result(tmp_path)["estimates"]
    assert max(working) < broken == pytest.approx(0.5, abs=0.15)  # Its standard error is about 0.025.


def test_the_shop_goes_from_a_plan_to_offers_that_beat_the_control():
    printed = example("shop", "--json")
    status = json.loads(printed.splitlines()[-1])
    assert "an even split" in printed and sum(status["view"]["counts"]) == 6000
    assert (
        status["beat_control"] == ["discount", "free-shipping"]
        and "'device' surely differ" in status["groups"]["message"]
    )
    assert status["metrics"]["refunds"]["comparisons"][0]["low"] > 0


def test_a_data_frame_becomes_a_plot_of_regret_against_bytes_in_under_15_lines(tmp_path):
    script = ROOT / "examples" / "notebook" / "notebook.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "sync.every" in done.stdout, done.stderr
    assert (tmp_path / "regret_bytes.pdf").read_bytes().startswith(b"%PDF")
    assert len(script.read_text().splitlines()) < 15
