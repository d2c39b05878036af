"""The tally: the count, mean and variance of each arm's rewards. Every report holds it, and views are made of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, cells_of, flat, ratio
from ..experiment.spec import Spec
from ..privacy import noisy_variances
from .outcomes import Outcomes
from .statistic import Statistic

_MANY = 200
"""Of a single row's outcomes. More are quicker to sum up as arrays and merge than to add one by one."""


@dataclass(frozen=True)
class Tally(Statistic):
    """Where a count is 0, so are the mean and variance. A variance is the mean squared deviation (over n)."""

    name: ClassVar[str] = "tally"
    shown: ClassVar[bool] = False  # the view stands for it

    counts: Array
    means: Array
    variances: Array

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return True

    def add(self, outcomes: Outcomes) -> None:
        """Welford's update: n' = n + 1, x' = x + (r - x)/n', v' = v + ((r - x)(r - x') - v)/n'."""
        one_row = outcomes.arms.size == len(outcomes.arms)
        if len(outcomes.arms) > _MANY if one_row else outcomes.is_a_stretch:  # thompson is then up to twice as fast
            for own, new in zip(self, self.merged(Tally(*outcomes.by_arm)), strict=True):
                own[...] = new
            return
        counts, means, variances = self._numbers if one_row else [flat(values) for values in self]
        for cells, rewards in _by_arm(outcomes) if one_row else _by_step(outcomes, self.counts):
            count, mean, variance = counts[cells], means[cells], variances[cells]
            for reward in rewards:
                count, step = count + 1.0, reward - mean
                mean = mean + step / count
                variance = variance + (step * (reward - mean) - variance) / count
            counts[cells], means[cells], variances[cells] = count, mean, variance

    @property
    def _numbers(self) -> tuple[Any, Any, Any]:
        return self.counts.ravel().data, self.means.ravel().data, self.variances.ravel().data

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
    def filled(cls, counts: Array, means: Array, variances: Array | float, spec: Spec) -> "Tally":
        """From reported arrays, in which a variance that was left out (NaN) comes from the spec.

        That is x(1 - x) for binary rewards, and otherwise σ²(n - 1)/n, the mean squared deviation to be expected.
        """
        seen, reward = counts > 0, spec.reward
        means = np.where(seen, means, 0.0)
        if spec.privacy:
            expected = noisy_variances(spec, counts, means)
        elif reward.kind == "binary":
            return cls(counts, means, np.maximum(means * (1 - means), 0.0))
        else:
            expected = reward.scale**2 * (1 - 1 / np.maximum(counts, 1.0))
        return cls(counts, means, np.where(np.isnan(variances), expected, variances) * seen)


def _by_step(outcomes: Outcomes, counts: Array) -> Iterator[tuple[Any, list[Any]]]:
    """One outcome of each row at a time: their places in the flat arrays, and their rewards."""
    for arms, rewards in zip(outcomes.arms, outcomes.rewards, strict=True):
        cells, step = cells_of(counts, arms).ravel("F"), rewards.ravel("F")
        yield (cells, [step]) if (seen := step == step).all() else (cells[seen], [step[seen]])


def _by_arm(outcomes: Outcomes) -> Iterator[tuple[Any, list[Any]]]:
    """A single row's arms, each with its rewards as plain numbers. Arrays of one would double the time of a decision
    and its reward (benchmarks.peers)."""
    found = defaultdict(list)
    for arm, reward in zip(outcomes.arms.ravel().tolist(), outcomes.rewards.ravel().tolist(), strict=True):
        if reward == reward:
            found[arm].append(reward)
    return iter(found.items())
