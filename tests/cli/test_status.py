"""`status`, against a real server."""

import csv
import json
import signal

import pytest

from tests.support.commands import Background, fedbandit

ARMS = ["=1+1", "[bold]b", "c"]


@pytest.fixture
def name(shared_server, new_experiment):
    name = new_experiment(arms=ARMS, agents=["x", "y"], reward={"kind": "binary"})
    sync(shared_server, name, "x")
    return name


def sync(server, name, agent):
    report = {"seq": 1, "counts": [1000, 1000, 1000], "means": [0.75, 0.25, 0.5]}
    server.http.post(f"/v1/experiments/{name}/agents/{agent}/sync", json=report).raise_for_status()


def test_it_shows_the_verdict_and_the_absentee_and_lists_experiments(shared_server, name):
    shown = fedbandit("status", name, "--server", shared_server.url).stdout
    assert "'=1+1' wins" in shown and "[bold]b" in shown and "absent" in shown
    assert name in fedbandit("status", "--server", shared_server.url).stdout


def test_csv_has_the_apis_figures_and_no_formula(shared_server, name):
    def table(*options):
        text = fedbandit("status", name, "--server", shared_server.url, "--csv", *options).stdout
        return list(csv.DictReader(text.removeprefix("\ufeff").splitlines()))

    assert [(row["arm"], float(row["estimate"])) for row in table()] == [("'=1+1", 0.75), ("[bold]b", 0.25), ("c", 0.5)]
    assert {row["agent"]: int(row["syncs"]) for row in table("--table", "agents")} == {"x": 1, "y": 0}


def test_following_prints_each_change(shared_server, name, tmp_path):
    with Background(tmp_path, "status", name, "--server", shared_server.url, "--follow", "--json") as following:
        lines = map(json.loads, following.process.stdout)
        assert next(lines)["decisions"] == 3000
        sync(shared_server, name, "y")
        assert any(status["decisions"] == 6000 for status in lines)
        assert following.stop(signal.SIGINT) == 0
