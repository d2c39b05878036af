"""The server's CPU per durable, authenticated live sync, against a bare FastAPI route with the same body.

    python -m benchmarks.server_sync [--postgres] [--agents 100 10000] [--connections 64] [--rounds 5]

Every request is a new report from the next agent, with that agent's own token. The cases take turns, and each figure
is the median of its rounds. The rate limit is checked on each sync, but is set too high to refuse any.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from fedbandit_agent.policies import make_policy
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_server.jobs.service import Service
from fedbandit_server.operations import experiments, tokens
from fedbandit_server.operations.transaction import Job
from fedbandit_server.storage.database import open_database
from tests.support.servers import ServerProcess

from .server_bare import ARMS
from .wrk import Load, run_wrk

POLICIES = ("feducb-ue", "thompson")
_SCRIPT = """
local tokens = {}
for line in io.lines("%(tokens)s") do tokens[#tokens + 1] = line end
local sent = %(first)d
function request()
  local agent, seq = sent %% #tokens, %(epoch)d * 1000000 + math.floor(sent / #tokens)
  sent = sent + 1
  local counts, means = {}, {}
  for arm = 1, %(arms)d do
    counts[arm] = 200 + 10 * arm + agent %% 50 + %(epoch)d * 1000 + seq %% 1000000
    means[arm] = 0.05 * arm + 0.1 * math.random()
  end
  local body = string.format('{"seq":%%d,"writer":"w","fields":[%(fields)s],"counts":[%%s],"means":[%%s]}',
    seq, table.concat(counts, ","), table.concat(means, ","))
  local headers = {["Content-Type"] = "application/json", Authorization = "Bearer " .. tokens[agent + 1]}
  return wrk.format("POST", "/v1/experiments/%(name)s/agents/" .. agent .. "/sync", headers, body)
end
"""


class Fleet:
    """An experiment whose agents each have a token."""

    def __init__(self, db: str, folder: Path, policy: str, agents: int) -> None:
        spec = parse(Spec, {"name": f"{policy}-{agents}", "arms": ARMS, "policy": {"name": policy}})
        wanted = [tokens.TokenRequest(agent=str(agent)) for agent in range(agents)]
        with open_database(db) as engine:
            service = Service(engine)
            service.call(spec.name, experiments.create, spec)
            issued = service.run(
                [Job(spec.name, lambda transaction, w=w: tokens.issue(transaction, w)) for w in wanted]
            )
        path = folder / f"{spec.name}.tokens"
        path.write_text("\n".join(entry["token"] for entry in issued))
        fields = ",".join(f'"{name}"' for name in make_policy(spec).view_fields)
        self.agents, self.sent, self._epochs = agents, 0, count()
        self._keys = {"tokens": path, "arms": ARMS, "fields": fields, "name": spec.name}

    def load(self, url: str, pids: list[int], connections: int) -> Load:
        script = _SCRIPT % (self._keys | {"epoch": next(self._epochs), "first": self.sent % self.agents})
        load = run_wrk(url, script, pids, connections=connections)
        self.sent += load.requests
        return load


@contextmanager
def bare_server() -> Iterator[tuple[str, int]]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.server_bare"], stdout=subprocess.PIPE, text=True) as bare:
        try:
            yield bare.stdout.readline().strip(), bare.pid
        finally:
            bare.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--agents", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--connections", type=int, default=64, help="no more than the fewest agents")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        db, watched = f"sqlite:///{folder}/server.db", []
        if options.postgres:
            from tests.support.postgres import Postgres

            postgres = stack.enter_context(Postgres())
            db, watched = postgres.new_database(), [postgres.process.pid]
        fleets = {(p, agents): Fleet(db, folder, p, agents) for p in POLICIES for agents in options.agents}
        server = stack.enter_context(ServerProcess(folder, "--sync-rate", "1e6", db=db, admin_token="benchmark"))
        bare_url, bare_pid = stack.enter_context(bare_server())
        pids = [server.process.pid, *watched]
        for fleet in fleets.values():
            while fleet.sent < fleet.agents:  # Each agent joins before anything is measured.
                fleet.load(server.url, pids, options.connections)
        bare, loads = [], {case: [] for case in fleets}
        for _ in range(options.rounds):
            sent = fleet.sent
            bare.append(fleet.load(bare_url, [bare_pid], options.connections))
            fleet.sent = sent
            for case, fleet in fleets.items():
                loads[case].append(fleet.load(server.url, pids, options.connections))
    _print(bare, loads, options.postgres)


def _print(bare: list[Load], loads: dict[tuple[str, int], list[Load]], postgres: bool) -> None:
    def cost(runs: list[Load], process: int = 0) -> float:
        return statistics.median(run.microseconds(process) for run in runs)

    def rate(runs: list[Load]) -> float:
        return statistics.median(run.rate for run in runs)

    print(f"{'bare FastAPI route':28}{cost(bare):6.0f} µs{rate(bare):8,.0f}/s")
    for (policy, agents), runs in loads.items():
        fewest = next(other for (name, _), other in loads.items() if name == policy)
        line = f"{f'{policy}, {agents:,} agents':28}{cost(runs):6.0f} µs{rate(runs):8,.0f}/s"
        line += f"  {cost(runs) / cost(bare):.2f} of bare  {cost(runs) / cost(fewest):.2f} of the fewest agents"
        print(line + (f"  and {cost(runs, 1):.0f} µs in PostgreSQL" if postgres else ""))


if __name__ == "__main__":
    main()
