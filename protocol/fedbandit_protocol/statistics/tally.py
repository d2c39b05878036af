"""The tally: the count, mean and variance of each arm's rewards. Every report holds it, and views are made of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, ratio
from ..experiment.spec import RewardSpec, Spec
from .outcomes import Outcomes
from .statistic import Statistic


@dataclass(frozen=True)
class Tally(Statistic):
    """Where a count is 0, so are the mean and variance. A variance is the mean squared deviation (over n)."""

    name: ClassVar[str] = "tally"

    counts: Array
    means: Array
    variances: Array

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return True

    def add(self, outcomes: Outcomes) -> None:
        """Welford's update: n' = n + 1, x' = x + (r - x)/n', v' = v + ((r - x)(r - x') - v)/n'."""
        counts, means, variances = (values.ravel("K") for values in self)
        for cells, rewards in self._rewards_by_cell(outcomes):
            count, mean, variance = counts[cells], means[cells], variances[cells]
            if isinstance(cells, int):
                count, mean, variance = float(count), float(mean), float(variance)
            for reward in rewards:
                count, step = count + 1.0, reward - mean
                mean = mean + step / count
                variance = variance + (step * (reward - mean) - variance) / count
            counts[cells], means[cells], variances[cells] = count, mean, variance

    def _rewards_by_cell(self, outcomes: Outcomes) -> Iterator[tuple[Any, list[Any]]]:
        """Places in the flat arrays, each with its rewards in order. Many rows take one outcome each at a time.

        A single row takes an arm at a time, as plain numbers: arrays of one would double the time of a decision and its
        reward (benchmarks.peers).
        """
        starts, stride = _row_starts(self.counts.shape, self.counts.strides)
        arms, rewards, seen = outcomes.arms, outcomes.rewards, outcomes.rewards == outcomes.rewards
        if starts.size == 1:
            arms, rewards = arms[seen], rewards[seen]
            yield from ((arm, rewards[arms == arm].tolist()) for arm in np.bincount(arms).nonzero()[0].tolist())
        else:
            for cells, step, rows in zip(starts + arms * stride, rewards, seen, strict=True):
                yield (cells, [step]) if rows.all() else (cells[rows], [step[rows]])

    def merged(self, other: "Tally") -> "Tally":
        """With f = n'/(n + n') and d = x' - x, the mean is x + f·d and the variance (1 - f)(v + f·d²) + f·v'."""
        counts = self.counts + other.counts
        share, step = ratio(other.counts, counts), other.means - self.means
        variances = (1 - share) * (self.variances + share * step**2) + share * other.variances
        kept = counts > 0
        return Tally(counts, (self.means + share * step) * kept, np.maximum(variances, 0.0) * kept)

    def reported(self) -> "Tally":
        """Rounding may have taken a variance a shade below 0."""
        return Tally(self.counts.copy("K"), self.means.copy("K"), np.maximum(self.variances, 0.0))

    def signed(self, sign: float) -> "Tally":
        """The tally of the rewards times 1 or -1. It may share arrays with this one."""
        return self if sign > 0 else Tally(self.counts, 0.0 - self.means, self.variances)

    @classmethod
    def filled(cls, counts: Array, means: Array, variances: Array | float, reward: RewardSpec) -> "Tally":
        """From reported arrays, in which a variance that was left out (NaN) comes from `[reward]`.

        That is x(1 - x) for binary rewards, and otherwise σ²(n - 1)/n, the mean squared deviation to be expected.
        """
        seen = counts > 0
        means = np.where(seen, means, 0.0)
        if reward.kind == "binary":
            return cls(counts, means, np.maximum(means * (1 - means), 0.0))
        expected = reward.scale**2 * (1 - 1 / np.maximum(counts, 1.0))
        return cls(counts, means, np.where(np.isnan(variances), expected, variances) * seen)


@lru_cache(16)
def _row_starts(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Array, int]:
    """Where in memory each row of such an array of floats begins, and how far apart its arms lie."""
    trial, agent = np.indices(shape[:2])
    return np.asfortranarray(trial * strides[0] + agent * strides[1]) // 8, strides[2] // 8
