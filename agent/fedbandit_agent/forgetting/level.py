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
_LEAST_SPREAD = 0.02
"""Where τ² is less than this part of σ², sites count as alike on each arm, and need report nothing about it."""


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
    arm_offsets: Array
    """How far each arm lastingly lies from the level."""
    taken_off: Array
    """What has been taken off each arm's rewards in all."""
    comparisons: Array
    """How many views it has been compared with. It is (..., 1), as are the rest."""
    level: Array
    arms_differ: Array
    """1 if the differences vary among the arms by more than their noise."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*np.zeros((6, *rows, len(spec.arms))), *np.zeros((3, *rows, 1)))

    def widened(self, arms: int) -> Self:
        *per_arm, comparisons, level, arms_differ = self
        return type(self)(*[*(widened(each, arms) for each in per_arm), comparisons, level, arms_differ])

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        """With the offsets that the report's rewards had on average."""
        if not isinstance(offsets := reported.get(Offsets.name), Offsets) or not offsets.totals.any():
            return self
        counts = cast(Tally, reported[Tally.name]).counts
        weights, each = np.minimum(counts, _HALF_LIFE), ratio(offsets.totals, counts)
        level = ratio(over_arms(offsets.totals), over_arms(counts))
        return replace(
            self,
            weights=weights,
            differences=weights * each,
            arm_offsets=(each - level) * (counts > 0),
            comparisons=self.comparisons + _FIRST_COMPARISONS,
            level=level,
        )

    @property
    def _is_new(self) -> Array:
        return self.comparisons < _FIRST_COMPARISONS

    @property
    def is_settling(self) -> Array:
        """A mask of the rows whose offsets still move so much that their rewards would seem to change."""
        return np.asarray(self._is_new & self.taken_off.any(-1, keepdims=True))

    def offsets(self, down: Array) -> Array:
        """An arm that is `down` here has no offset of its own, as that would not last."""
        return np.asarray(self.level + self.arm_offsets * ~down)

    def take_off(self, new: Sums, counts: Array, down: Array) -> Sums:
        """New rewards less their offsets. A new site's also apply to all its `counts` rewards so far."""
        offsets = self.offsets(down)
        more = np.where(self._is_new, counts * offsets - self.taken_off, new.counts * offsets)
        self.taken_off[...] += more
        return Sums(new.counts, new.totals - more)

    def learn(self, news: News, lifetime: Sums | None, noise: Array, spreads: Array) -> None:
        """`lifetime` has the site's rewards so far less the server's estimates, if sites take their offsets off.

        An arm's own offset is its lifetime difference less the level, shrunk by τ²/(τ² + σ²/n). `spreads` are τ. A site
        that joins after a change has such differences too, but not against the others' rewards of the same time.
        """
        self.waiting_counts[...] += news.own.counts
        self.waiting_totals[...] += news.own.totals
        if (compared := (over_arms(news.others.counts) > 0) & (over_arms(self.waiting_counts) > 0)).any():
            self._compare(news.others, lifetime, noise, compared)
        if lifetime is not None:
            rest, spread = (
                lifetime.less(self.level),
                self.arms_differ * spreads**2 * (spreads**2 > _LEAST_SPREAD * noise),
            )
            self.arm_offsets[...] = spread * rest.totals / (spread * rest.counts + noise)

    def _compare(self, others: Sums, lifetime: Sums | None, noise: Array, rows: Array) -> None:
        own = Sums(self.waiting_counts, self.waiting_totals)
        weights, left = (
            ratio(own.counts * others.counts, own.counts + others.counts),
            np.exp2(-over_arms(own.counts) / _HALF_LIFE),
        )
        found = Sums(self.weights * left + weights, self.differences * left + weights * (own.means - others.means))
        for kept, now, first in zip((self.weights, self.differences), found, lifetime or found, strict=True):
            np.copyto(kept, np.where(self._is_new, first, now), where=rows)
        self.waiting_counts[...] *= ~rows
        self.waiting_totals[...] *= ~rows
        self.comparisons[...] += rows
        level, spread = _level_and_spread(Sums(self.weights, self.differences), noise)
        np.copyto(self.level, level, where=rows)
        np.copyto(self.arms_differ, spread > 0, where=rows)


def _level_and_spread(differences: Sums, noise: Array) -> tuple[Array, Array]:
    """The random-effects mean over the arms, by DerSimonian and Laird. With p = n/σ² and d an arm's difference:

        τ² = (Σ p(d - Σp·d/Σp)² - (arms - 1)) / (Σp - Σp²/Σp)        level = Σ d/(1/p + τ²) / Σ 1/(1/p + τ²)

    One arm that lies far off raises τ², and so is not taken for a level, however often it is chosen.
    """
    precisions, means = differences.counts / noise, differences.means
    total = over_arms(precisions)
    misfit = over_arms(precisions * (means - ratio(over_arms(precisions * means), total)) ** 2)
    freedom = over_arms((precisions > 0) * 1.0) - 1
    spread = np.maximum(ratio(misfit - freedom, (total - ratio(over_arms(precisions**2), total)) * (freedom > 0)), 0.0)
    weights = precisions / (1 + spread * precisions)
    level = ratio(over_arms(weights * means), over_arms(weights))
    return level * np.maximum(1 - ratio(np.array(_BEYOND_CHANCE), level**2 * over_arms(weights), 1.0), 0.0), spread
