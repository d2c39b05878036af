"""`init` writes files that work, and `check` judges them."""

import os
import re

import pytest

from fedbandit import simulate
from tests.support.commands import fedbandit, read_result, write_file
from tests.support.plans import BINARY, keys_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("use", ["live", "probe", "replay", "route", "simulation"])
def test_each_new_file_passes_the_check(tmp_path, use):
    fedbandit("init", "my trial.toml", "--use", use, cwd=tmp_path)
    assert "my trial: no faults found" in fedbandit("check", tmp_path / "my trial.toml").stdout


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "e.toml").write_text("mine")
    assert "exists" in fedbandit("init", tmp_path / "e.toml", status=2).stderr
    assert (tmp_path / "e.toml").read_text() == "mine"


def test_the_estimated_syncs_are_those_of_a_real_run(tmp_path):
    file = write_file(tmp_path / "e.toml", **keys_of())
    fedbandit("run", file, "--out", tmp_path)
    syncs = read_result(tmp_path)["traffic"]["syncs"]
    assert re.search(rf"(?i)syncs\D+{syncs:.0f}\b", fedbandit("check", file).stdout)


def test_the_bytes_that_a_feature_adds_are_those_of_a_simulation_with_and_without_it(tmp_path):
    def per_sync(keys):
        traffic = simulate(keys).to_dict()["traffic"]
        return (traffic["bytes_up"] + traffic["bytes_down"]) / traffic["syncs"]

    plain = keys_of("fixed", horizon=2000, sync={"mode": "live", "every": 100}, **BINARY)
    keys = plain | {"context": {"device": ["phone", "desktop"]}}
    assert "of each sync" not in fedbandit("check", write_file(tmp_path / "plain.toml", **plain)).stdout
    found = re.search(
        r"about ([\d.]+) (k?)\w+ for \[context]", fedbandit("check", write_file(tmp_path / "e.toml", **keys)).stdout
    )
    assert float(found[1]) * (1000 if found[2] else 1) == pytest.approx(per_sync(keys) - per_sync(plain), rel=0.25)


def test_a_file_that_differs_from_the_server_is_refused_with_both_values(tmp_path, shared_server, new_experiment):
    name = new_experiment(arms=["a", "b"])
    file = write_file(tmp_path / "e.toml", name=name, arms=["a", "b"])
    assert "no faults found" in fedbandit("check", file, "--server", shared_server.url).stdout
    write_file(file, name=name, arms=["A", "b"])
    assert "['A', 'b'] here but ['a', 'b']" in fedbandit("check", file, "--server", shared_server.url, status=2).stderr


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=["rot", "grün"])
    assert "gr\\xfcn" in fedbandit("check", file, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_command_works_with_its_output_closed(tmp_path):
    fedbandit("init", tmp_path / "e.toml", preexec_fn=lambda: os.close(1))
    assert (tmp_path / "e.toml").exists()


def test_it_says_which_way_a_guardrail_cuts(tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=2, metrics={"errors": {"kind": "binary", "limit": 0.02}})
    said = " ".join(fedbandit("check", file).stdout.split())
    assert "higher is better, at least 2%" in said and "pauses the arms that fall below 2%" in said
