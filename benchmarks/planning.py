"""Measure `plan`, lift, groups and the use of features, and print those tables of docs/measurements.md.

python -m benchmarks.planning [SECTION...] [--trials N] [--seed S]
"""

import numpy as np

from fedbandit_lab.simulation.trials import in_parallel
from tests.support import decision_cases as cases

from .tables import Bench, Table, main

_BINARY = {"reward": {"kind": "binary"}}


def power(bench: Bench) -> Table:
    yield "Asked for a power of 80%", "Planned decisions", "Reached on other seeds"
    found = {
        "2%, and a lift of 20%": (_BINARY | {"arms": 2}, 0.02, 0.2, None),
        "20%, a lift of 10%, three arms": (_BINARY | {"arms": 3}, 0.2, 0.1, None),
        "Real rewards of 5 ± 14, and a lift of 15%": ({"arms": 2}, 5.0, 0.15, 14.0),
        "2%, a lift of 8%, `fixed`; scaled up": (_BINARY | {"arms": 2, "policy": cases.FIXED}, 0.02, 0.08, None),
    }
    calls = [(*case, bench.trials, bench.seed) for case in found.values()]
    for name, (decisions, reached) in zip(found, in_parallel(cases.power_reached, calls), strict=True):
        yield name, f"{decisions:,}", f"{reached:.1%}"


def coverage(bench: Bench) -> Table:
    yield "A rate that rises from 10% to 30%", "Lift", "A metric", "All groups", "Like groups said to differ"
    found = {"`fixed`": cases.FIXED, "`thompson`": {}}
    calls = [(cases.under_a_trend(2500, policy, seed=bench.seed), range(bench.trials)) for policy in found.values()]
    for name, seen in zip(found, in_parallel(cases.coverage, calls), strict=True):
        yield name, *(f"{each:.1%}" for each in (*seen[:3].mean(1), 1 - seen[3].mean()))


def features(bench: Bench) -> Table:
    yield "`fixed`; a gap of 0.07σ", "Median decisions to the winner", "Ratio", "False winners in a tie"
    found = {
        "No features": {},
        "One that explains half the variance": cases.SPEND,
        "Five useless ones": cases.USELESS,
        "One whose effect on the two arms is opposite": cases.OPPOSITE,
    }
    calls = [
        (cases.with_features(gap, named, 3500, seed=bench.seed), range(bench.trials))
        for named in found.values()
        for gap in (0.07, 0.0)
    ]
    firsts, plain = in_parallel(cases.first_winners, calls), None
    for name in found:
        median, tie = np.median(next(firsts)["decisions"]), next(firsts)
        plain = plain or median
        yield name, f"{median:,.0f}", f"{median / plain:.2f}", f"{np.isfinite(tie['decisions']).mean():.1%}"


if __name__ == "__main__":
    main(__doc__, (power, coverage, features), trials=200, seed=28)
