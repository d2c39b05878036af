"""The gain: what the decisions earned over always serving the control, where the control had a chance.

With p the control's probability, r the reward and m the mean of the site's earlier rewards, an outcome adds

    y = (r - m)·(1 - [the control was chosen]/p)
    W += 1        D += y        V += y²        M += (r - m)²·(1 - p)/p

Whatever m is, the expected y is the decision's expected reward less the control's.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import NO_ARM, Array, ratio
from ..errors import InputError
from ..experiment.spec import Spec
from ..messages.view import View
from .evidence import Evidence
from .outcomes import Outcomes
from .statistic import Encoded, Statistic, from_single, in_single

LEAST_CHANCE = 0.001
"""A decision that gave the control less says next to nothing about it, and is left out."""


@dataclass(frozen=True)
class Gain(Statistic):
    name: ClassVar[str] = "gain"
    needs_probabilities: ClassVar[bool] = True
    shown: ClassVar[bool] = False

    sums: Array
    """W, D, V and M, (..., 4)."""
    control: Array
    """Its position, (..., 1). It stays at the site, as does `earlier`."""
    earlier: Array
    """The count and the sum of the rewards so far, (..., 2)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and spec.control is not None

    @classmethod
    def empty(cls, shape: tuple[int, ...], order: object = None) -> Self:
        rows = shape[:-1]
        return cls(np.zeros((*rows, 4)), np.full((*rows, 1), NO_ARM), np.zeros((*rows, 2)))

    def follow(self, spec: Spec, view: View) -> None:
        self.control[...] = spec.control

    def add(self, outcomes: Outcomes) -> None:
        control, known = self.control.flat[0], outcomes.with_probabilities()
        rewards, chances = np.where(known, outcomes.rewards, 0.0), outcomes.probabilities[outcomes.tables, ..., control]
        counts = np.concatenate([self.earlier[None, ..., 0], known]).cumsum(0)
        totals = np.concatenate([self.earlier[None, ..., 1], rewards]).cumsum(0)
        self.earlier[..., 0], self.earlier[..., 1] = counts[-1], totals[-1]
        counted = known & (chances >= LEAST_CHANCE) & (counts[:-1] > 0)
        excess, chances = (rewards - ratio(totals[:-1], counts[:-1])) * counted, np.where(counted, chances, 1.0)
        gains = excess * (1 - (outcomes.arms == control) / chances)
        expected = excess**2 * np.maximum(1 - chances, 0.0) / chances
        self.sums[...] += np.stack([terms.sum(0) for terms in (counted, gains, gains**2, expected)], axis=-1)

    def merged(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, self.control.copy(), self.earlier.copy())

    def widened(self, arms: int) -> Self:
        return self

    def reported(self) -> Self:
        return replace(self.empty(self.sums.shape), sums=self.sums.copy())

    def withheld(self, earlier: Self, released: Array) -> Self:
        """It mixes all arms' rewards, so it goes out only with all of them."""
        return replace(self, sums=np.where(released.all(-1, keepdims=True), self.sums, earlier.sums))

    def encoded(self) -> Encoded:
        """The two variances go as their roots."""
        sums = self.sums.ravel()
        return {"sums": in_single(np.array([*sums[:2], *np.sqrt(sums[2:])]))}

    @classmethod
    def decoded(cls, encoded: Encoded, arms: int) -> Self:
        sums = from_single(encoded.get("sums", []))
        if len(encoded) != 1 or len(sums) != 4 or not np.isfinite(sums).all() or sums[0] < 0:
            raise InputError("statistics.gain takes `sums`: four finite numbers, of which the first is not negative")
        return replace(cls.empty((arms,)), sums=sums ** np.array([1, 1, 2, 2]))
