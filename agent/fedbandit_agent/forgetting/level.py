"""How far a site's rewards lie from the other sites': on all arms alike, which is its level, and on each arm."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio, widened
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.offsets import Offsets
from fedbandit_protocol.statistics.tally import Tally

from ..memories import Sums
from ..site_statistic import SiteStatistic
from .growth import News, has_memories

_FIRST_COMPARISONS = 20
_HALF_LIFE = 6000.0
"""In the site's own rewards."""
_BEYOND_CHANCE = 9.0
"""A squared level counts as real by as much as it exceeds so many times its variance."""


@dataclass(frozen=True)
class SiteLevel(SiteStatistic):
    """With each view, the site's n new rewards for an arm are set against the other sites' m of the same time, with
    the weight n·m/(n + m). So a change in the world is not taken for a level.

    That needs the others to know their own levels. A new site therefore goes by the server's lifetime estimates.
    """

    name: ClassVar[str] = "site level"
    rests_on: ClassVar[tuple[str, ...]] = ("ladder",)

    waiting_counts: Array
    waiting_totals: Array
    """The site's rewards since the last view that had news."""
    weights: Array
    differences: Array
    """For each arm, the sum of the weights, and the weighted sum of the differences."""
    offsets: Array
    """What has been taken off each arm's rewards in all."""
    tastes: Array
    """How far each arm lies from the level. They are all 0 unless the site surely differs from the others in that."""
    comparisons: Array
    """How many views it has been compared with, (..., 1)."""
    level: Array
    """(..., 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*np.zeros((6, *rows, len(spec.arms))), *np.zeros((2, *rows, 1)))

    def widened(self, arms: int) -> Self:
        *per_arm, comparisons, level = self
        return type(self)(*[*(widened(each, arms) for each in per_arm), comparisons, level])

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        if not isinstance(offsets := reported.get(Offsets.name), Offsets) or not offsets.totals.any():
            return self
        weights = np.minimum(counts := cast(Tally, reported[Tally.name]).counts, _HALF_LIFE)
        level = ratio(over_arms(offsets.totals), over_arms(counts))
        tastes = ratio(offsets.totals - counts * level, counts)
        settled = self.comparisons + _FIRST_COMPARISONS
        return replace(
            self,
            weights=weights,
            differences=weights * (level + tastes),
            tastes=tastes,
            comparisons=settled,
            level=level,
        )

    def levelled(self, new: Sums, counts: Array, down: Array) -> Sums:
        """New rewards less their offsets. While those are still settling, they also apply to all `counts` rewards so
        far. That an arm is `down` here is no taste."""
        offsets = self.level + self.tastes * ~down
        more = np.where(self.comparisons < _FIRST_COMPARISONS, counts * offsets - self.offsets, new.counts * offsets)
        self.offsets[...] += more
        return Sums(new.counts, new.totals - more)

    def learn(self, news: News, lifetime: Sums | None, noise: Array) -> None:
        """`lifetime` has the site's rewards so far less the server's estimates, if the other sites take levels off."""
        self.waiting_counts[...] += news.own.counts
        self.waiting_totals[...] += news.own.totals
        compared = (over_arms(news.others.counts) > 0) & (over_arms(self.waiting_counts) > 0)
        if not compared.any():
            return
        own, others = Sums(self.waiting_counts, self.waiting_totals), news.others
        weights = ratio(own.counts * others.counts, own.counts + others.counts)
        left, is_new = np.exp2(-over_arms(own.counts) / _HALF_LIFE), self.comparisons < _FIRST_COMPARISONS
        found = Sums(self.weights * left + weights, self.differences * left + weights * (own.means - others.means))
        for kept, now, first in zip((self.weights, self.differences), found, lifetime or found, strict=True):
            np.copyto(kept, np.where(is_new, first, now), where=compared)
        self.waiting_counts[...] *= ~compared
        self.waiting_totals[...] *= ~compared
        self.comparisons[...] += compared
        level, tastes = _level_and_tastes(Sums(self.weights, self.differences), noise)
        np.copyto(self.level, level, where=compared)
        np.copyto(self.tastes, tastes, where=compared)


def _level_and_tastes(differences: Sums, noise: Array) -> tuple[Array, Array]:
    """The random-effects mean over the arms, by DerSimonian and Laird. With p = n/σ² and d an arm's difference:

        τ² = (Σ p(d - Σp·d/Σp)² - (arms - 1)) / (Σp - Σp²/Σp)        level = Σ d/(1/p + τ²) / Σ 1/(1/p + τ²)

    One arm that lies far off raises τ², and so is not taken for a level, however often it is chosen. An arm's taste
    is d - level, shrunk by τ²/(τ² + 1/p).
    """
    precisions, means = differences.counts / noise, differences.means
    total = over_arms(precisions)
    misfit = over_arms(precisions * (means - ratio(over_arms(precisions * means), total)) ** 2)
    freedom = over_arms((precisions > 0) * 1.0) - 1
    spread = np.maximum(ratio(misfit - freedom, (total - ratio(over_arms(precisions**2), total)) * (freedom > 0)), 0.0)
    weights = precisions / (1 + spread * precisions)
    mean = ratio(over_arms(weights * means), over_arms(weights))
    level = _beyond_chance(mean, ratio(np.ones(1), over_arms(weights)))
    differs = misfit > freedom + _BEYOND_CHANCE * np.sqrt(np.maximum(freedom, 1.0))
    return level, differs * (mean - level + (means - mean) * spread * weights)


def _beyond_chance(values: Array, variances: Array) -> Array:
    return np.asarray(values * np.maximum(1 - _BEYOND_CHANCE * ratio(variances, values**2), 0.0))
