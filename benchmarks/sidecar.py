"""Decisions a second from a sidecar with state, on one core, against a bare FastAPI route with the same body.

    python -m benchmarks.sidecar [--connections 64] [--rounds 5]

Each decision has a new key, and a request is answered once its decisions are on disk. A request asks for one, or for a
list of 100. wrk and the server share the other cores.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import psutil

from tests.support.commands import Sidecar, write_file
from tests.support.servers import ServerProcess

from .server_sync import bare_server
from .wrk import run_wrk, spread

_LIST = 100
_SCRIPT = """
local sent, items = 0, {}
function request()
  for i = 1, %(size)d do
    sent = sent + 1
    items[i] = '{"key":"%(size)d-%(turn)d-' .. sent .. '"}'
  end
  local body = #items == 1 and items[1] or "[" .. table.concat(items, ",") .. "]"
  return wrk.format("POST", "/v1/decisions", {["Content-Type"] = "application/json"}, body)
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
            ours = sidecar.url, sidecar.process.pid
            cases = {"bare FastAPI route": (*bare, 1), "sidecar with state": (*ours, 1), "in lists": (*ours, _LIST)}
            loads = {case: [] for case in cases}
            for turn in range(options.rounds):
                for case, (url, pid, size) in cases.items():
                    _pin(pid, core)
                    load = run_wrk(url, _SCRIPT % {"size": size, "turn": turn}, [pid], connections=options.connections)
                    loads[case].append(load._replace(requests=size * load.requests))
                    sidecar.post("/v1/decisions", {})  # after those that wrk has left behind
            made = sidecar.status()["decisions"]
    bare, single, lists = loads.values()
    answered = sum(load.requests for load in single + lists)
    for case, runs in loads.items():
        rate, cost = statistics.median(load.rate for load in runs), statistics.median(r.microseconds() for r in runs)
        print(f"{case:22}{rate:8,.0f}/s{cost:7.1f} µs of CPU each")
    for title, runs, others in (("single to the bare route", single, bare), ("lists to single", lists, single)):
        pairs = list(zip(runs, others, strict=True))
        rates, costs = [a.rate / b.rate for a, b in pairs], [b.microseconds() / a.microseconds() for a, b in pairs]
        print(f"{title}: {spread(rates)} times the decisions a second, and {spread(costs)} for the CPU")
    print(f"wrk had {answered:,} answers; the sidecar counts {made:,} decisions, with those in flight as wrk stopped")


if __name__ == "__main__":
    main()
