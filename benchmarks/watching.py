"""What `[sync] watch` costs and gives: an idle agent's bytes, a revision's delay, and a server full of watchers.

    python -m benchmarks.watching [--minutes 11] [--revisions 40] [--watchers 10000]

An idle agent still syncs every ten minutes, so a fair count of its bytes takes longer than that. It idles while the
rest is measured. Revisions go to either of two replicas on PostgreSQL, and reach a real agent through nginx.
"""

import argparse
import random
import resource
import selectors
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from fedbandit import Agent
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from tests.support.balancer import balancer
from tests.support.postgres import Postgres
from tests.support.servers import ServerProcess, eventually

from .fleet_agents import enrol
from .paced import http_request, whole_reply
from .server_bare import ARMS
from .server_large import peak_megabytes
from .wrk import cpu_seconds

_PATH = "/v1/experiments/mirrors"
_CHANGES = [{"pause_arms": ["0"]}, {"resume_arms": ["0"]}, {"finish": "0"}, {"reopen": True}]
_HELD_SECONDS = 110
"""Over two watches."""


def _spec() -> Spec:
    return parse(Spec, {"name": "mirrors", "arms": ARMS, "reward": {"kind": "binary"}, "sync": {"watch": True}})


def revision_delays(folder: Path, revisions: int) -> list[float]:
    delays, chance = [], random.Random(0)
    with ExitStack() as stack:
        db = stack.enter_context(Postgres()).new_database()
        token = enrol(db, _spec(), ["berlin"])[1]["berlin"]
        replicas = [stack.enter_context(ServerProcess(folder, db=db, admin_token="benchmark")) for _ in range(2)]
        port = stack.enter_context(balancer(folder, [replica.port for replica in replicas]))
        agent = stack.enter_context(Agent(f"http://127.0.0.1:{port}", "mirrors", "berlin", token=token))
        for number in range(revisions):
            time.sleep(chance.uniform(0.2, 0.7))
            change = {"set": {"policy.floor": 0.001 * number}} if number % 5 == 4 else _CHANGES[number % 5]
            began = time.perf_counter()
            chance.choice(replicas).http.post(f"{_PATH}/revisions", json=change).raise_for_status()
            eventually(lambda: agent.status()["revision"] == number + 2)  # noqa: B023
            delays.append(time.perf_counter() - began)
    return delays


def hold_watchers(folder: Path, count: int) -> None:
    """Each has a token and a connection of its own, and watches again as soon as it is answered."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    db = f"sqlite:///{folder}/crowd.db"
    tokens = enrol(db, _spec(), [f"site-{number}" for number in range(count)])[1]
    with ExitStack() as stack:
        server = stack.enter_context(ServerProcess(folder, db=db, admin_token="benchmark"))
        selector, pid = stack.enter_context(selectors.DefaultSelector()), server.process.pid
        idle, told = psutil.Process(pid).memory_info().rss / 1e6, 0

        def serve(seconds: float) -> None:
            nonlocal told
            for key, _ in selector.select(seconds):
                received = key.fileobj.recv(4096)
                while (reply := whole_reply(received)) is None:
                    received += key.fileobj.recv(4096)
                assert reply in ((204, b""), (200, b"2.0")), reply
                told += reply[0] == 200
                if reply[0] == 204:
                    key.fileobj.sendall(key.data)

        for name, token in tokens.items():
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
            connection.sendall(request := http_request("GET", f"{_PATH}/watch?agent={name}&seen=1.0", token))
            selector.register(connection, selectors.EVENT_READ, request)
            serve(0.001)
        eventually(lambda: serve(0.2) or f"\nfedbandit_watching_agents {count}.0" in server.http.get("/metrics").text)
        before, until = cpu_seconds(pid), time.monotonic() + _HELD_SECONDS
        while time.monotonic() < until:
            serve(0.2)
        cores, began = (cpu_seconds(pid) - before) / _HELD_SECONDS, time.perf_counter()
        server.http.post(f"{_PATH}/revisions", json=_CHANGES[0]).raise_for_status()
        eventually(lambda: serve(0.2) or told == count)
        print(
            f"{count:,} watchers: the server went from {idle:.0f} MB to a peak of {peak_megabytes(pid):.0f}, and used "
            f"{cores:.2f} of a core; all had been told of a revision after {time.perf_counter() - began:.1f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=11)
    parser.add_argument("--revisions", type=int, default=40)
    parser.add_argument("--watchers", type=int, default=10_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        token = enrol(f"sqlite:///{folder}/server.db", _spec(), ["berlin"])[1]["berlin"]
        server = stack.enter_context(ServerProcess(folder, admin_token="benchmark"))
        agent = stack.enter_context(Agent(server.url, "mirrors", "berlin", token=token))
        for number in range(1000):
            agent.reward(agent.decide().id, number % 2)
        agent.sync(60)
        time.sleep(3)

        def counted() -> list[int]:
            sides = agent.status()["traffic"], server.http.get(_PATH).json()["traffic"]
            return [traffic["bytes_up"] + traffic["bytes_down"] for traffic in sides]

        before, began = counted(), time.monotonic()
        delays = revision_delays(folder, options.revisions)
        print(f"a revision arrives in {statistics.median(delays):.2f} s, at most {max(delays):.2f}", flush=True)
        hold_watchers(folder, options.watchers)
        time.sleep(max(0.0, began + 60 * options.minutes - time.monotonic()))
        minutes = (time.monotonic() - began) / 60
        own, servers = ((after - start) / minutes for after, start in zip(counted(), before, strict=True))
        absent = server.http.get(_PATH).json()["absent_count"]
    print(
        f"idle for {minutes:.1f} minutes: {own:.0f} bytes a minute by the agent's count, {servers:.0f} by the server's"
    )
    assert not absent, "an agent that watches must not count as absent"


if __name__ == "__main__":
    main()
