"""The files that the lab writes."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from fedbandit.output.summary import show_result
from fedbandit_lab.results import plots
from fedbandit_lab.results.csvfile import write_csv
from fedbandit_lab.results.files import write_results
from fedbandit_lab.simulation.trials import simulate
from tests.support.commands import read_result, read_trace
from tests.support.plans import plan_of

NAMES = ["=1+1", r"$\nonsense{$", "[/bold]", '日本, "x"']


@pytest.fixture(scope="module")
def result():
    return simulate(plan_of(name=r"_$\bad$[bold]", arms=NAMES, metered=True), range(2), trace=True)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+A1", "-1+1", "@SUM(A1)", "  =1", "\tx", "-1\n=2")),
        *((text, text) for text in ("-1", "-2.5", "a=b", 'x, "y"')),
        (-1.5, "-1.5"),
        (-3, "-3"),
        (np.float64(0.1) + 0.2, "0.30000000000000004"),
        (float("nan"), ""),
        (None, ""),
    ],
)
def test_text_stays_text_and_numbers_stay_numbers(value, cell):
    stream = io.StringIO(newline="")
    write_csv(stream, ["=x", "y"], [[value, 1]])
    assert list(csv.reader(io.StringIO(stream.getvalue()))) == [["'=x", "y"], [cell, "1"]]


def test_the_files_agree_with_each_other(result, tmp_path):
    write_results(result, tmp_path)
    document, trace = read_result(tmp_path), read_trace(tmp_path)
    header, *_, last = csv.reader((tmp_path / "curves.csv").read_text().splitlines())
    assert header == ["round", "regret", "bytes"] and float(last[1]) == document["regret"]
    assert int(last[2]) == pytest.approx(document["traffic"]["bytes_up"] + document["traffic"]["bytes_down"], abs=1)
    assert {arm for _, _, arm, _ in trace} == {"'=1+1", *NAMES[1:]}
    assert [reward for *_, reward in trace] == result.trace["reward"].tolist()
    assert {path.name for path in tmp_path.glob("*.png")} == {"regret.png", "bytes.png", "estimates.png"}


def test_unknown_regret_leaves_no_file_of_an_earlier_run(result, tmp_path, capsys):
    for name in ("regret.png", "decisions.csv"):
        (tmp_path / name).touch()
    unknown = replace(result, regrets=None, agent_regrets=None, true_best=None, trace=None, bytes=None)
    write_results(unknown, tmp_path)
    show_result(unknown)
    assert {path.name for path in tmp_path.iterdir()} == {"result.json", "curves.csv", "estimates.png"}
    assert read_result(tmp_path)["regret"] is None and "unknown" in capsys.readouterr().out


def test_the_summary_shows_names_as_they_are(result, capsys):
    show_result(result)
    shown = capsys.readouterr().out
    assert result.spec.name in shown and NAMES[1] in shown and "estimated" in shown


def test_a_legend_keeps_every_name(tmp_path):
    with plots.figure(tmp_path / "plot.png", "title") as (panel,):
        for series, name in enumerate(["_hidden", NAMES[1]]):
            plots.curve(panel, [0, 1], np.ones((1, 2)), name, series)
    assert [text.get_text() for text in panel.figure.legends[0].texts] == ["_hidden", r"\$\nonsense{\$"]
