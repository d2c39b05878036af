"""A large live fleet against one experiment on PostgreSQL: what a sync costs, with one replica and with four.

    python -m benchmarks.fleet [--agents 100000] [--sites N] [--intervals 60 300] [--seconds 30] [--replicas 4]

Every agent joins. Then the cases take turns, with syncs at the rate of agents / interval, each going to any replica.
The bare FastAPI route gets the same agents' tallies as JSON, without their evidence, at the same rate. At last a
replica is killed under load, and each of the others must hold the agents' own totals. Memory is read from /proc.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.postgres import Postgres
from tests.support.servers import ServerProcess

from .fleet_agents import NAME, Fleet
from .paced import Answers, Balancer
from .server_large import peak_megabytes
from .server_sync import bare_server
from .wrk import cpu_seconds, spread

_PATH = f"/v1/experiments/{NAME}"


class Turn(NamedTuple):
    """Microseconds of CPU for each sync; the rate that was reached; and seconds of waiting for an answer."""

    servers: float
    postgres: float
    rate: float
    median_wait: float
    longest_wait: float


def play(fleet: Fleet, replicas: Sequence[ServerProcess], syncs: int, rate: float, **more: object) -> Answers:
    with Balancer([replica.port for replica in replicas]) as balancer:
        answers = balancer.play(fleet.next_syncs(syncs), rate, **more)
    fleet.hear(answers.bodies)
    return answers


def holds_the_totals(fleet: Fleet, replica: ServerProcess) -> bool:
    status = replica.http.get(_PATH, params={"agents": 0}).raise_for_status().json()
    counts = status["view"]["counts"]
    sums = np.multiply(counts, status["view"]["pooled_means"]).round().tolist()
    return (counts, sums) == fleet.totals() and status["traffic"]["syncs"] == fleet.syncs


def _catch_up(replicas: Sequence[ServerProcess]) -> None:
    """So that a turn pays for reading all of its own syncs, and none of the turn before."""
    for replica in replicas:
        replica.http.get(f"{_PATH}/revisions").raise_for_status()


def _turn(fleet: Fleet, replicas: Sequence[ServerProcess], postgres: Postgres, syncs: int, rate: float) -> Turn:
    requests, pids = fleet.next_syncs(syncs), [postgres.process.pid, *(each.process.pid for each in replicas)]
    _catch_up(replicas)
    before, began = [*map(cpu_seconds, pids)], time.perf_counter()
    with Balancer([replica.port for replica in replicas]) as balancer:
        answers = balancer.play(requests, rate)
    reached = len(requests) / (time.perf_counter() - began)
    _catch_up(replicas)
    cpu = 1e6 * (np.array([*map(cpu_seconds, pids)]) - before) / len(requests)
    fleet.hear(answers.bodies)
    return Turn(cpu[1:].sum(), cpu[0], reached, statistics.median(answers.waits), max(answers.waits))


def _bare_turn(requests: Sequence[bytes], url: str, pid: int, rate: float) -> float:
    with Balancer([int(url.rpartition(":")[2])]) as balancer:
        before = cpu_seconds(pid)
        balancer.play(requests, rate)
        return 1e6 * (cpu_seconds(pid) - before) / len(requests)


def _status_seconds(fleet: Fleet, replicas: Sequence[ServerProcess], syncs: int, rate: float) -> list[float]:
    """Of each replica, after a stretch of syncs that it has not read yet. It lists as many agents as the dashboard."""
    play(fleet, replicas[:1], syncs, rate)
    replies = [replica.http.get(_PATH, params={"agents": 1000}).raise_for_status() for replica in replicas]
    return [reply.elapsed.total_seconds() for reply in replies]


def _print(bare: list[float], one: list[Turn], many: list[Turn], replicas: int) -> None:
    print(f"bare FastAPI route: {spread(bare, 0)} µs")
    for count, turns in ((1, one), (replicas, many)):
        servers, postgres, rates, waits, longest = zip(*turns, strict=True)
        print(
            f"{count} replica(s): {spread(servers, 0)} µs, and {spread(postgres, 0)} in PostgreSQL, at "
            f"{min(rates):,.0f} a second; a sync waits {statistics.median(waits):.2f} s, at most {max(longest):.1f}"
        )
    print("one replica to the bare route:", spread([ours.servers / cost for ours, cost in zip(one, bare, strict=True)]))
    ratios = [(m.servers + m.postgres) / (o.servers + o.postgres) for m, o in zip(many, one, strict=True)]
    print(f"{replicas} replicas to one, with PostgreSQL:", spread(ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=100_000)
    parser.add_argument("--sites", type=int, default=0, help="that the agents share, up to 500; by default, none")
    parser.add_argument(
        "--intervals", type=float, nargs="+", default=[60, 300], help="seconds between an agent's syncs"
    )
    parser.add_argument("--seconds", type=float, default=30, help="of each case in each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--replicas", type=int, default=4)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder, postgres = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Postgres())
        fleet = Fleet(db := postgres.new_database(), options.agents, options.sites)
        replicas = [
            stack.enter_context(ServerProcess(folder, db=db, admin_token="benchmark")) for _ in range(options.replicas)
        ]
        bare_url, bare_pid = stack.enter_context(bare_server())
        while fleet.syncs < options.agents:
            play(fleet, replicas, min(max(fleet.syncs, 1), 10_000, options.agents - fleet.syncs), 1e6)
        for interval in sorted(options.intervals, reverse=True):
            rate, bare, one, many = options.agents / interval, [], [], []
            syncs = int(rate * options.seconds)
            for _ in range(options.turns):
                one.append(_turn(fleet, replicas[:1], postgres, syncs, rate))
                bare.append(_bare_turn(fleet.as_json[: syncs // 2], bare_url, bare_pid, rate))
                many.append(_turn(fleet, replicas, postgres, syncs, rate))
            print(f"each agent syncs every {interval:g} s, which makes {rate:,.0f} a second")
            _print(bare, one, many, options.replicas)
        print(f"status: {spread(_status_seconds(fleet, replicas, syncs // 3, rate))} s")
        print(f"a replica's peak memory: {spread([peak_megabytes(each.process.pid) for each in replicas], 0)} MB")
        repeated = play(fleet, replicas, syncs // 3, rate, halfway=replicas[0].kill).repeated
        exact = [holds_the_totals(fleet, replica) for replica in replicas[1:]]
        print(f"a replica was killed, and {repeated} syncs were sent again; the others' totals are exact: {exact}")
        replicas[0].start()
        began = time.perf_counter()
        exact.append(holds_the_totals(fleet, replicas[0]))
        print(f"restarted, its first status took {time.perf_counter() - began:.1f} s, and is exact: {exact[-1]}")
    if not all(exact):
        raise SystemExit("rewards were lost or counted twice")


if __name__ == "__main__":
    main()
