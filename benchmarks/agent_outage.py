"""The time of a decision and its reward while the server answers, hangs and is gone.

    python -m benchmarks.agent_outage [--decisions 50000] [--rounds 5]

The agent has state. The cases take turns, and each figure is the median of its rounds.
"""

import argparse
import logging
import signal
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from fedbandit import Agent
from tests.support.servers import ServerProcess


def _microseconds(agent: Agent, decisions: int, rng: np.random.Generator) -> np.ndarray:
    agent.flush()  # or each case would pay for saving the decisions of the one before
    agent.sync(timeout=0)  # so that a sync is under way, whatever the schedule says
    spent = []
    for uniform in rng.random(decisions).tolist():
        began = time.perf_counter()
        decision = agent.decide()
        agent.reward(decision.id, float(uniform < 0.05 * (1 + int(decision.arm))))
        spent.append(time.perf_counter() - began)
    return 1e6 * np.array(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rng, times = np.random.default_rng(1), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        server.http.put("/v1/experiments/shop", json={"arms": 10, "reward": {"kind": "binary"}}).raise_for_status()
        with Agent(server.url, "shop", "a", state=Path(folder, "state")) as agent:
            _microseconds(agent, options.decisions, rng)
            for _ in range(options.rounds):
                times["answers"].append(_microseconds(agent, options.decisions, rng))
                server.process.send_signal(signal.SIGSTOP)
                times["hangs"].append(_microseconds(agent, options.decisions, rng))
                server.kill()
                times["is gone"].append(_microseconds(agent, options.decisions, rng))
                server.start()
                agent.sync(timeout=60)
            own, stored = sum(agent.status()["counts"]), server.http.get("/v1/experiments/shop").json()["view"]
    means = {case: statistics.median(run.mean() for run in runs) for case, runs in times.items()}
    for case, runs in times.items():
        tail = statistics.median(np.quantile(run, 0.999) for run in runs)
        ratio = means[case] / means["answers"]
        print(f"the server {case:8} mean {means[case]:5.2f} µs, {ratio:.2f} of the first; 99.9% within {tail:.0f} µs")
    print(f"afterwards the agent holds {own:,.0f} rewards and the server {sum(stored['counts']):,.0f}")


if __name__ == "__main__":
    main()
