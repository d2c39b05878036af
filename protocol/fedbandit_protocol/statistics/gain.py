"""The gain: what the decisions earned over always serving the control, where the control had a chance.

With p the control's probability, r the reward and m the mean of the site's earlier rewards, an outcome adds

    y = (r - m)·(1 - [the control was chosen]/p)
    W += 1        D += y        V += y²        M += (r - m)²·(1 - p)/p

Whatever m is, the expected y is the decision's expected reward less the control's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, ratio
from ..errors import InputError
from ..experiment.spec import Spec
from ..messages.view import View
from .evidence import Evidence
from .outcomes import Outcomes
from .statistic import Batching, Encoded, Statistic, are_finite, gathered, in_single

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
    """Its position, (..., 1)."""
    earlier: Array
    """The count and the sum of the rewards so far, (..., 2). They stay at the site."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and spec.control is not None and not spec.privacy

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(np.zeros((*rows, 4)), np.full((*rows, 1), spec.control), np.zeros((*rows, 2)))

    def follow(self, spec: Spec, view: View) -> None:
        """With another control it starts anew."""
        self.sums[...] *= self.control == spec.control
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
        return type(self)(self.sums.copy(), self.control.copy(), np.zeros_like(self.earlier))

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """It mixes all arms' rewards, so it goes out only with all of them."""
        return replace(
            self,
            sums=np.where(
                batching.released.all(-1, keepdims=True), self.sums, earlier.sums * (earlier.control == self.control)
            ),
        )

    def encoded(self) -> Encoded:
        """The two variances go as their roots."""
        sums = self.sums.ravel()
        return {"control": [self.control.item()], "sums": in_single(np.array([*sums[:2], *np.sqrt(sums[2:])]))}

    @classmethod
    def is_current(cls, spec: Spec, encoded: Encoded) -> bool:
        return encoded.get("control", [spec.control]) == [spec.control]

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        if not (len(encoded) == 2 and are_finite(encoded.get("control"), 1) and are_finite(encoded.get("sums"), 4)):
            raise InputError("statistics.gain takes `control`, one position; and `sums`, four finite numbers")

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        sums = gathered(encoded, "sums")
        return replace(cls.start(spec, (len(encoded),)), sums=sums ** np.array([1, 1, 2, 2]) * (sums[:, :1] > 0))
