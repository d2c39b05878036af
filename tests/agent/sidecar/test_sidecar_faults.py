"""What the sidecar has answered survives kills, outages and a full disk."""

import itertools
import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fedbandit import Agent
from tests.support.commands import Sidecar, fedbandit, write_file
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

ARMS = ["a", "b", "c"]


def sidecar_of(folder, url, experiment, name="x", **options):
    file = write_file(folder / f"{name}.toml", name=experiment)
    return Sidecar(folder, file, "--name", name, "--server", url, "--state", folder / name, **options)


def insist(sidecar, path, body):
    def attempt():
        try:
            return sidecar.post(path, body)
        except httpx.HTTPError:
            return None

    return eventually(attempt, 120)


def test_under_repeated_kills_each_acknowledged_reward_counts_once(tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=ARMS, sync={"every": 5})
    acknowledged, enough = [], threading.Event()

    def send(sidecar, sender):
        rng = random.Random(sender)
        for i in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            decision, value = insist(sidecar, "/v1/decisions", {"key": f"{sender}-{i}"}), rng.uniform(-5, 5)
            named = {"id": decision["id"]} if i % 2 else {"key": f"{sender}-{i}"}
            assert insist(sidecar, "/v1/rewards", named | {"value": value})["status"] in ("accepted", "duplicate")
            acknowledged.append((decision["arm"], value))

    with (
        ServerProcess(tmp_path, file) as server,
        sidecar_of(tmp_path, server.url, "e", "x") as x,
        sidecar_of(tmp_path, server.url, "e", "y") as y,
    ):
        with ThreadPoolExecutor(4) as threads:
            senders = [threads.submit(send, sidecar, i) for i, sidecar in enumerate([x, x, y, y])]
            try:
                for victim in (x, server, y, x, server, x, y):
                    goal = len(acknowledged) + 60
                    eventually(lambda: len(acknowledged) > goal or any(s.done() for s in senders))  # noqa: B023
                    victim.restart()
            finally:
                enough.set()
        assert [sender.result() for sender in senders] == [None] * 4 and x.stop() == y.stop() == 0
        view = server.http.get("/v1/experiments/e").json()["view"]
    values = [[value for chosen, value in acknowledged if chosen == arm] for arm in ARMS]
    assert view["counts"] == [len(own) for own in values]
    assert view["pooled_means"] == pytest.approx([sum(own) / len(own) for own in values], abs=1e-12)


def test_every_decision_of_a_list_outlives_a_kill_just_after_the_reply(shared_server, new_experiment, tmp_path):
    with sidecar_of(tmp_path, shared_server.url, new_experiment(sync={"every": 10**9})) as sidecar:
        lists = [[{"key": f"{number}-{i}"} for i in range(100)] for number in range(3)]
        decisions = [each for asked in lists for each in sidecar.post("/v1/decisions", asked)]
        sidecar.restart()
        assert sidecar.status()["decisions"] == 300
        assert sidecar.post("/v1/decisions", lists[-1]) == decisions[-100:]
        rewards = [{"id": each["id"], "value": 1} for each in decisions]
        assert sidecar.post("/v1/rewards", rewards) == [{"status": "accepted"}] * 300


def test_a_full_disk_is_refused_in_words_and_loses_nothing(shared_server, new_experiment, tmp_path):
    """The kernel's limit on a file's size stands in for the disk."""
    with sidecar_of(tmp_path, shared_server.url, name := new_experiment()) as sidecar:
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (65_536, resource.RLIM_INFINITY))
        keys, answered = (f"{i:0900}" for i in range(1000)), []
        while (reply := sidecar.http.post("/v1/decisions", json={"key": next(keys)})).status_code == 200:
            answered.append({"id": reply.json()["id"], "value": 1})
        assert reply.status_code == 503 and "disk full" in reply.json()["detail"] and len(answered) > 10
        assert sidecar.http.post("/v1/rewards", json=answered[0]).status_code == 503
        assert sidecar.http.get("/readyz").status_code == 503 and "disk full" in sidecar.status()["error"]
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: sidecar.http.get("/readyz").status_code == 200)
        sidecar.restart()
        assert sidecar.post("/v1/rewards", answered) == [{"status": "accepted"}] * len(answered)
        assert sidecar.stop() == 0
    assert sum(shared_server.http.get(f"/v1/experiments/{name}").json()["view"]["counts"]) == len(answered)

    next((tmp_path / "x").glob("*.state")).write_bytes(b"")
    assert "is damaged" in fedbandit(*sidecar.arguments, status=2).stderr


def test_without_state_it_listens_and_is_ready_once_the_server_answers(tmp_path):
    with ServerProcess(tmp_path, write_file(tmp_path / "e.toml", name="e", arms=ARMS)) as server:
        server.kill()
        with sidecar_of(tmp_path, server.url, "e") as sidecar:
            assert [sidecar.http.get(path).status_code for path in ("/livez", "/readyz", "/metrics")] == [200, 503, 200]
            assert "cannot reach" in sidecar.http.post("/v1/decisions").json()["detail"]
            server.start()
            eventually(lambda: sidecar.http.get("/readyz").status_code == 200)
            page = {"origin": "https://elsewhere.example", "sec-fetch-site": "cross-site"}
            assert sidecar.http.post("/v1/decisions", headers=page).status_code == 403


def test_a_displaced_sidecar_decides_but_refuses_rewards_and_is_not_ready(shared_server, new_experiment, tmp_path):
    name = new_experiment(sync={"interval": 0.1})
    with sidecar_of(tmp_path, shared_server.url, name) as sidecar, Agent(shared_server.url, name, "x") as new:
        eventually(lambda: sidecar.http.get("/readyz").status_code == 503)
        refusal = sidecar.http.post("/v1/rewards", json={"id": sidecar.post("/v1/decisions", {})["id"], "value": 1})
        assert refusal.status_code == 409 and refusal.json()["type"].endswith("other-writer") and new.sync()
