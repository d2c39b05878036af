"""Decisions a second from a sidecar with state, on one core, against a bare FastAPI route with the same body.

    python -m benchmarks.sidecar [--connections 64] [--rounds 5]

Each request has a new key, and is answered once its decision is on disk. wrk and the server share the other cores.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import psutil

from tests.support.commands import Sidecar, write_file
from tests.support.servers import ServerProcess

from .server_sync import bare_server
from .wrk import run_wrk

_SCRIPT = """
local sent = 0
function request()
  sent = sent + 1
  return wrk.format("POST", "/v1/decisions", {["Content-Type"] = "application/json"}, '{"key":"%d-' .. sent .. '"}')
end
"""


def _pin(pid: int, core: int) -> None:
    for thread in psutil.Process(pid).threads():
        psutil.Process(thread.id).cpu_affinity([core])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    core, *others = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(others or [core])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file = write_file(folder / "shop.toml", name="shop", arms=10, reward={"kind": "binary"})
        with (
            ServerProcess(folder, file) as server,
            Sidecar(folder, file, "--name", "a", "--server", server.url, "--state", folder / "state") as sidecar,
            bare_server() as bare,
        ):
            cases = {"bare FastAPI route": bare, "sidecar with state": (sidecar.url, sidecar.process.pid)}
            loads = {case: [] for case in cases}
            for turn in range(options.rounds):
                for case, (url, pid) in cases.items():
                    _pin(pid, core)
                    loads[case].append(run_wrk(url, _SCRIPT % turn, [pid], connections=options.connections))
            answered, made = sum(load.requests for load in loads["sidecar with state"]), sidecar.status()["decisions"]
    rates = {case: statistics.median(load.rate for load in runs) for case, runs in loads.items()}
    for case, runs in loads.items():
        cost = statistics.median(load.microseconds() for load in runs)
        share = rates[case] / rates["bare FastAPI route"]
        print(f"{case:22}{rates[case]:8,.0f}/s{cost:6.0f} µs of CPU each  {share:.2f} of the bare route's rate")
    print(f"wrk had {answered:,} answers; the sidecar counts {made:,} decisions, with those in flight as wrk stopped")


if __name__ == "__main__":
    main()
