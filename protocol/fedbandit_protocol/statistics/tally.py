"""The tally: the count, mean and variance of each arm's rewards. Every report holds it, and views are made of it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..arrays import Array, cells_of, flat, ratio
from ..experiment.spec import Spec
from ..privacy import noisy_variances
from .outcomes import Outcomes
from .statistic import Statistic

_MANY = 32
"""More outcomes than this of a single row are summed up and merged, as a stretch's are, and not added one by one."""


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
        counts, means, variances = map(flat, self)
        if outcomes.is_a_stretch or (len(outcomes.arms) > _MANY and outcomes.arms[0].size == 1):
            self.counts[...], self.means[...], self.variances[...] = self.merged(Tally(*outcomes.by_arm))
            return
        for all_cells, all_rewards in zip(cells_of(self.counts, outcomes.arms), outcomes.rewards, strict=True):
            seen = ~np.isnan(all_rewards)
            cells, rewards = all_cells[seen], all_rewards[seen]
            count, step = counts[cells] + 1.0, rewards - means[cells]
            counts[cells], means[cells] = count, means[cells] + step / count
            variances[cells] += (step * (rewards - means[cells]) - variances[cells]) / count

    def merged(self, other: "Tally") -> "Tally":
        """With f = n'/(n + n') and d = x' - x, the mean is x + f·d and the variance (1 - f)(v + f·d²) + f·v'."""
        counts = self.counts + other.counts
        share, step = ratio(other.counts, counts), other.means - self.means
        variances = (1 - share) * (self.variances + share * step**2) + share * other.variances
        kept = counts > 0
        return Tally(counts, (self.means + share * step) * kept, np.maximum(variances, 0.0) * kept)

    def less(self, part: "Tally") -> "Tally":
        """Without some of its own rewards."""
        return self.merged(Tally(-part.counts, part.means, part.variances))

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
