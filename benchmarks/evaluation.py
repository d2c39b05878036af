"""How often `evaluate`'s intervals hold the truth on logs with heavy weights, and how its time grows with the rows.

python -m benchmarks.evaluation [--trials 1000] [--rows 2000]
"""

import argparse
import logging
import time

import numpy as np
import pandas

import fedbandit
from tests.support.logs import LOGS, coverage, long_tail


def cpu_seconds(rows: int) -> float:
    """With the replay of `thompson`, and a different probability on every row."""
    arms, rewards, probabilities, _ = long_tail(np.random.default_rng(0), rows)
    frame = pandas.DataFrame({"arm": arms, "reward": rewards, "probability": probabilities})
    start = time.process_time()
    fedbandit.evaluate({"source": frame, "reward": {"kind": "binary"}})
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    logging.getLogger("fedbandit").setLevel(logging.ERROR)
    print(f"{'log':14}{'policy':10}{'covered':>9}{'Gaussian':>10}{'width':>8}")
    for log in LOGS:
        for name, (ours, gaussian, width) in coverage(log, options.trials, options.rows).items():
            print(f"{log.__name__:14}{name:10}{ours:9.1%}{gaussian:10.1%}{width:8.3f}", flush=True)
    for rows in (50_000, 500_000):
        print(f"{rows:9,} rows: {cpu_seconds(rows):5.1f} s of CPU")


if __name__ == "__main__":
    main()
