"""The CPU time of one decision and its reward, beside River's and MABWiser's."""

import statistics
import tempfile
from pathlib import Path

from fedbandit import Agent
from tests.support.servers import ServerProcess

from .clicks import microseconds
from .environment import peer

TURNS = 5


def ours(server: ServerProcess, name: str, arms: int, state: Path | None) -> float:
    """The time of the threads that sync and save is included."""
    server.http.put(f"/v1/experiments/{name}", json={"arms": arms, "reward": {"kind": "binary"}}).raise_for_status()
    with Agent(server.url, name, "site", state=state) as agent:

        def step(click):
            decision = agent.decide()
            agent.reward(decision.id, click(int(decision.arm)))

        return microseconds(step, arms, 100_000, agent.flush)


def theirs(library: str, arms: int) -> float:
    with peer("on_libraries.py", library, arms) as process:
        return float(process.stdout.read())


def compare() -> None:
    print("\n| µs of CPU | fedbandit | With state | River's UCB | MABWiser's UCB1 | Ratio to River, and with state |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name, ServerProcess(folder := Path(name)) as server:
        for arms in (10, 100):
            turns = [
                (
                    ours(server, f"plain-{arms}-{turn}", arms, None),
                    ours(server, f"kept-{arms}-{turn}", arms, folder / "state"),
                    theirs("river", arms),
                    theirs("mabwiser", arms),
                )
                for turn in range(TURNS)
            ]
            plain, kept, river, _ = costs = [statistics.median(column) for column in zip(*turns, strict=True)]
            cells = " | ".join(f"{cost:,.1f}" for cost in costs)
            print(f"| {arms} arms | {cells} | {plain / river:.3f}, {kept / river:.3f} |")
