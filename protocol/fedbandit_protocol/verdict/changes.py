"""Noticing that a winner is no longer the best arm.

Once an arm has won, the evidence against it is noted now and then. The evidence since such a mark is a test of its own
on the recent decisions, so a move that all arms share is no change. If one of those tests surely favours another arm,
the winner is overturned, and all evidence starts anew.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ..arrays import NO_ARM, Array, widened
from ..statistics.pairs import PairSums
from .comparisons import Comparer, Restarts, SiteSums
from .marks import with_mark
from .standing import Standing, best_among, larger_is_better

_MOST_GROUPS, _MOST_CELLS = 32, 1000
"""Sites are followed one by one, so that a shift of traffic among them is no change. Further ones share groups."""
_LEAST_WEIGHT = 20
"""A site with a smaller W since a mark counts with all its evidence, as if nothing had changed there."""


@dataclass
class ChangeDetector:
    """Of one experiment, or of a simulation's trials, which are then the first axis of every array."""

    restarts: Restarts = field(default_factory=Restarts)
    winner: Any = NO_ARM
    """The last that was named, which the marks are against."""
    sites: list[str] = field(default_factory=list)
    """Those with a group of their own."""
    marks: dict[float, Array] = field(default_factory=dict)
    """By the rewards at the time: each group's `PairSums`, (..., groups, 4, arms). NaN from before the winner."""

    def look(self, comparer: Comparer, standing: Standing, sites: Sequence[str]) -> bool:
        """Take the verdict as it stands now. False if there was nothing to note."""
        if comparer.evidence is None:
            return False
        named = standing.won & (standing.leader != self.winner)
        settled = (standing.won | standing.tied) & (self.restarts.overturned != NO_ARM)
        self.restarts = self.restarts._replace(overturned=np.where(settled, NO_ARM, self.restarts.overturned))
        self._follow(np.where(named, standing.leader, self.winner))
        if np.all(self.winner == NO_ARM):
            return bool(settled.any())
        sums, weights = self._by_group(comparer, sites)
        if np.all(standing.won):  # It has now beaten any arms that were added.
            self.marks = {at: widened(mark, sums.shape[-1]) for at, mark in self.marks.items()}
        successor = self._successor(comparer, sums, weights)
        changed = (successor != NO_ARM) & (self.winner != NO_ARM) & comparer.spec.in_play[self.winner]
        number, overturned, earlier = self.restarts
        self.restarts = Restarts(
            number + changed, np.where(changed, self.winner, overturned), np.where(changed, successor, earlier)
        )
        marks = with_mark(self.marks, float(comparer.view["counts"].sum(-1).max()), sums)
        self.marks = self.marks if marks is None else marks
        self._follow(np.where(changed, NO_ARM, self.winner))
        return marks is not None or bool((named | settled | changed).any())

    def _follow(self, winner: Array) -> None:
        if (other := winner != self.winner).any():
            blank = other[..., None, None, None]
            self.marks = {} if other.all() else {at: np.where(blank, np.nan, v) for at, v in self.marks.items()}
        self.winner = winner

    def _by_group(self, comparer: Comparer, sites: Sequence[str]) -> tuple[Array, Array]:
        """The sums against the winner, (..., groups, 4, arms), and the weights, (..., groups, 1)."""
        *trials, _, arms = comparer.permitted.shape
        most, known = max(1, min(_MOST_GROUPS, _MOST_CELLS // arms)), set(self.sites)
        self.sites += [name for name in sites[: 2 * most] if name not in known][: max(0, most - len(known))]
        own = {name: group for group, name in enumerate(self.sites)}
        groups = np.array([own[name] if name in own else zlib.crc32(name.encode()) % len(own) for name in sites])
        sums, weights = np.zeros((*trials, len(own), 4 * arms)), np.zeros((*trials, len(own), 1))
        for part in comparer.reports.parts():
            members = np.arange(len(own))[:, None] == groups[part]
            sums += members @ np.concatenate(comparer.pair_sums(self.winner, part), axis=-1)
            weights += members @ comparer.weights[part]
        return sums.reshape(*trials, len(own), 4, arms), weights

    def _successor(self, comparer: Comparer, sums: Array, weights: Array) -> Array:
        """The arm that has been most surely better than the winner since some mark, or `NO_ARM`. One that has been
        added since the win contradicts nothing, and is left to the verdict."""
        spec, surest = comparer.spec, np.zeros(comparer.view["counts"].shape)
        for mark in self.marks.values():
            groups, _, arms = mark.shape[-3:]
            recent = sums.copy()
            recent[..., :groups, :, :arms] -= mark
            recent = np.where(recent[..., :1, :] >= _LEAST_WEIGHT, recent, sums)
            found = comparer.from_sums(SiteSums.of(PairSums(*np.moveaxis(recent, -2, 0)), weights), self.winner)
            surest = np.fmax(surest, larger_is_better(spec, found).low)
        beaten = np.arange(len(spec.arms)) < min((mark.shape[-1] for mark in self.marks.values()), default=0)
        return best_among(spec, surest * spec.reward.sign, (surest > 0) & comparer.eligible & beaten)

    def document(self) -> dict[str, Any]:
        """Of one experiment."""
        marks = [{"rewards": at, "sums": mark.tolist()} for at, mark in self.marks.items()]
        return {"restarts": [*map(int, self.restarts)], "winner": int(self.winner), "sites": self.sites, "marks": marks}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        marks = {mark["rewards"]: np.array(mark["sums"], dtype=float) for mark in document["marks"]}
        return cls(Restarts(*document["restarts"]), document["winner"], document["sites"], marks)
