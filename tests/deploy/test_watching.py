"""Agents that watch, against real servers. Their schedule never has them sync, so only the watch can bring news."""

import random
import threading
from functools import partial, partialmethod

import pytest

from fedbandit import Agent
from fedbandit_agent.sync.connection import Connection
from fedbandit_agent.sync.watcher import Watcher
from fedbandit_server.web.watching import Watchers
from tests.support.balancer import balancer
from tests.support.commands import Sidecar, write_file
from tests.support.gateway import gateway
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually
from tests.support.services import serving

pytestmark = pytest.mark.slow

WATCHING = {"watch": True, "interval": 3600, "every": 10**9}
PATH = "/v1/experiments/e"


def watchers(server):
    return float(server.http.get("/metrics").text.partition("\nfedbandit_watching_agents ")[2].split()[0])


def test_revisions_at_any_replica_arrive_through_nginx_and_decisions_outlast_all_servers(tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=["a", "b"], policy={"name": "thompson"}, sync=WATCHING)

    def arms_served():
        return {each["arm"] for each in sidecar.post("/v1/decisions", [{}] * 200)}

    def revise(replica, **change):
        revision = replica.http.post(f"{PATH}/revisions", json=change).raise_for_status().json()["spec"]["revision"]
        eventually(lambda: sidecar.status()["revision"] == revision, 20)  # less than a watch lasts
        return arms_served()

    with (
        Postgres() as postgres,
        ServerProcess(tmp_path, file, db=(db := postgres.new_database())) as first,
        ServerProcess(tmp_path, db=db) as second,
        balancer(tmp_path, [first.port, second.port]) as port,
        Sidecar(tmp_path, file, "--name", "x", "--server", f"http://127.0.0.1:{port}") as sidecar,
    ):

        def the_other():
            """The replica that the agent does not wait at."""
            return eventually(lambda: (watchers(first) and second) or (watchers(second) and first))

        assert revise(the_other(), pause_arms=["a"]) == {"b"}
        assert revise(the_other(), resume_arms=["a"]) == {"a", "b"}
        assert revise(first, finish="a") == {"a"}
        assert revise(second, reopen=True) == {"a", "b"}
        survivor = the_other()
        (first if survivor is second else second).kill()
        assert revise(survivor, set={"policy.floor": 0.25}, pause_arms=["b"]) == {"a"}
        survivor.kill()
        assert arms_served() == {"a"} and sidecar.http.get("/readyz").is_success
        survivor.start()
        assert revise(survivor, resume_arms=["b"]) == {"a", "b"}


def test_both_sides_count_a_watchs_bytes(shared_server, new_experiment):
    name = new_experiment(sync=WATCHING)
    path = f"/v1/experiments/{name}"
    with Proxy(shared_server.port) as proxy:
        with Agent(proxy.url, name, "x") as agent:
            shared_server.http.post(f"{path}/revisions", json={"pause_arms": ["a"]}).raise_for_status()
            eventually(lambda: b"seen=2.0" in proxy.up and agent.status()["revision"] == 2)

            def agent_agrees():
                traffic = agent.status()["traffic"]
                return (traffic["bytes_up"], traffic["bytes_down"]) == (len(proxy.up), len(proxy.down))

            eventually(agent_agrees, 30)

        def server_agrees():
            [traffic] = [each["traffic"] for each in shared_server.http.get(path).json()["agents"]]
            return (traffic["bytes_up"], traffic["bytes_down"]) == (len(proxy.up), len(proxy.down))

        # The server counts a request when it ends, which the last watch has yet to do.
        shared_server.http.post(f"{path}/revisions", json={"resume_arms": ["a"]}).raise_for_status()
        eventually(server_agrees, 30)


def test_another_sites_surprise_wakes_an_idle_agent(shared_server, new_experiment):
    keys = {"arms": ["a", "b"], "reward": {"kind": "binary", "half_life": "auto"}, "sync": WATCHING}
    name, chance = new_experiment(**keys), random.Random(0)

    def play(decisions, rates):
        for _ in range(decisions):
            decision = busy.decide()
            busy.reward(decision.id, float(chance.random() < rates[decision.arm]))

    def no_notice_is_left():
        watch = partial(shared_server.http.get, f"/v1/experiments/{name}/watch")
        return watch(params={"seen": watch().text, "wait": 1.2}).status_code == 204

    with Agent(shared_server.url, name, "busy") as busy:
        for _ in range(10):
            play(300, {"a": 0.95, "b": 0.6})
            assert busy.sync(60)
        eventually(no_notice_is_left)
        with Agent(shared_server.url, name, "idle") as idle:
            eventually(lambda: idle.status()["traffic"]["syncs"] == 2)  # at its start, and as its watch begins
            eventually(lambda: play(20, {"a": 0.05, "b": 0.6}) or idle.status()["traffic"]["syncs"] > 2, 40)


def test_a_surprise_soon_after_another_is_told_though_no_sync_follows(shared_server, new_experiment):
    path = f"/v1/experiments/{new_experiment(sync=WATCHING)}"
    for seq in range(2):
        report = {"seq": seq, "counts": [1] * 4, "means": [0.5] * 4, "surprised": True}
        shared_server.http.post(f"{path}/agents/x/sync", json=report).raise_for_status()
    assert shared_server.http.get(f"{path}/watch", params={"seen": "1.1", "wait": 30}).text == "1.2"


@pytest.mark.parametrize(("query", "status"), [({"seen": "1.0", "wait": 0}, 204), ({"wait": -1}, 422)])
def test_a_watch_ends_after_its_wait_which_is_bounded(query, status, shared_server, new_experiment):
    assert shared_server.http.get(f"/v1/experiments/{new_experiment()}/watch", params=query).status_code == status


def test_a_watch_ends_before_a_proxys_timeout_whatever_it_asks_for(monkeypatch):
    waits = []

    async def wait(self, experiment, seen, seconds):
        waits.append(seconds)
        return seen

    monkeypatch.setattr(Watchers, "wait", wait)
    with serving() as http:
        assert [http.get(f"{PATH}/watch{query}").status_code for query in ("", "?wait=50")] == [204, 204]
    assert max(waits) < 25


def test_a_watch_that_is_told_to_wait_waits(shared_server, monkeypatch):
    pauses = []
    monkeypatch.setattr(threading.Event, "wait", partialmethod(_noting, threading.Event.wait, pauses))
    with gateway(shared_server.port, lambda request: (429, {"retry-after": "60"}, b"")) as url:
        watcher = Watcher(link := Connection(url), "e", "x", lambda: None)
        eventually(lambda: len(pauses) > 1)
        watcher.stop()
        link.close()
    assert pauses[1] >= 60


def _noting(event, wait, pauses, timeout=None):
    if threading.current_thread().name == "fedbandit-watch":
        pauses.append(timeout)
    return wait(event, timeout)
