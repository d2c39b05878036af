"""Levels: what each arm would have earned on the decisions where it had a chance. They are a part of the evidence.

With p the arm's probability, h = min(1, p / 2·fair), and m its recent mean before the outcome, an outcome adds

    W += h        T += h·m + x        V += x²        where x = h·(r - m)/p if it chose the arm, and else 0

Whatever m is, T's expected step is h times the arm's true mean at that decision.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, ratio
from .outcomes import Groups


class Levels(NamedTuple):
    """In a statistic they are one array, (..., 5, arms). The arm's level is about T/W."""

    weights: Array  # W
    totals: Array  # T
    seen: Array  # V: the variance of T
    offered: Array
    """With `[context]`, the outcomes for which the arm was on offer. W falls short of it where the policy all but
    ruled the arm out for some visitors."""
    counts: Array
    """The outcomes that chose the arm."""

    @classmethod
    def of(cls, array: Array) -> "Levels":
        return cls(*np.moveaxis(array, -2, 0))


def add_to_levels(levels: Array, groups: Groups, tables: Array, recent: Array, fair: float, by_visitor: bool) -> None:
    """`levels` is (rows, 5, arms), `tables` (tables · rows, arms), and `recent` each arm's count and sum of rewards,
    (rows, 2, arms). An arm without any has no m, and so waits."""
    known, means = recent[:, 0] > 0, ratio(recent[:, 1], recent[:, 0])
    weights, totals, seen, offered, counts = Levels.of(levels)
    sizes = np.bincount(groups.tables[:, 0], groups.counts[:, 0], len(tables)).reshape(-1, len(levels), 1)
    chances = np.nan_to_num(tables).reshape(-1, *means.shape) * known
    covered = (sizes * np.minimum(chances / (2 * fair), 1.0)).sum(0)
    weights += covered
    totals += covered * means
    if by_visitor:
        offered += (sizes * (chances > 0)).sum(0)
    own = groups.rows, groups.arms
    chance, excess = chances.reshape(tables.shape)[groups.tables, groups.arms], groups.means - means[own]
    scale = (chance > 0) / np.maximum(chance, 2 * fair)  # h/p
    np.add.at(totals, own, scale * groups.counts * excess)
    np.add.at(seen, own, scale**2 * (groups.squares + groups.counts * excess**2))
    np.add.at(counts, own, groups.counts)
