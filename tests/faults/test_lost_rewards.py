"""Ways in which a reward could be lost, doubled or misplaced, with real processes and only what users can reach."""

import json
import resource
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from fedbandit import Agent, FedbanditError
from tests.support.brokers import TOPIC, KafkaCluster, Mosquitto
from tests.support.commands import Sidecar, command, fedbandit, write_file
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow


def clicks(window):
    return {"kind": "binary", "default": 0, "window": window}


def sidecar_of(folder, server, experiment, **keys):
    file = write_file(folder / "site.toml", name=experiment, **keys)
    return Sidecar(folder, file, "--name", "x", "--server", server.url, "--state", folder / "state")


def totals(document):
    """The rewards, and their sum."""
    return sum(document["counts"]), round(
        sum(n * (x or 0) for n, x in zip(document["counts"], document["means"], strict=True))
    )


def on_server(server, name):
    return totals(server.http.get(f"/v1/experiments/{name}").json()["view"])


def successes(keys):
    return [json.dumps({"key": str(key), "value": 1}) for key in keys]


def decide_for(sidecar, keys):
    return [sidecar.post("/v1/decisions", {"key": str(key)}) for key in keys]


def caught_up(sidecar):
    return eventually(lambda: sidecar.status()["feeds"][0]["caught_up"])


def pass_seconds(seconds):
    until = time.monotonic() + seconds
    eventually(lambda: time.monotonic() > until)


def test_a_link_to_the_broker_that_drops_in_silence_turns_no_success_into_a_zero(
    shared_server, new_experiment, tmp_path
):
    with Mosquitto(tmp_path) as broker, Proxy(broker.port) as link:
        feed = broker.settings | {"url": f"mqtt://127.0.0.1:{link.port}"}
        with sidecar_of(tmp_path, shared_server, new_experiment(reward=clicks(2)), feeds=[feed]) as sidecar:
            caught_up(sidecar)
            link.replying.clear()
            decide_for(sidecar, range(10))
            broker.send(*successes(range(10)))
            pass_seconds(3)
            link.replying.set()
            eventually(lambda: totals(sidecar.status())[0] == 10)
            assert totals(sidecar.status()) == (10, 10)


def test_nor_does_a_kafka_broker_that_is_down(shared_server, new_experiment, tmp_path):
    with (
        KafkaCluster() as broker,
        sidecar_of(tmp_path, shared_server, new_experiment(reward=clicks(1)), feeds=[broker.settings]) as sidecar,
    ):
        caught_up(sidecar)
        broker.down()
        decide_for(sidecar, range(10))
        pass_seconds(2)
        assert totals(sidecar.status()) == (0, 0)
        broker.up()
        eventually(lambda: totals(sidecar.status())[0] == 10)


def test_a_sidecar_warns_of_the_rewards_that_it_leaves_and_can_be_drained(shared_server, new_experiment, tmp_path):
    with sidecar_of(tmp_path, shared_server, name := new_experiment(reward=clicks(600))) as sidecar:
        sidecar.post("/v1/rewards", [{"id": each["id"], "value": 1} for each in decide_for(sidecar, range(25))[:20]])
        assert sidecar.stop() == 0 and "leaves 20 accepted rewards behind" in sidecar.log
        sidecar.start()
        assert "25 windows closed early" in fedbandit("drain", sidecar.url, "--wait", 0.2).stdout
        assert on_server(shared_server, name) == (25, 20) and sidecar.http.post("/v1/decisions").status_code == 503


def test_an_agent_in_process_drains_by_waiting_for_its_windows(shared_server, new_experiment):
    with Agent(shared_server.url, name := new_experiment(reward=clicks(0.5)), "x") as agent:
        agent.reward(agent.decide().id, 1), agent.decide()
        assert agent.drain() and on_server(shared_server, name) == (2, 1) and agent.status()["closed"]["early"] == 0


def test_a_sidecar_that_is_stopped_while_it_drains_keeps_its_windows_open(shared_server, new_experiment, tmp_path):
    (tmp_path / "rewards.jsonl").touch()
    feeds = [{"kind": "jsonl", "path": "rewards.jsonl"}]
    with sidecar_of(tmp_path, shared_server, new_experiment(reward=clicks(600)), feeds=feeds) as sidecar:
        made = decide_for(sidecar, range(10))
        with subprocess.Popen(command("drain", sidecar.url), stderr=subprocess.DEVNULL) as drain:
            eventually(lambda: sidecar.http.post("/v1/decisions").status_code == 503)
            assert sidecar.stop() == 0 and drain.wait() != 0
        sidecar.start()
        sidecar.post("/v1/rewards", [{"id": each["id"], "value": 1} for each in made])
        assert sidecar.status()["rewards"]["accepted"] == 10


def test_decisions_that_a_full_disk_refuses_never_happened(shared_server, new_experiment, tmp_path):
    with sidecar_of(tmp_path, shared_server, new_experiment(reward=clicks(3)), decision_log="log.jsonl") as sidecar:
        [made] = decide_for(sidecar, ["early"])
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        assert {sidecar.http.post("/v1/decisions", json={"key": i}).status_code for i in range(100)} == {503}
        assert sidecar.http.post("/v1/rewards", json={"id": made["id"], "value": 1}).status_code == 503
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        status = eventually(lambda: (found := sidecar.status())["pending"] == 0 and not found["error"] and found)
        assert (status["decisions"], totals(status)) == (1, (1, 1))
    assert {json.loads(line)["id"] for line in (tmp_path / "log.jsonl").read_text().splitlines()} == {made["id"]}


def test_after_a_restore_an_agent_says_that_the_specs_differ_and_credits_no_other_arm(tmp_path):
    path = "/v1/experiments/e"
    with ServerProcess(tmp_path, write_file(tmp_path / "e.toml", name="e", arms=["a", "b"])) as server:
        with (
            closing(sqlite3.connect(tmp_path / "server.db")) as live,
            closing(sqlite3.connect(tmp_path / "b")) as backup,
        ):
            live.backup(backup)
        server.http.post(f"{path}/revisions", json={"add_arms": ["c"]}).raise_for_status()
        with Agent(server.url, "e", "x") as agent:
            agent.reward(agent.decide(arms=["c"]).id, 7)
            assert agent.sync()
            server.stop()
            shutil.copy(tmp_path / "b", tmp_path / "server.db")
            server.start()
            server.http.post(f"{path}/revisions", json={"add_arms": ["d"]}).raise_for_status()
            eventually(lambda: agent.sync(0.2) or "differ" in (agent.status()["error"] or ""))
            assert server.http.get(path).json()["view"]["counts"] == [0, 0, 0]
            assert "has the arms 'c', the server has 'd'" in agent.status()["error"] and agent.decide().arm


@pytest.mark.parametrize("server_is_away", [False, True])
def test_an_older_copy_of_the_state_counts_its_open_decisions_once(
    server_is_away, shared_server, new_experiment, tmp_path
):
    name = new_experiment(reward=clicks(1))
    with Agent(shared_server.url, name, "x", state=tmp_path / "state") as agent:
        for i in range(20):
            agent.reward(agent.decide().id, 1) if i % 2 else agent.decide()
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    with Agent(shared_server.url, name, "x", state=tmp_path / "state") as agent:
        eventually(lambda: agent.status()["pending"] == 0)
    with Proxy(shared_server.port) as link:
        if server_is_away:
            link.flowing.clear()
        with Agent(link.url, name, "x", state=tmp_path / "copy") as agent:
            agent.reward(agent.decide().id, 1)
            eventually(lambda: agent.status()["pending"] == 0)
            link.flowing.set()
            assert agent.sync() and on_server(shared_server, name) == (21, 11)


def test_a_kafka_feed_keeps_its_position_when_a_broker_is_added(shared_server, new_experiment, tmp_path):
    name = new_experiment()
    with KafkaCluster() as broker:
        with sidecar_of(tmp_path, shared_server, name, feeds=[broker.settings]) as sidecar:
            decide_for(sidecar, range(20))
            broker.send(*successes(range(20)))
            eventually(lambda: sidecar.status()["feeds"][0]["messages"] == 20)  # which counts those on disk
        both = broker.settings | {"url": f"kafka://{broker.hosts},{broker.hosts}"}
        with sidecar_of(tmp_path, shared_server, name, feeds=[both]) as sidecar:
            caught_up(sidecar)
            assert sidecar.status()["feeds"][0]["messages"] == 0


def test_an_mqtt_feed_keeps_its_queue_under_a_respelt_host_and_ends_an_old_topic(
    shared_server, new_experiment, tmp_path
):
    name = new_experiment()
    with Mosquitto(tmp_path) as broker:
        with sidecar_of(tmp_path, shared_server, name, feeds=[broker.settings]) as sidecar:
            caught_up(sidecar)
            decide_for(sidecar, range(3))
        broker.send(*successes([0]))
        changed = broker.settings | {"url": f"mqtt://localhost:{broker.port}", "topic": "new"}
        with sidecar_of(tmp_path, shared_server, name, feeds=[changed]) as sidecar:
            caught_up(sidecar)
            assert totals(sidecar.status()) == (1, 1)
            broker.send(*successes([1]), topic=TOPIC)
            broker.send(*successes([2]), topic="new")
            eventually(lambda: totals(sidecar.status())[0] > 1)
            assert sidecar.post("/v1/rewards", {"key": "1", "value": 1}) == {"status": "accepted"}


def test_the_status_tells_of_a_lost_mqtt_session_and_of_qos_0(shared_server, new_experiment, tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        sidecar_of(tmp_path, shared_server, new_experiment(), feeds=[broker.settings]) as sidecar,
    ):
        caught_up(sidecar)
        broker.down()
        (tmp_path / "mosquitto.db").unlink()
        broker.up()
        eventually(lambda: "may be lost" in str(sidecar.status()["feeds"]))
        eventually(lambda: broker.send(*successes([0]), qos=0) or "QoS 0" in str(sidecar.status()["feeds"]))


def test_a_reward_that_races_with_close_counts_or_raises(shared_server, new_experiment):
    class Slow(datetime):
        """A time that is being read just as the agent closes."""

        def timestamp(self):
            reading.set()
            assert closed.wait(60)
            return super().timestamp()

    def reward():
        try:
            answers.append(agent.reward(decision.id, 1, time=Slow.now(UTC)))
        except FedbanditError:
            answers.append("raised")

    agent, answers = Agent(shared_server.url, name := new_experiment(), "x"), []
    decision, reading, closed = agent.decide(), threading.Event(), threading.Event()
    (thread := threading.Thread(target=reward)).start()
    assert reading.wait(60)
    agent.close()
    closed.set()
    thread.join()
    assert (answers, on_server(shared_server, name)[0]) in ((["raised"], 0), (["accepted"], 1))


def test_a_rewards_time_may_come_from_another_clock_or_lack_its_zone(shared_server, new_experiment, caplog):
    with Agent(shared_server.url, new_experiment(), "x") as agent:
        for key in ("early", "too early", "local", "again"):
            agent.decide(key)
        assert agent.reward(key="early", value=1, time=datetime.now(UTC) - timedelta(seconds=2)) == "accepted"
        assert agent.reward(key="too early", value=1, time=datetime.now(UTC) - timedelta(seconds=60)) == "unknown"
        assert [agent.reward(key=key, value=1, time=datetime.now()) for key in ("local", "again")] == ["accepted"] * 2
    assert caplog.text.count("read as local time") == 1


def test_a_uuid_is_a_key(shared_server, new_experiment):
    with Agent(shared_server.url, new_experiment(), "x") as agent:
        agent.decide(key := uuid.uuid4())
        assert agent.reward(key=str(key), value=1) == "accepted"


GLITCH = """
import sys, time
true_time, ahead = time.time, [0]
time.time = lambda: true_time() + ahead[0]
from fedbandit import Agent

with Agent(sys.argv[1], sys.argv[2], "x") as agent:
    for ahead[0] in (86_400, 0, 0):
        agent.decide()
    until = time.monotonic() + 5
    while agent.status()["pending"] and time.monotonic() < until:
        time.sleep(0.05)
    print(agent.status()["pending"])
"""


def test_one_decision_by_a_clock_that_is_a_day_ahead_keeps_no_window_open(shared_server, new_experiment):
    command = [sys.executable, "-c", GLITCH, shared_server.url, new_experiment(reward=clicks(0.2))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0\n"


def test_a_body_is_read_though_its_request_offers_an_upgrade(shared_server, new_experiment, tmp_path):
    def post(url, path, body):
        host, port = url.removeprefix("http://").split(":")
        head = f"POST {path} HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
        with socket.create_connection((host, port), 10) as peer:
            peer.sendall(f"{head}HTTP2-Settings: AA\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            return peer.recv(65536)

    with sidecar_of(tmp_path, shared_server, name := new_experiment()) as sidecar:
        assert b" 200 " in post(sidecar.url, "/v1/decisions", '{"key": "k", "arms": ["c"]}')
        assert sidecar.post("/v1/rewards", {"key": "k", "value": 1}) == {"status": "accepted"}
        assert sidecar.status()["counts"] == [0, 0, 1, 0]
    assert b" 200 " in post(shared_server.url, f"/v1/experiments/{name}/revisions", '{"finish": "a"}')
    assert shared_server.http.get(f"/v1/experiments/{name}").json()["spec"]["finished"] == "a"


def test_rewards_that_reach_another_workers_agent_bring_one_warning(shared_server, new_experiment, caplog):
    with Agent(shared_server.url, name := new_experiment(), "x") as x, Agent(shared_server.url, name, "y") as y:
        for i in range(200):
            (x, y)[i % 2].reward(x.decide().id, 1)
    assert caplog.text.count("share one sidecar") == 1
