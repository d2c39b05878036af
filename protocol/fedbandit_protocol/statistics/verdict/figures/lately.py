"""The arms' recent values, in an experiment that forgets."""

from typing import NamedTuple

import numpy as np

from ....arrays import Array, ratio
from ...forgetting.memories import PRIOR_COUNT, Memories
from ...forgetting.recent import Recent, pooled_recent
from ..comparisons import Comparer

_FORGOTTEN = 0.01
"""With a smaller count, an arm has no recent estimate."""


class RecentEstimates(NamedTuple):
    estimates: Array
    counts: Array


def recent_estimates(comparer: Comparer) -> RecentEstimates | None:
    """The memories' own means, each by its weight and by how much it knows of the arm."""
    spec = comparer.spec
    if not Recent.needed(spec):
        return None
    shared = comparer.view.statistics.get(Recent.name)
    if not (pooled := shared and pooled_recent(spec, shared)):
        return RecentEstimates(np.full(len(spec.arms), np.nan), np.zeros(len(spec.arms)))
    sums, weights = pooled[0], Memories.of(spec, pooled[0], np.zeros(1)).weights
    counts = np.maximum(sums.counts, 0.0)
    weights = weights / (counts + PRIOR_COUNT)
    estimates = ratio((weights * sums.totals).sum(0), (weights * counts).sum(0)).clip(*spec.reward.bounds)
    effective = (weights * counts).sum(0) / weights.sum(0)
    return RecentEstimates(np.where(effective >= _FORGOTTEN, estimates, np.nan), effective.round(2))
