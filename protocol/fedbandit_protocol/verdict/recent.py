"""With `half_life`: each arm's value lately, from the difference between the view and some earlier ones."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, ratio, widened
from ..messages.view import LEVELLED, View
from .comparisons import Comparer
from .estimates import estimates
from .marks import thinned

_LEAST_STEP, _LONGEST_WAIT = 0.002, 10.0
"""A new mark takes this many more rewards, as a part of all so far; or any more, and so many seconds."""
_CHANGE = 3.5
"""In errors. A shorter span that differs from a longer one by this much shows that the longer one is out of date."""
_LEAST_FOR_A_CHANGE = 20
"""Fewer rewards show none, however far off they are: one large order, or one rare failure, is no change."""
_SMALL_FLEET = 100
"""The allowance for one odd site grows up to so many sites. Beyond, it would hide true changes."""
_BEYOND_CHANCE = 4.0
"""A squared difference counts as real by as much as it exceeds so many times its variance."""
_FORGOTTEN = 0.01
"""With a smaller count, an arm has no recent estimate."""


class RecentEstimates(NamedTuple):
    estimates: Array
    counts: Array


class Mark(NamedTuple):
    time: float
    counts: Array
    totals: Array
    """Of the rewards less their sites' offsets."""

    @classmethod
    def of(cls, view: View, time: float) -> "Mark":
        return cls(time, view["counts"], view["counts"] * np.nan_to_num(view[LEVELLED]))


@dataclass(frozen=True)
class RecentMarks:
    """Of one experiment, by the rewards at the time."""

    marks: dict[float, Mark] = field(default_factory=dict)

    def with_view(self, view: View, time: float) -> "RecentMarks | None":
        """With a mark of this view, if one is due."""
        kept, rewards = self._within(view), float(view["counts"].sum())
        last = max(kept, default=0.0)
        waited = last in kept and time > kept[last].time + _LONGEST_WAIT
        if rewards > last * (1 if waited else 1 + _LEAST_STEP):
            return RecentMarks(thinned(kept | {rewards: Mark.of(view, time)}))
        return None if len(kept) == len(self.marks) else RecentMarks(kept)

    def spans(self, view: View, time: float) -> tuple[Array, Array, Array]:
        """For the span between each two marks, newest first: its counts and its totals; and the times of the marks."""
        arms = len(view["counts"])
        marks = [Mark.of(view, time), *reversed(self._within(view).values())]
        marks.append(Mark(marks[-1].time, np.zeros(arms), np.zeros(arms)))
        times = np.array([mark.time for mark in marks])
        counts = np.array([widened(mark.counts, arms) for mark in marks])
        totals = np.array([widened(mark.totals, arms) for mark in marks])
        return -np.diff(counts, axis=0), -np.diff(totals, axis=0), times

    def _within(self, view: View) -> dict[float, Mark]:
        """Those that hold no rewards which the view has lost since, as when an agent is removed."""
        counts = view["counts"]
        return {at: mark for at, mark in self.marks.items() if (widened(mark.counts, len(counts)) <= counts).all()}

    def document(self) -> list[dict[str, Any]]:
        return [{"time": m.time, "counts": m.counts.tolist(), "totals": m.totals.tolist()} for m in self.marks.values()]

    @classmethod
    def from_document(cls, document: list[dict[str, Any]]) -> Self:
        marks = [Mark(each["time"], np.array(each["counts"]), np.array(each["totals"])) for each in document]
        return cls({float(mark.counts.sum()): mark for mark in marks})


def recent_estimates(comparer: Comparer, leader: Array, marks: RecentMarks) -> RecentEstimates | None:
    """An arm's lifetime estimate, moved as all arms have moved lately, and further where its own rewards surely say so.

    So an arm that has had few rewards lately does not lead by luck.
    """
    spec, view = comparer.spec, comparer.view
    if spec.half_life is None:
        return None
    counts, totals = _lately(comparer, marks)
    lifetime, levelled = estimates(comparer, leader).value, view[LEVELLED]
    # Back in the units of the average site; and with context, of the average visitor.
    usual = lifetime if spec.context else view["estimates"] if _has_offsets(view) else levelled
    means = ratio(totals, counts) + np.nan_to_num(usual - levelled)
    moves = np.nan_to_num(means - lifetime)
    own = moves - ratio((counts * moves).sum(), counts.sum())
    chance = np.minimum(ratio(_BEYOND_CHANCE * view["noise"] ** 2, counts * own**2, 1.0), 1.0)
    values = (means - own * chance).clip(*spec.reward.bounds)
    return RecentEstimates(np.where(counts >= _FORGOTTEN, values, np.nan), counts.round(2))


def _has_offsets(view: View) -> bool:
    return bool(np.nan_to_num(view["pooled_means"] - view[LEVELLED]).any())


def _lately(comparer: Comparer, marks: RecentMarks) -> tuple[Array, Array]:
    """Each arm's count and sum of rewards: faded by the half-life, or with "auto" those of the longest span up to now
    within which no arm has surely changed."""
    now = float(comparer.reports.at.max())
    counts, totals, times = marks.spans(comparer.view, now)
    if seconds := comparer.spec.half_life_seconds:
        # A span's rewards are taken as spread evenly over it, so what is left is the mean of e⁻ˣ between its ends.
        ages = np.maximum.accumulate(now - times) * np.log(2) / seconds
        lengths = np.maximum(np.diff(ages), 1e-12)
        left = np.exp(-ages[:-1]) * -np.expm1(-lengths) / lengths
        return left @ counts, left @ totals
    counts, totals, view = counts.cumsum(0), totals.cumsum(0), comparer.view
    # A short span may hold a single site's rewards, which lie apart from the rest unless it reports its offsets.
    # One of N sites may lie √N spreads off; and √2 times that, as the spread of two arms is pooled.
    furthest = max(1.0, 1.5 * np.sqrt(min(view.agents, _SMALL_FLEET)) / _CHANGE)
    spreads = 0.0 if _has_offsets(view) else view["spreads"] * furthest
    for longer in range(1, len(counts)):
        newer, older = counts[:longer], counts[longer] - counts[:longer]
        moves = ratio(totals[:longer], newer) - ratio(totals[longer] - totals[:longer], older)
        variances = ratio(view["noise"] ** 2 * (newer + older), newer * older, np.inf) + spreads**2
        if ((moves**2 > _CHANGE**2 * variances) & (np.minimum(newer, older) >= _LEAST_FOR_A_CHANGE)).any():
            return counts[longer - 1], totals[longer - 1]
    return counts[-1], totals[-1]
