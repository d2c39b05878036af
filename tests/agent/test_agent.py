"""`Agent`, in this process, against a real server."""

import asyncio
import json
import logging
import os
import random
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

from fedbandit import Agent, FedbanditError, InputError, StateError, Superseded, Unreachable
from fedbandit_agent.sync.connection import Connection
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually
from tests.support.services import Clock, serving


def play(agent, times, value=1.0, arms=None):
    for _ in range(times):
        assert agent.reward(agent.decide(arms=arms).id, value) == "accepted"


def counts(server, name):
    return server.http.get(f"/v1/experiments/{name}").json()["view"]["counts"]


@pytest.fixture
def own_server(tmp_path):
    with ServerProcess(tmp_path) as server:
        server.http.put("/v1/experiments/e", json={"arms": ["a", "b"]}).raise_for_status()
        yield server


def test_threads_lose_nothing_and_without_state_no_file_appears(shared_server, new_experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Agent(shared_server.url, experiment=(name := new_experiment()), name="a/b c") as agent:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: play(agent, 2000), range(8)))
            assert len({d.id for d in threads.map(agent.decide, [42, "42", np.int64(42)] * 50)}) == 1
        agent.flush()
    assert sum(counts(shared_server, name)) == 16_000 and not list(tmp_path.iterdir())
    with pytest.raises(FedbanditError, match="closed"):
        agent.decide()


@pytest.mark.asyncio
async def test_coroutines_use_it_directly(shared_server, new_experiment, tmp_path):
    async def visit(agent, user):
        agent.decide(key=user)
        await asyncio.to_thread(agent.flush)
        return agent.reward(key=user, value=True)

    async with Agent(shared_server.url, name := new_experiment(), "x", state=tmp_path) as agent:
        assert set(await asyncio.gather(*(visit(agent, user) for user in range(50)))) == {"accepted"}
    assert sum(counts(shared_server, name)) == 50


def test_values_and_times_come_as_applications_have_them(shared_server, new_experiment):
    with Agent(shared_server.url, new_experiment(reward={"min": 0, "max": 10}), "x") as agent:
        for value in (1, True, np.float32(1), np.bool_(True), Decimal("1.0")):
            play(agent, 1, value, ["a"])
        decision, now = agent.decide(), datetime.now(UTC)
        for bad in ({"value": "1"}, {}, {"value": 11}, {"value": 10**400}, {"value": 1, "time": "2030-01-01T00:00"}):
            with pytest.raises(InputError):
                agent.reward(decision.id, **bad)
        for key in ("", "k" * 1025, 1.5, True):
            with pytest.raises(InputError):
                agent.decide(key)
        assert agent.reward(decision.id, 1, time=now + timedelta(hours=1)) == "expired"
        assert agent.reward(decision.id, 1, time=now.isoformat()) == "accepted"
        assert sum(agent.status()["counts"]) == 6


def test_through_an_outage_it_starts_learns_and_then_catches_up(own_server, tmp_path):
    with Agent(own_server.url, "e", "x", state=tmp_path / "x") as agent:
        waiting = agent.decide("u", ["a"])
    own_server.kill()
    with pytest.raises(Unreachable, match="needs the server"):
        Agent(own_server.url, "e", "y", timeout=0.2)
    with Agent(own_server.url, "e", "x", state=tmp_path / "x") as agent:
        assert agent.decide("u") == waiting and agent.reward(waiting.id, 0) == "accepted"
        rng = random.Random(1)
        for _ in range(2000):
            decision = agent.decide()
            agent.reward(decision.id, rng.gauss(decision.arm == "b", 1))
        status = agent.status()
        assert status["counts"][1] > 1600 and "cannot reach" in status["error"] and not agent.sync(0.1)
        own_server.start()
        eventually(lambda: agent.status()["error"] is None)
        assert counts(own_server, "e") == status["counts"]


def test_a_stalled_network_holds_up_neither_decisions_nor_closing(shared_server, new_experiment, caplog):
    with Proxy(shared_server.port) as proxy:
        agent = Agent(proxy.url, new_experiment(), "x")
        proxy.flowing.clear()
        play(agent, 1000)
        agent.close(timeout=0.2)
        assert proxy.syncs == 1 and "could not make a last sync" in caplog.text


def test_an_idle_agent_mends_a_server_restored_from_a_backup(own_server, tmp_path):
    own_server.http.put("/v1/experiments/idle", json={"arms": 1, "sync": {"interval": 0.1}}).raise_for_status()
    with Agent(own_server.url, "idle", "x") as agent:
        play(agent, 5)
        agent.sync()
        own_server.stop()
        shutil.copy(tmp_path / "server.db", tmp_path / "backup")
        own_server.start()
        play(agent, 7)
        assert agent.sync(60)
        own_server.stop()
        shutil.copy(tmp_path / "backup", tmp_path / "server.db")
        own_server.start()
        eventually(lambda: counts(own_server, "idle") == [12])


def test_an_old_or_lost_state_goes_on_from_the_stored_report(own_server, tmp_path):
    def run(times, state):
        with Agent(own_server.url, "e", "x", state=state and tmp_path / state) as agent:
            play(agent, times, times, ["a"])

    run(1, "x")
    shutil.copytree(tmp_path / "x", tmp_path / "copy")
    run(2, "x")
    run(4, None)
    own_server.kill()
    run(8, "copy")
    own_server.start()
    run(16, "copy")
    view = own_server.http.get("/v1/experiments/e").json()["view"]
    assert view["counts"] == [31, 0] and view["means"][0] == pytest.approx(341 / 31)


def test_a_displaced_agent_still_decides_but_refuses_rewards(shared_server, new_experiment):
    with Agent(shared_server.url, name := new_experiment(), "x") as old:
        play(old, 3)
        old.sync()
        with Agent(shared_server.url, name, "x") as new:
            play(new, 4)
            with pytest.raises(Superseded):
                old.sync()
            with pytest.raises(Superseded, match="another process"):
                old.reward(old.decide().id, 1)
    assert sum(counts(shared_server, name)) == 7


def test_state_is_refused_by_another_agent_and_a_new_experiment(shared_server, new_experiment, tmp_path):
    with Agent(shared_server.url, name := new_experiment(), "x", state=tmp_path) as agent:
        play(agent, 3)
    with pytest.raises(StateError, match="'x', not of 'y'"):
        Agent(shared_server.url, name, "y", state=tmp_path)
    shared_server.http.delete(f"/v1/experiments/{name}")
    shared_server.http.put(f"/v1/experiments/{name}", json={"arms": ["a", "b", "c", "d"]})
    with (
        pytest.raises(Superseded, match="another of that name"),
        Agent(shared_server.url, name, "x", state=tmp_path) as a,
    ):
        a.sync()
    assert sum(counts(shared_server, name)) == 0


def test_min_batch_withholds_an_arms_news_also_across_a_restart(shared_server, new_experiment, tmp_path):
    name, seen = new_experiment(), []
    for times in (4, 1, 4, 2):
        with Agent(shared_server.url, name, "x", state=tmp_path, min_batch=5) as agent:
            play(agent, times, arms=["a"])
        seen.append(counts(shared_server, name)[0])
    assert seen[:3] == [0, 5, 5] and seen[3] in (10, 11)


def test_no_key_id_or_event_leaves_the_site_and_the_log_holds_each_decision(shared_server, new_experiment, tmp_path):
    log = tmp_path / "decisions.jsonl"
    with Proxy(shared_server.port) as proxy, Agent(proxy.url, new_experiment(), "x", decision_log=log) as agent:
        decisions = [agent.decide(f"secret-user-{i}") for i in range(200)]
        for decision in decisions:
            agent.reward(decision.id, 1, time=datetime.now(UTC))
        assert agent.sync()
        sizes = [len(proxy.up)]
        play(agent, 20_000)
        agent.close()
        traffic = agent.status()["traffic"]
    assert (traffic["bytes_up"], traffic["bytes_down"]) == (len(proxy.up), len(proxy.down))
    assert b"secret" not in proxy.up and decisions[0].id[:8].encode() not in proxy.up
    assert max(map(len, proxy.up[sizes[0] :].split(b"POST"))) < 500  # a report's size does not grow with the events
    logged = [json.loads(line) for line in log.read_text().splitlines()]
    lines, outcomes = ([line for line in logged if line["type"] == kind] for kind in ("decision", "outcome"))
    assert len(lines) == len(outcomes) == 20_200 and lines[7]["key"] == "secret-user-7"
    assert [(x["id"], x["arm"], x["probability"]) for x in lines[:200]] == [
        (d.id, d.arm, d.probability) for d in decisions
    ]


def test_an_enrolled_agent_keeps_its_token_and_honours_the_rate_limit(tmp_path):
    """The server allows one sync an hour, by a clock that only the test moves."""
    with serving(clock=(clock := Clock()), admin_token="admin", sync_rate=1 / 3600, sync_burst=1) as http:
        url = str(http.base_url)
        http.put("/v1/experiments/e", json={"arms": 1})
        enrol = http.post("/v1/experiments/e/tokens", json={"role": "enrol"}).json()["token"]

        def refusals():
            lines = http.get("/metrics").text.splitlines()
            return sum(float(line.split()[-1]) for line in lines if "rate-limited" in line)

        with Agent(url, "e", "x", state=tmp_path / "x", token=enrol) as agent:
            play(agent, 100)
            eventually(lambda: not agent.sync(0.1) and refusals())
            assert not agent.sync(0.5) and refusals() == 1  # one that did not wait would be refused again
            agent.close(0.01)
        clock.now += 3600
        with Agent(url, "e", "x", state=tmp_path / "x", token=enrol) as agent:
            eventually(lambda: http.get("/v1/experiments/e").json()["view"]["counts"] == [100])
            agent.close(0.01)
        for token, words in ((enrol, "keeps its token in its state"), ("wrong", "not known"), (None, "needs a token")):
            with pytest.raises(FedbanditError, match=words):
                Agent(url, "e", "x", token=token)


def test_a_token_bound_beyond_loopback_in_clear_is_warned_of(caplog):
    """Making a connection sends nothing."""
    for server in ("http://127.0.0.1", "http://localhost:1", "https://bandits.example", "http://bandits.example"):
        Connection(server, "hunter2").close()
    assert [record.levelno for record in caplog.records] == [logging.WARNING] and "hunter2" not in caplog.text


@pytest.mark.parametrize("server", ["", "localhost:8000", "ftp://x", "http://", "http://x:99999", "http://u:p@x"])
def test_a_bad_address_is_refused(server):
    with pytest.raises(InputError, match="address"):
        Agent(server, "e", "x")


def test_a_lockstep_experiment_is_refused_with_the_cure(shared_server, new_experiment):
    with pytest.raises(InputError, match='mode = "live"'):
        Agent(shared_server.url, new_experiment(agents=["x"], horizon=10), "x")


def test_a_forked_copy_refuses_to_decide(shared_server, new_experiment):
    with Agent(shared_server.url, new_experiment(), "x") as agent, warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            try:
                agent.decide()
            except FedbanditError:
                os._exit(7)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_closing_with_no_time_for_the_network_still_saves(shared_server, new_experiment, tmp_path):
    name = new_experiment()
    agent = Agent(shared_server.url, name, "x", state=tmp_path)
    for _ in range(100):
        assert agent.reward(agent.decide().id, 1) == "accepted"
    agent.close(timeout=0)
    with Agent(shared_server.url, name, "x", state=tmp_path) as agent:
        assert sum(agent.status()["counts"]) == 100
