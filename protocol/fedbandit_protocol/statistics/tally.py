"""A tally: count, mean and variance of the rewards of each arm. Arms are the last axis of every array."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..arrays import Array, ratio, widened


@dataclass(frozen=True, slots=True)
class Tally:
    """Where a count is 0, so are the mean and variance. A variance is the mean squared deviation (over n)."""

    counts: Array
    means: Array
    variances: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: Literal["C", "F"] = "C") -> "Tally":
        return cls(*(np.zeros(shape, order=order) for _ in range(3)))

    @classmethod
    def of(cls, arms: Array, rewards: Array, size: int) -> "Tally":
        """The tally of a list of rewards."""
        counts = np.bincount(arms, minlength=size).astype(float)
        means = ratio(np.bincount(arms, rewards, size), counts)
        return cls(counts, means, ratio(np.bincount(arms, (rewards - means[arms]) ** 2, size), counts))

    def __iter__(self) -> Any:
        return iter((self.counts, self.means, self.variances))

    def copy(self) -> "Tally":
        return Tally(self.counts.copy("K"), self.means.copy("K"), self.variances.copy("K"))

    def signed(self, sign: float) -> "Tally":
        """The tally of the rewards times 1 or -1. It may share arrays with this one."""
        return self if sign > 0 else Tally(self.counts, 0.0 - self.means, self.variances)

    def widened(self, arms: int) -> "Tally":
        return self if self.counts.shape[-1] == arms else Tally(*(widened(values, arms) for values in self))

    def plus(self, other: "Tally") -> "Tally":
        """The tally of both sets of rewards."""
        counts = self.counts + other.counts
        share, step = ratio(other.counts, counts), other.means - self.means
        variances = (1 - share) * (self.variances + share * step**2) + share * other.variances
        kept = counts > 0
        return Tally(counts, (self.means + share * step) * kept, np.maximum(variances, 0.0) * kept)

    def minus(self, earlier: "Tally") -> "Tally":
        """The tally of the rewards that came after `earlier`."""
        return self.plus(Tally(-earlier.counts, earlier.means, earlier.variances))
