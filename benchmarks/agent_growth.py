"""An agent's memory and state as decisions pile up that are never rewarded, with no key and with a new key for each.

python -m benchmarks.agent_growth [--decisions 2000000]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil

from fedbandit import Agent
from tests.support.servers import ServerProcess

_BETWEEN_SAVES = 1000


def _grow(url: str, state: Path, decisions: int, keyed: bool) -> None:
    print(f"\n{'a new key each' if keyed else 'no key'}\n decisions    open  closed early  memory MB  state MB")
    with Agent(url, "shop", state.name, state=state) as agent:
        for made in range(1, decisions + 1):
            agent.decide(f"visitor-{made:012}" if keyed else None)
            if made % _BETWEEN_SAVES == 0:
                agent.flush()
            if made % (decisions // 8) == 0:
                status, memory = agent.status(), psutil.Process().memory_info().rss
                disk = sum(file.stat().st_size for file in state.glob("*.state"))
                counts = f"{made:10,}{status['pending']:8,}{status['closed']['early']:14,}"
                print(f"{counts}{memory / 1e6:11.0f}{disk / 1e6:10.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=2_000_000)
    decisions = parser.parse_args().decisions
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        server.http.put("/v1/experiments/shop", json={"arms": 10, "reward": {"kind": "binary"}}).raise_for_status()
        for keyed in (False, True):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                fresh.submit(_grow, server.url, Path(folder, f"keyed-{keyed}"), decisions, keyed).result()


if __name__ == "__main__":
    main()
