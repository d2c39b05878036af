"""Twenty agent processes that play FedUCB-UE on ten arms in lockstep: meetings a second, CPU, bytes and memory.

python -m benchmarks.lockstep

Figures are medians of five runs.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from fedbandit_lab.studies.instances import MODELS
from tests.support.commands import Background, write_file
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess

from .wrk import cpu_seconds

AGENTS, EVERY, CENTRES = 20, 10, MODELS["Model 2"]
WARM_UP, MEETINGS, RUNS = 30, 400, 5


class Costs(NamedTuple):
    meetings_a_second: float
    server_microseconds: float
    """Of CPU, for one agent's sync."""
    bytes: float
    """Of one agent's sync, both ways; 0 if there was no proxy to count them."""
    agent_megabytes: float
    """The median resident memory."""


def costs(reach: Callable[[int], int], server: int, agents: Sequence[int], proxy: Proxy | None) -> Costs:
    """`reach` waits until that meeting has closed, and gives the last that has. The rest are process ids."""

    def mark(meeting: int) -> tuple[float, ...]:
        return reach(meeting), time.perf_counter(), cpu_seconds(server), len(proxy.up) + len(proxy.down) if proxy else 0

    first, last = mark(WARM_UP), mark(WARM_UP + MEETINGS)
    meetings, seconds, cpu, sent = (end - start for start, end in zip(first, last, strict=True))
    memory = statistics.median(psutil.Process(agent).memory_info().rss for agent in agents)
    return Costs(meetings / seconds, 1e6 * cpu / meetings / AGENTS, sent / meetings / AGENTS, memory / 1e6)


def measure(counted: bool = False, state: bool = False) -> Costs:
    """With `counted`, all traffic goes through a counting proxy, which slows it."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:
        folder = Path(name)
        keys = {"arms": len(CENTRES), "agents": AGENTS, "horizon": 10**6, "policy": {"name": "feducb-ue"}}
        keys |= {"reward": {"sigma": 1.0}, "source": {"kind": "gaussian", "means": CENTRES, "spread": 1.0}}
        file = write_file(folder / "e.toml", name="model-2", sync={"every": EVERY}, **keys)
        server = running.enter_context(ServerProcess(folder, file))
        proxy = running.enter_context(Proxy(server.port)) if counted else None

        def start(agent: int) -> int:
            options = ["--name", agent, "--server", (proxy or server).url, *["--state", folder / str(agent)] * state]
            return running.enter_context(Background(folder, "agent", file, *options)).process.pid

        def reach(meeting: int) -> int:
            for _ in range(300):
                closed = server.http.get("/v1/experiments/model-2?agents=0").json()["meeting"]["closed"] or 0
                if closed >= meeting:
                    return closed
                time.sleep(1)
            raise TimeoutError(f"meeting {meeting} did not close")

        return costs(reach, server.process.pid, [start(agent) for agent in range(AGENTS)], proxy)


def main() -> None:
    for title, state in (("without state", False), ("with state", True)):
        runs = [measure(state=state) for _ in range(RUNS)]
        found, rates = Costs(*map(statistics.median, zip(*runs, strict=True))), [run.meetings_a_second for run in runs]
        print(
            f"{title:14}{found.meetings_a_second:5.1f} meetings a second ({min(rates):.1f} to {max(rates):.1f}), "
            f"{found.server_microseconds:.0f} µs of server CPU a sync, {found.agent_megabytes:.0f} MB an agent"
        )


if __name__ == "__main__":
    main()
