"""Through each feed, under repeated SIGKILL and a broker's restarts, no reward is lost or counted twice."""

import json
import random
import signal
import threading

import pytest

from fedbandit_agent.feeds import FEEDS
from tests.support.brokers import CARRIERS
from tests.support.commands import Sidecar, write_file
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

WAVES, DECISIONS = 4, 150


@pytest.mark.parametrize("kind", FEEDS)
def test_the_servers_totals_are_those_of_the_rewards_sent(tmp_path, kind):
    chance, values = random.Random(5), {arm: [] for arm in "abc"}
    with CARRIERS[kind](tmp_path) as carrier:
        keys = {"arms": list(values), "sync": {"every": 20, "interval": 0.1}, "feeds": [carrier.settings]}
        file = write_file(tmp_path / "e.toml", name="e", **keys)
        with (
            ServerProcess(tmp_path, file, "--sync-rate", "0") as server,
            Sidecar(tmp_path, file, "--name", "shop", "--server", server.url, "--state", tmp_path / "state") as sidecar,
        ):

            def accepted():
                """By this process. A message that was read again after its save would show as a duplicate."""
                rewards = sidecar.status()["rewards"]
                assert rewards["duplicate"] == rewards["unknown"] == rewards["expired"] == 0
                return rewards["accepted"]

            eventually(lambda: sidecar.status()["feeds"][0]["caught_up"])
            for wave in range(WAVES):
                messages = [b"not json"]
                for i in range(DECISIONS):
                    key, value = f"user-{wave}-{i}", chance.random()
                    decision = sidecar.post("/v1/decisions", {"key": key})
                    values[decision["arm"]].append(value)
                    message = json.dumps(({"key": key} if i % 2 else {"id": decision["id"]}) | {"value": value})
                    messages.append(message)
                before, halves = accepted(), (messages[: DECISIONS // 2], messages[DECISIONS // 2 :])
                sender = threading.Thread(target=lambda part: [carrier.send(m) for m in part], args=[halves[0]])
                sender.start()
                eventually(lambda before=before: accepted() > before)
                sidecar.stop(signal.SIGKILL)
                sender.join()
                carrier.restart()
                sidecar.start()
                if wave % 2:
                    server.restart()
                    carrier.restart()
                carrier.send(*halves[1])
                if wave % 2 == 0:
                    sidecar.restart()

            counts = [len(rewards) for rewards in values.values()]
            eventually(lambda: server.http.get("/v1/experiments/e").json()["view"]["counts"] == counts)
            assert accepted() > 0 and sidecar.status()["counts"] == counts
            (aside,) = (tmp_path / "state").glob("*.aside.jsonl")
            assert aside.read_text().count('"not json"') >= WAVES
            assert sidecar.stop() == 0
            server.restart()
            view = server.http.get("/v1/experiments/e").json()["view"]
            assert view["counts"] == counts
            assert view["means"] == pytest.approx([sum(v) / len(v) for v in values.values()], abs=1e-12)
