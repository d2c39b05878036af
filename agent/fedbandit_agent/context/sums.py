"""All sites' sums of the regression, as one site knows them; and with a half-life in seconds, as they fade there."""

from dataclasses import dataclass
from typing import ClassVar, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.context.linear import Linear, with_more_arms
from fedbandit_protocol.experiment.spec import Spec

from ..site_statistic import SiteStatistic, Step
from ..situation import Situation

_OF_UNKNOWN_AGE = 10.0
"""The sums that a site finds at its start count as at most so many visitors for each arm and column."""


def all_sites_sums(s: Situation) -> Array:
    """About zero: the last view's, plus this site's own that it does not hold."""
    sums: Array = cast(Linear, s.shared[Linear.name]).sums + s.per_view(other_sites_sums)
    return sums


def other_sites_sums(s: Situation) -> Array:
    sent, shared = cast(Linear | None, s.shared_sent.get(Linear.name)), s.view.statistics.get(Linear.name)
    if sent is None or shared is None:
        return np.zeros(1)
    sums: Array = Linear.from_view(s.spec, shared).about_zero() - sent.about_zero()
    return sums


@dataclass(frozen=True)
class FadingSums(SiteStatistic):
    name: ClassVar[str] = "fading sums"

    sums: Array
    own: Array
    others: Array
    """The lifetime sums as they were last seen. All three are laid out as `Linear.sums`."""
    second: Array
    """When the last step was, (..., 1, 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.context and spec.half_life_seconds)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*(Linear.start(spec, rows).sums for _ in range(3)), np.full((*rows, 1, 1), np.nan))  # type: ignore[call-arg]

    def widened(self, arms: int) -> Self:
        return type(self)(*[*(with_more_arms(each, arms) for each in (self.sums, self.own, self.others)), self.second])

    def advance(self, step: Step) -> None:
        s = step.situation
        self.sums[...] *= np.exp2(-np.fmax(step.now - self.second, 0.0) / (s.spec.half_life_seconds or np.inf))
        most = _OF_UNKNOWN_AGE * s.spec.context_columns
        for seen, now in ((self.own, step.of(Linear).sums), (self.others, s.per_view(other_sites_sums))):
            new = now - seen
            counts = new[..., :1]  # A view that has lost visitors brings no news.
            part = np.where(seen[..., :1].any(-2, keepdims=True), 1.0, most / np.maximum(counts, most))
            self.sums[...] += new * part * (counts > 0) * (counts >= 0).all(-2, keepdims=True)
            seen[...] = now
        self.second[...] = step.now

    @property
    def rounding(self) -> Array:
        """How many times larger the sums are whose rounding errors these hold, (..., arms, 1)."""
        return np.maximum(ratio(self.others[..., :1], self.sums[..., :1]), 1.0)
