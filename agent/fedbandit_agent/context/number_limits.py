"""The range that each number of the context is clipped to, before it enters sums that it could never leave again."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.context.regression import REACH, number_spreads
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic, Step
from .rule import context_sums

_FIRST_VALUES = 8
_ENOUGH = 32


@dataclass(frozen=True)
class NumberLimits(SiteStatistic):
    """The limits come from all sites' sums. Until those can tell, they come from the site's first values, without the
    largest and the smallest; the outcomes that bring those values stay out of the sums."""

    name: ClassVar[str] = "number limits"

    low: Array
    high: Array
    """Both are (..., numbers), and NaN until they are known."""
    first: Array
    """The site's first values of each number, (..., numbers, 8)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Linear.needed(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        shape = *rows, len(Features.of(spec).numbers)
        return cls(np.full(shape, np.nan), np.full(shape, np.nan), np.full((*shape, _FIRST_VALUES), np.nan))

    def widened(self, arms: int) -> Self:
        return self

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        """Fill in the outcomes' `columns`."""
        assert outcomes.contexts is not None
        features, coded = Features.of(spec), outcomes.contexts.copy()
        numbers = coded[..., features.numbers]
        unlimited = ~np.isnan(numbers) & np.isnan(self.low) & ~np.isnan(outcomes.rewards)[..., None]
        if unlimited.any():
            places = (self.first == self.first).sum(-1) + unlimited.cumsum(0) - 1
            unlimited &= places < _FIRST_VALUES
            self.first[*np.nonzero(unlimited)[1:], places[unlimited]] = numbers[unlimited]
            self._limit_by_first_values()
        coded[..., features.numbers] = numbers.clip(self.low, self.high)
        outcomes.columns = features.as_columns(coded)
        outcomes.columns[unlimited.any(-1)] = np.nan

    def _limit_by_first_values(self) -> None:
        ranked = np.sort(self.first, axis=-1)
        low, high, full = ranked[..., 1], ranked[..., -2], ranked[..., -1] == ranked[..., -1]
        self._limit((low + high) / 2, 2.5 * (high - low), where=full & np.isnan(self.low))

    def advance(self, step: Step) -> None:
        if not self.low.size:
            return
        counts, centres, spreads = number_spreads(Features.of(step.situation.spec), context_sums(step.situation))
        self._limit(centres, REACH * spreads, where=counts >= _ENOUGH)

    def _limit(self, centres: Array, reach: Array, where: Array) -> None:
        """A number that has not varied gets no limits."""
        reach = np.where(reach > 0, reach, np.inf)
        np.copyto(self.low, centres - reach, where=where)
        np.copyto(self.high, centres + reach, where=where)
