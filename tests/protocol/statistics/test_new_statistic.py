"""A statistic is one file and one registration: with nothing else, it goes wherever the tally goes."""

import numpy as np
import pytest

from fedbandit import Agent
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.reports.registry import STATISTICS
from fedbandit_server.storage import transfer
from fedbandit_server.storage.database import open_database
from tests.support.largest import Largest
from tests.support.plans import BINARY, plan_of
from tests.support.services import refusal, report, serving

E = "/v1/experiments/e"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(STATISTICS, Largest.name, Largest)


def play(agent, **rewards):
    for arm, values in rewards.items():
        for value in values:
            assert agent.reward(agent.decide(arms=[arm]).id, value) == "accepted"


def largest(http):
    return http.get(E).json()["statistics"]["largest"]["rewards"]


def test_it_goes_from_outcome_to_server_through_restarts_a_revision_and_an_export(tmp_path):
    db, copy = (f"sqlite:///{tmp_path / name}" for name in ("server.db", "copy.db"))
    with serving(db) as http:
        url = str(http.base_url)
        http.put(E, json={"arms": ["a", "b", "c"], "policy": {"name": "co-ucb"}}).raise_for_status()
        with Agent(url, "e", "x", state=tmp_path / "x") as x, Agent(url, "e", "y") as y:
            play(x, a=[1, 7, 3], b=[-5])
            play(y, a=[4], b=[-2, -9])
        http.post(E + "/agents/plain/sync", json=report(0, [1, 0, 0], [99, None, None])).raise_for_status()
        assert largest(http) == [7, -2, None]

    with Agent(url, "e", "x", state=tmp_path / "x") as x:  # the server is away, so only the state holds this
        play(x, a=[2], c=[0.5])

    with serving(db) as http:
        url = str(http.base_url)
        assert largest(http) == [7, -2, None]
        http.post(E + "/revisions", json={"add_arms": ["d"]}).raise_for_status()
        with Agent(url, "e", "x", state=tmp_path / "x") as x, Agent(url, "e", "y") as y:  # y goes on from its report
            assert x.sync()
            play(x, d=[-1])
            play(y, b=[-3])
        assert largest(http) == [7, -2, 0.5, -1]

    with open_database(db) as source, open_database(copy) as target:
        transfer.restore(target, list(transfer.export(source)))
    with serving(copy) as http:
        assert largest(http) == [7, -2, 0.5, -1]


def test_min_batch_withholds_it():
    with serving() as http:
        http.put(E, json={"arms": ["a", "b"]}).raise_for_status()
        with Agent(str(http.base_url), "e", "x", min_batch=3) as agent:
            play(agent, a=[1, 2, 3], b=[8, 9])
            assert agent.sync()
            play(agent, a=[50])
        assert largest(http) == [3, None]


@pytest.mark.parametrize("sent", [{"largest": {"rewards": [1]}}, {"largest": {"other": [1, 2]}}, {"no-such": {}}])
def test_the_server_refuses_what_is_not_that_statistic(sent):
    with serving() as http:
        http.put(E, json={"arms": 2}).raise_for_status()
        assert refusal(http.post(E + "/agents/x/sync", json=report(0, statistics=sent))) == "invalid-input"


@pytest.mark.parametrize("mode", ["lockstep", "live"])
def test_the_simulator_merges_it_and_counts_its_bytes(mode, monkeypatch):
    plan = plan_of(sync={"mode": mode}, metered=True, reward={"goal": "min"})
    result = simulate(plan, range(3), trace=True)
    arms, rewards = result.trace["arm"], result.trace["reward"]
    assert result.document()["statistics"]["largest"] == {"rewards": [rewards[arms == i].max() for i in range(4)]}
    monkeypatch.delitem(STATISTICS, Largest.name)
    assert np.all(simulate(plan, range(3)).bytes[:, 0, -1] < result.bytes[:, 0, -1])


def test_it_does_not_travel_where_the_spec_has_no_use_for_it():
    assert "largest" not in simulate(plan_of(**BINARY), range(1)).document()["statistics"]
