"""The ladder: all sites' rewards, summed at one half-life or at each of "auto"'s, with the memories' scores."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, widened
from fedbandit_protocol.experiment.spec import Spec

from ..memories import HALF_LIVES, LEVEL_STEPS, SCORE_HALF_LIVES, Memories, Sums
from ..site_statistic import SiteStatistic
from .growth import News, has_memories

_OF_UNKNOWN_AGE = 30.0
"""With a half-life in seconds, the rewards that a site finds at its start count as at most so many for each arm."""
_OLD_PACE = 100.0
"""The pace so far counts as much as so many of the site's rewards."""


@dataclass(frozen=True)
class Ladder(SiteStatistic):
    """Its time is in seconds; or with "auto" in all sites' rewards, which between two views it reckons from its own."""

    name: ClassVar[str] = "ladder"

    counts: Array
    totals: Array
    """(..., memories, arms)."""
    own_counts: Array
    own_totals: Array
    """The same of this site's rewards alone. They have memories only under `personal`."""
    scores: Array
    """The log probability that each memory has lately given the next rewards, (..., 0 or 2, levels, memories)."""
    second: Array
    """When the last step was. It is (..., 1), as are the rest."""
    since_view: Array
    own_since_view: Array
    """The time, and the site's own rewards, since the last view that had news."""
    views: Array
    """How many such views there have been."""
    pace: Array
    """How many rewards all sites have for each of this site's."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        memories, arms = len(_half_lives(spec)), len(spec.arms)
        everyone = np.zeros((2, *rows, memories, arms))
        own = np.zeros((2, *rows, memories * (spec.objective == "personal"), arms))
        scores = np.zeros((*rows, len(SCORE_HALF_LIVES) * (memories > 1), len(LEVEL_STEPS), memories))
        return cls(*[*everyone, *own, scores, *(np.full((*rows, 1), first) for first in (np.nan, 0.0, 0.0, 0.0, 1.0))])

    def fits(self, spec: Spec) -> bool:
        memories = len(_half_lives(spec))
        return (self.counts.shape[-2], self.own_counts.shape[-2]) == (
            memories,
            memories * (spec.objective == "personal"),
        )

    def widened(self, arms: int) -> Self:
        names = "counts", "totals", "own_counts", "own_totals"
        return replace(self, **{name: widened(getattr(self, name), arms) for name in names})

    @property
    def sums(self) -> Sums:
        return Sums(self.counts, self.totals)

    @property
    def own(self) -> Sums:
        return Sums(self.own_counts, self.own_totals)

    def learn(self, spec: Spec, news: News, here: Sums, memories: Memories, now: float) -> None:
        """Score the memories on the news, and then add that to them. Both its parts are less their sites' offsets.
        `here` has the site's own part less only its level, which is what counts under `personal`."""
        own, others = news.own, news.others
        personal, rewards = spec.objective == "personal", over_arms(own.counts)
        if spec.half_life_seconds:
            elapsed = np.fmax(now - self.second, 0.0)
            own, here = (self._if_first(each, np.isnan(self.second)) for each in (own, here))
            others = self._if_first(others, self._is_alone)
        else:
            elapsed = rewards * self.pace
            self._score(memories, *((here, rewards) if personal else (own, elapsed)))
        self.second[...] = now
        self._fade(spec, elapsed)
        _add(self.sums, own, elapsed, spec)
        if personal:
            _add(self.own, here, elapsed, spec)
        self.since_view[...] += elapsed
        self.own_since_view[...] += rewards
        if others.counts.any():
            self._learn_from_view(spec, others, memories)

    def _learn_from_view(self, spec: Spec, others: Sums, memories: Memories) -> None:
        """The other sites' rewards came over the time since the last view, which is now known better."""
        viewed = over_arms(others.counts) > 0
        if not spec.half_life_seconds:
            rewards = over_arms(others.counts) + self.own_since_view
            self._fade(spec, behind := np.maximum(rewards - self.since_view, 0.0) * viewed)
            if spec.objective != "personal":
                self._score(memories, others, behind)
            pace = (rewards + _OLD_PACE * self.pace) / (self.own_since_view + _OLD_PACE)
            np.copyto(self.pace, pace, where=viewed & ~self._is_alone)
            self.since_view[...] += behind
        _add(self.sums, others, self.since_view, spec)
        self.views[...] += viewed
        self.since_view[...] *= ~viewed
        self.own_since_view[...] *= ~viewed

    @property
    def _is_alone(self) -> Array:
        """A mask of the rows that have yet to hear of another site."""
        return np.asarray(self.views == 0)

    def _if_first(self, new: Sums, first: Array) -> Sums:
        part = np.where(first, _OF_UNKNOWN_AGE / np.maximum(new.counts, _OF_UNKNOWN_AGE), 1.0)
        return Sums(new.counts * part, new.totals * part)

    def _score(self, memories: Memories, new: Sums, elapsed: Array) -> None:
        self.scores[...] *= np.exp2(-elapsed / SCORE_HALF_LIVES)[..., None, None]
        self.scores[...] += memories.scores(new)[..., None, :, :]

    def _fade(self, spec: Spec, elapsed: Array) -> None:
        left = np.exp2(-elapsed / _half_lives(spec))[..., None]
        for values in (*self.sums, *(self.own if spec.objective == "personal" else ())):
            values *= left


def _add(sums: Sums, new: Sums, elapsed: Array, spec: Spec) -> None:
    """New rewards are taken as spread evenly over the time: with x = ln 2·time/half-life, (1 - e⁻ˣ)/x is left."""
    x = np.maximum(np.log(2) * elapsed / _half_lives(spec), 1e-12)[..., None]
    left = -np.expm1(-x) / x
    for kept, more in zip(sums, new, strict=True):
        kept += left * more[..., None, :]


def _half_lives(spec: Spec) -> Array:
    return np.array([spec.half_life_seconds]) if spec.half_life_seconds else HALF_LIVES
