"""What a site knows of the context's numbers besides the regression: their usual range, and the values far outside it.

A wild value would spoil sums that it could never leave again, so each number is clipped before it enters them. Nor can
a straight line tell one rare, far value from another, so those have a tally of their own, by their size.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array, widened
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic

_LATEST, _FEWEST = 128, 8
_WIDTHS = 2.0
"""The usual range reaches this many times the width of the middle four fifths beyond those, on each side."""
_SIZES = 16
"""Far values share a tally with those of the same sign and the same power of 2. The powers wrap around."""
_MOST_REMEMBERED = 200
"""Beyond so many rewards, a far value's tally forgets the oldest."""


@dataclass(frozen=True)
class Numbers(SiteStatistic):
    name: ClassVar[str] = "numbers"

    latest: Array
    """The site's latest values of each number, (..., numbers, 128), with NaN where it has had fewer."""
    usual: Array
    """The lower and the upper end of their range, (..., numbers, 2); NaN until there are enough."""
    limits: Array
    """The same for the clipping, which never narrows."""
    far_counts: Array
    far_totals: Array
    """Of the rewards of visitors with a far value, (..., numbers, 32, arms)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.context)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        shape = *rows, len(Features.of(spec).numbers)
        latest, usual, limits = (np.full((*shape, size), np.nan) for size in (_LATEST, 2, 2))
        return cls(latest, usual, limits, *np.zeros((2, *shape, 2 * _SIZES, len(spec.arms))))

    def widened(self, arms: int) -> Self:
        far = widened(self.far_counts, arms), widened(self.far_totals, arms)
        return type(self)(self.latest, self.usual, self.limits, *far)

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        """Fill in the outcomes' `columns`. One with a number that has no limits yet stays out of the regression."""
        assert outcomes.contexts is not None
        features, coded = Features.of(spec), outcomes.contexts.copy()
        numbers = np.where(np.isnan(outcomes.rewards)[..., None], np.nan, coded[..., features.numbers])
        for start in range(0, len(numbers) if numbers.size else 0, _LATEST):
            part = slice(start, start + _LATEST)
            self._follow(numbers[part])
            self._tally_far(numbers[part], outcomes.arms[part], outcomes.rewards[part])
            coded[part, ..., features.numbers] = numbers[part].clip(self.limits[..., 0], self.limits[..., 1])
        outcomes.columns = features.as_columns(coded)
        outcomes.columns[(np.isnan(coded[..., features.numbers]) & ~np.isnan(numbers)).any(-1)] = np.nan

    def _follow(self, numbers: Array) -> None:
        """Where most values are the same, the limits take in all but the largest and the smallest."""
        values = np.concatenate([self.latest, np.moveaxis(numbers, 0, -1)], axis=-1)
        self.latest[...] = np.take_along_axis(values, (values == values).argsort(stable=True)[..., -_LATEST:], -1)
        ranked, count = np.sort(self.latest), (self.latest == self.latest).sum(-1, keepdims=True)

        def range_without(outermost: Array | int) -> Array:
            ends = np.take_along_axis(ranked, np.concatenate([outermost + 0 * count, count - 1 - outermost], -1), -1)
            return np.where(count >= _FEWEST, ends + _WIDTHS * np.diff(ends) * [-1, 1], np.nan)

        self.usual[...] = range_without(np.maximum(count // 10, 1))
        limits = np.where(np.diff(self.usual) > 0, self.usual, range_without(1))
        self.limits[..., 0] = np.fmin(self.limits[..., 0], limits[..., 0])
        self.limits[..., 1] = np.fmax(self.limits[..., 1], limits[..., 1])

    def _tally_far(self, numbers: Array, arms: Array, rewards: Array) -> None:
        if (far := self._are_far(numbers)).any():
            outcome, trial, agent, number = np.nonzero(far)
            cells = trial, agent, number, _sizes(numbers[far]), arms[outcome, trial, agent]
            np.add.at(self.far_counts, cells, 1.0)
            np.add.at(self.far_totals, cells, rewards[outcome, trial, agent])
            kept = _MOST_REMEMBERED / np.maximum(self.far_counts[cells], _MOST_REMEMBERED)
            self.far_counts[cells], self.far_totals[cells] = (
                self.far_counts[cells] * kept,
                self.far_totals[cells] * kept,
            )

    def _are_far(self, numbers: Array) -> Array:
        return np.asarray((numbers < self.usual[..., 0]) | (numbers > self.usual[..., 1]))

    def clipped(self, numbers: Array) -> Array:
        """As they would enter the regression. One with no limits yet is left as it is."""
        return np.where(np.isnan(self.limits[..., 0]), numbers, numbers.clip(self.limits[..., 0], self.limits[..., 1]))

    def of_far_values(self, numbers: Array) -> tuple[Array, Array, Array] | None:
        """If any row's visitor has a far value: a mask of those rows, and each arm's count and sum of rewards for the
        first such value."""
        if not (far := self._are_far(numbers)).any():
            return None
        trial, agent = np.indices(far.shape[:2])
        first = far.argmax(-1)
        cells = trial, agent, first, _sizes(np.nan_to_num(numbers[trial, agent, first]))
        return np.asarray(far.any(-1, keepdims=True)), self.far_counts[cells], self.far_totals[cells]


def _sizes(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1] % _SIZES + _SIZES * (values < 0))
