"""The simulator's speed and memory on Model 2 of the FedUCB-UE paper, at one horizon and at ten times that.

python -m benchmarks.simulator [--trials 100] [--horizon 3000] [--policy feducb-ue] [--profile]
"""

import argparse
import cProfile
import pstats
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

from fedbandit_lab.simulation.trials import simulate
from fedbandit_lab.studies.instances import MODELS, sites_differ


def measure(policy: str, trials: int, horizon: int) -> tuple[float, float, float]:
    """Decisions, CPU seconds, and the process's peak memory in MB. Bytes are estimated, as in `fedbandit simulate`."""
    plan = replace(sites_differ(MODELS["Model 2"], {"name": policy}, horizon, seed=1), metered=True)
    start = time.process_time()
    decisions = simulate(plan, range(trials)).decisions.sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return decisions, time.process_time() - start, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--horizon", type=int, default=3000)
    parser.add_argument("--policy", default="feducb-ue")
    parser.add_argument("--profile", action="store_true", help="show where the shorter run's time goes")
    options = parser.parse_args()
    if options.profile:
        profile = cProfile.Profile(time.process_time)
        profile.runcall(measure, options.policy, options.trials, options.horizon)
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(30)
        return
    found = []
    for horizon in (options.horizon, 10 * options.horizon):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that each has a peak of its own
            decisions, seconds, peak = fresh.submit(measure, options.policy, options.trials, horizon).result()
        rate = decisions / seconds / 1e6
        print(f"horizon {horizon:,}: {rate:.2f} million decisions per CPU-second, {seconds:.1f} s, {peak:.0f} MB")
        found.append((seconds, peak))
    (short, small), (long, large) = found
    print(f"ten times the horizon: {long / short:.1f} times the time, {large / small:.2f} times the memory")


if __name__ == "__main__":
    main()
