"""The slowest decision while very many windows close at once, with context, sticky keys, 8 metrics and a log.

python -m benchmarks.closing [WINDOWS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fedbandit
from tests.support.servers import ServerProcess

KEYS = {
    "name": "e",
    "arms": 5,
    "sticky": 86_400,
    "context": {"device": ["phone", "desktop"], "age": "number"},
    "reward": {"kind": "binary", "default": 0, "window": 3600},
    "metrics": {f"m{i}": {"kind": "binary", "default": 0} for i in range(8)},
}


def main(windows: int = 200_000) -> None:
    def decide(key: object) -> float:
        began = time.perf_counter()
        agent.decide(str(key), context={"device": random.choice(["phone", "desktop"]), "age": random.gauss(40, 10)})
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as name, ServerProcess(folder := Path(name)) as server:
        (client := fedbandit.Client(server.url)).create(KEYS)
        with fedbandit.Agent(server.url, "e", "x", state=folder / "state", decision_log=folder / "log") as agent:
            usual = np.array([decide(key) for key in range(windows)])
            client.revise("e", set={"window": 1})
            agent.syncs.ask()
            began, waits, ledger = time.monotonic(), [], agent.site.experiment.ledger
            while ledger.records.first < windows and time.monotonic() < began + 300:
                waits.append(decide(f"late {len(waits)}"))
                time.sleep(0.005)
            seconds = time.monotonic() - began
    print(f"{windows:,} windows closed and were dropped in {seconds:.1f} s, during {len(waits):,} decisions.")
    for label, found in (("Before", usual), ("Meanwhile", np.array(waits))):
        median, high, most = np.percentile(found * 1000, [50, 99, 100])
        print(f"{label}: median {median:.2f} ms, 99th percentile {high:.1f} ms, slowest {most:.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
