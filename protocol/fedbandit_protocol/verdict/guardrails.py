"""Guardrails: the arms that are surely past a metric's limit, and those of them to pause. The first axes are trials.

Both are tested on all sites' sums together: over an arm's life, and since each of some marks.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ..arrays import NO_ARM, Array, ratio, widened
from ..experiment.sections import MetricSpec
from ..experiment.spec import Spec
from ..reports.report_arrays import ReportArrays
from ..statistics.evidence import ALL_PAIRS_SENT, MOSTLY
from ..statistics.intervals import LEAST_REWARDS, boundary, rate_bounds
from ..statistics.levels import Levels
from ..statistics.metric_evidence import MetricEvidence
from ..statistics.metrics import Metrics, resumptions
from ..statistics.pairs import PairSums, sums_for
from ..statistics.tally import Tally
from .marks import with_mark
from .rare import over_sites, unseen_size

_RISK = 0.05
"""The chance that any guardrail which holds is ever tripped over an arm's life."""
_LATELY = 0.002
"""The part of that risk which each test since a mark takes, as there is no end to the marks."""
_RHO = 100.0


class MetricSums(NamedTuple):
    """One metric's sums over all sites."""

    levels: Array
    anchors: Array
    pairs: Array
    """These three are as in `Evidence`, with the trials for rows."""

    def since(self, mark: "MetricSums", same: Array) -> "MetricSums":
        """`same` marks the arms that have not started anew since. Sums that have fallen are taken whole."""
        arms = len(same)
        both = (same[self.anchors][..., None] & same)[..., None, :]
        levels = self.levels - widened(mark.levels, arms) * same
        pairs = self.pairs - sums_for(mark.anchors, widened(mark.pairs, arms), self.anchors) * both
        levels = np.where(Levels.of(levels).counts[..., None, :] >= 0, levels, self.levels)
        return MetricSums(levels, self.anchors, np.where((pairs[..., [0], :] >= 0), pairs, self.pairs))


class Mark(NamedTuple):
    resumed: Array
    sums: dict[str, MetricSums]
    removed: int
    """How many agents had been removed. Once that changes, the sums hold other sites, and the mark is void."""


@dataclass
class GuardrailMarks:
    marks: dict[float, Mark] = field(default_factory=dict)

    def of_trial(self, trial: int) -> "GuardrailMarks":
        def cut(mark: Mark) -> Mark:
            return mark._replace(sums={k: MetricSums(*(each[trial] for each in v)) for k, v in mark.sums.items()})

        return GuardrailMarks({at: cut(mark) for at, mark in self.marks.items()})

    def document(self) -> list[dict[str, Any]]:
        return [
            {
                "values": at,
                "resumed": resumed.tolist(),
                "sums": {k: [a.tolist() for a in v] for k, v in sums.items()},
                "removed": removed,
            }
            for at, (resumed, sums, removed) in self.marks.items()
        ]

    @classmethod
    def from_document(cls, document: list[dict[str, Any]]) -> Self:
        def mark(each: dict[str, Any]) -> Mark:
            sums = {name: MetricSums(*map(np.array, arrays)) for name, arrays in each["sums"].items()}
            return Mark(np.array(each["resumed"]), sums, each["removed"])

        return cls({each["values"]: mark(each) for each in document})


class Breach(NamedTuple):
    """Masks of arms, but for `bound`."""

    suspected: Array
    """Surely past the limit where they had a chance. With `[context]` that may be for some visitors only."""
    sure: Array
    bound: Array
    """The value that a suspected arm is surely worse than."""


class Guardrails:
    """`repeats` is the factor by which variances are too small."""

    def __init__(self, spec: Spec, reports: ReportArrays, marks: GuardrailMarks, repeats: Array) -> None:
        self._spec, self._reports, self._repeats = spec, reports, repeats
        self._marks = {at: mark for at, mark in marks.marks.items() if mark.removed == len(spec.removed)}
        self._limited = {name: metric for name, metric in sorted(spec.metrics.items()) if metric.limit is not None}
        self._risk = _RISK / len(spec.arms) / max(1, len(self._limited))
        self._resumed = resumptions(spec)

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """Each guardrail's values at all sites."""
        if not self._limited:
            return {}
        whole = cast(Metrics, self._reports.statistics[Metrics.name]).tally(self._resumed)
        names = sorted(self._spec.metrics)
        return {name: over_sites(whole[..., names.index(name), :]) for name in self._limited}

    @cached_property
    def breaches(self) -> dict[str, Breach]:
        found, leader = {}, np.full(self._reports.decisions.shape[:-1], NO_ARM)
        for name, metric in self._limited.items():
            tests = [self._breach(name, sums.levels, risk) for sums, risk in self._spans(name, leader)]
            suspected, sure, bounds = np.moveaxis(np.array(tests), 1, 0)
            worst = np.fmin.reduce(bounds * metric.sign) * metric.sign
            found[name] = Breach(suspected.any(0), sure.any(0), worst)
        return found

    def pauses(self, leader: Array, playing: Array) -> dict[str, Array]:
        """By metric, a mask of the arms in play that are past its limit, and surely worse in it than an arm that stays.
        The arm that a finished experiment serves is the operator's choice, and is never paused."""
        pausable = playing & np.array([arm != self._spec.finished for arm in self._spec.arms])
        breached = {name: breach.sure & pausable for name, breach in self.breaches.items() if breach.sure.any()}
        at_risk = [arms & self._worse(name, leader, playing) for name, arms in breached.items()]
        staying = playing & ~np.any(at_risk, axis=0)
        return {name: arms & self._worse(name, leader, staying) for name, arms in breached.items()}

    def next_marks(self, leader: Array) -> GuardrailMarks | None:
        """With a mark of this moment, if one is due."""
        if not self._limited:
            return None
        sums = {name: self._sums(name, leader, for_a_mark=True) for name in self._limited}
        mark = Mark(self._resumed, sums, len(self._spec.removed))
        marks = with_mark(self._marks, float(self._reports.decisions.sum(-1).max()), mark)
        return None if marks is None else GuardrailMarks(marks)

    def _sums(self, name: str, leader: Array, for_a_mark: bool = False) -> MetricSums:
        """With many arms, only the pairs with the leader. An arm with no evidence yet has its own values for a level,
        but not in a mark, which would later be taken off its evidence."""
        (counts, means, variances), arms = self.tallies[name], len(self._spec.arms)
        anchors = np.broadcast_to(np.arange(arms), counts.shape) if arms <= ALL_PAIRS_SENT else leader[..., None]
        own = np.stack(Levels(counts, counts * means, counts * variances, 0 * counts, counts), axis=-2)
        statistic = self._reports.statistics.get(MetricEvidence.name)
        if not isinstance(statistic, MetricEvidence):
            return MetricSums(own, anchors, np.zeros((*anchors.shape, 4, arms)))
        evidence = statistic.of_metric(sorted(self._spec.metrics).index(name), self._resumed)
        levels = evidence.levels.sum(-3, dtype=float)
        pairs = sums_for(evidence.anchors, evidence.sums, anchors[..., None, :]).sum(-4)
        return MetricSums(
            np.where((Levels.of(levels).weights[..., None, :] > 0) | for_a_mark, levels, own), anchors, pairs
        )

    def _spans(self, name: str, leader: Array) -> list[tuple[MetricSums, float]]:
        """The sums of the whole life, and those since each mark; each with the risk that its test may take."""
        now, arms = self._sums(name, leader), len(self._spec.arms)
        marks = [mark for mark in self._marks.values() if name in mark.sums]
        lately = [now.since(mark.sums[name], widened(mark.resumed, arms) == self._resumed) for mark in marks]
        return [(now, self._risk), *((sums, self._risk * _LATELY) for sums in lately)]

    def _breach(self, name: str, array: Array, risk: float) -> Breach:
        metric, levels = self._limited[name], Levels.of(array)
        low, high = self._bounds(name, levels, risk)
        bound, best = (low, metric.bounds[0]) if metric.goal == "min" else (high, metric.bounds[1])
        # The visitors for whom the arm had no chance might have had the best value that there is.
        covered = np.minimum(ratio(levels.weights, levels.offered, 1.0), 1.0)
        for_all = np.where(covered >= MOSTLY, bound, covered * bound + (1 - covered) * best)
        suspected, sure = ((each - (metric.limit or 0.0)) * metric.sign < 0 for each in (bound, for_all))
        return Breach(suspected, sure, np.where(suspected, bound, np.nan))

    def _bounds(self, name: str, levels: Levels, risk: float) -> tuple[Array, Array]:
        """Of T/W. A rate's are exact for the number of values that would be as precise, however rare the event."""
        metric, counts = self._limited[name], levels.counts / self._repeats
        means = ratio(levels.totals, levels.weights, np.nan).clip(*metric.bounds)
        variances = ratio(np.maximum(levels.seen, 0.0), levels.weights**2) * self._repeats
        if metric.kind == "binary":
            size = np.fmin(counts, ratio(means * (1 - means) + 1 / np.maximum(counts, 1.0), variances, np.inf))
            low, high = rate_bounds(size, means, risk)
            return np.where(size >= 1, low, np.nan), np.where(size >= 1, high, np.nan)
        size = np.where(counts >= LEAST_REWARDS, counts, np.nan)
        radii = boundary(size, _RHO, risk) * np.sqrt(variances + (self._unseen(name) / size) ** 2)
        radii += 1e-6 * np.abs(means)  # Levels travel in single precision.
        return means - radii, means + radii

    def _unseen(self, name: str) -> Array:
        return unseen_size(self._limited[name], self.tallies[name], 0.0, self.tallies[name].counts > 0)

    def _worse(self, name: str, leader: Array, than: Array) -> Array:
        """A mask of the arms that have surely done worse than a marked one, within the same decisions of some span."""
        metric, unseen, found = self._limited[name], self._unseen(name), np.zeros(than.shape, bool)
        for sums, risk in self._spans(name, leader):
            if not sums.pairs.any():
                found |= self._worse_by_levels(name, Levels.of(sums.levels), risk, than)
                continue
            behind, ahead = _signs(metric, PairSums(*np.moveaxis(sums.pairs, -2, 0)), unseen, sums, self._repeats, risk)
            is_anchor = sums.anchors[..., None] == np.arange(than.shape[-1])
            found |= (behind & (is_anchor & than[..., None, :]).any(-1, keepdims=True)).any(-2)
            found |= (is_anchor & (ahead & than[..., None, :]).any(-1, keepdims=True)).any(-2)
        return found

    def _worse_by_levels(self, name: str, levels: Levels, risk: float, than: Array) -> Array:
        """Where no report has evidence, one arm's interval must be clear of another's."""
        if self._has_evidence:
            return np.zeros(than.shape, bool)
        sign = self._limited[name].sign
        least, most = np.sort(np.array(self._bounds(name, levels, risk)) * sign, axis=0)
        worse: Array = most < np.where(than & (least == least), least, -np.inf).max(-1, keepdims=True)
        return worse

    @property
    def _has_evidence(self) -> bool:
        statistic = self._reports.statistics.get(MetricEvidence.name)
        return isinstance(statistic, MetricEvidence) and bool(statistic.rewards.any())


def _signs(
    metric: MetricSpec, pairs: PairSums, unseen: Array, sums: MetricSums, repeats: Array, risk: float
) -> tuple[Array, Array]:
    """Masks of the arms that are surely behind each anchor, and surely ahead of it: (..., anchors, arms)."""
    counts = np.maximum(Levels.of(sums.levels).counts, 1.0)
    size, rare = np.maximum(pairs.weights, 1.0), (unseen / counts) ** 2
    variances = np.maximum(pairs.seen, pairs.expected) / size**2
    variances += rare[..., None, :] + np.take_along_axis(rare, sums.anchors, -1)[..., None]
    radii = boundary(size / repeats[..., None], _RHO, risk) * np.sqrt(variances * repeats[..., None])
    lead = pairs.differences / size * metric.sign
    return lead < -radii, lead > radii
