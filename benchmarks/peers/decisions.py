"""The CPU time of one decision and its reward, beside River's and MABWiser's."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedbandit import Agent
from tests.support.servers import ServerProcess

from .clicks import microseconds
from .environment import peer

TURNS = 11


def ours(server: ServerProcess, name: str, arms: int, state: Path | None) -> float:
    """The time of the threads that sync and save is included."""
    server.http.put(f"/v1/experiments/{name}", json={"arms": arms, "reward": {"kind": "binary"}}).raise_for_status()
    with Agent(server.url, name, "site", state=state) as agent:

        def step(click):
            decision = agent.decide()
            agent.reward(decision.id, click(int(decision.arm)))

        return microseconds(step, arms, 100_000, agent.flush)


@contextmanager
def theirs(library: str, arms: int) -> Iterator[Callable[[], float]]:
    """A call that has the library take a turn. Its process stays up, so that turns follow each other closely."""
    with peer("on_libraries.py", library, arms) as process:

        def turn() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        turn()
        yield turn


def row(server: ServerProcess, folder: Path, arms: int) -> str:
    """Each of our turns is set against River's just before and just after it, as a shared machine's speed drifts."""
    turns = []
    with theirs("river", arms) as river, theirs("mabwiser", arms) as mabwiser:
        for turn in range(TURNS):
            before, plain, between = river(), ours(server, f"plain-{arms}-{turn}", arms, None), river()
            kept, after = ours(server, f"kept-{arms}-{turn}", arms, folder / "state"), river()
            ratios = 2 * plain / (before + between), 2 * kept / (between + after)
            turns.append((plain, kept, between, mabwiser(), *ratios))
    *costs, plain, kept = zip(*turns, strict=True)
    ratios = (f"{statistics.median(each):.3f} ({min(each):.3f} to {max(each):.3f})" for each in (plain, kept))
    return " | ".join([f"{arms} arms", *(f"{statistics.median(cost):,.1f}" for cost in costs), *ratios])


def compare() -> None:
    print("\n| µs of CPU | fedbandit | With state | River's UCB | MABWiser's UCB1 | Ratio to River | With state |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name, ServerProcess(folder := Path(name)) as server:
        for arms in (10, 100):
            print(f"| {row(server, folder, arms)} |", flush=True)
