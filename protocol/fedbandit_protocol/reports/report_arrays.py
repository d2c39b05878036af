"""Reports as arrays, a row for each: what a learner gives out, what the server stacks, and what aggregation reads."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from ..arrays import Array, numbers, ratio, widened
from ..experiment.spec import Spec
from ..messages.report import Report
from ..statistics.statistic import Encoded, Statistic
from ..statistics.tally import Tally
from .registry import Statistics, needed_statistics

_BLANK = Report.model_construct(seq=0, counts=[], means=[])
_PART_CELLS = 50_000


@dataclass(frozen=True, slots=True)
class ReportArrays:
    """The rows are (trials, agents) at a learner and in the simulator, and (agents,) on the server."""

    statistics: Statistics
    extras: Mapping[str, Array]
    decisions: Array
    at: Array
    """When each report reached the server: in seconds there, in rounds in the simulator."""
    rates: Array
    """Each agent's decisions per unit of that time, from `decision_rate`; 0 in lockstep, where no report is stale."""

    @property
    def tally(self) -> Tally:
        return cast(Tally, self.statistics[Tally.name])

    @property
    def shared(self) -> Statistics:
        return {name: each for name, each in self.statistics.items() if each.in_views}

    @classmethod
    def of(cls, statistics: Statistics, extras: Mapping[str, Array], decisions: Array) -> Self:
        return cls(statistics, extras, decisions, np.zeros(decisions.shape), np.zeros(decisions.shape))

    @classmethod
    def empty(cls, spec: Spec, rows: tuple[int, ...]) -> Self:
        shape = *rows, len(spec.arms)
        statistics = {name: kind.start(spec, rows).reported() for name, kind in needed_statistics(spec).items()}
        return cls.of(statistics, {name: np.zeros(shape) for name in spec.sync.extras}, np.zeros(rows))

    @classmethod
    def from_reports(cls, spec: Spec, reports: Sequence[Report]) -> Self:
        """A statistic that a report lacks is empty in its row, and so are the arms that were added after it."""
        arms = len(spec.arms)

        def table(rows: list[Any], fill: float = 0.0) -> Array:
            return np.array([row + [fill] * (arms - len(row)) for row in rows], float)

        counts, means = table([report.counts for report in reports]), table([report.means for report in reports])
        variances = table([report.variances or [] for report in reports], np.nan)
        statistics: Statistics = {Tally.name: Tally.filled(counts, means, variances, spec)}
        for name, kind in needed_statistics(spec).items():
            if name not in statistics:
                statistics[name] = _stacked(kind, spec, reports)
        extras = {name: table([(report.extras or {})[name] for report in reports]) for name in spec.sync.extras}
        return cls.of(statistics, extras, np.array([report.decided for report in reports], float))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts, in turn."""
        whole = parts[0].map(lambda values: np.empty((sum(len(p.at) for p in parts), *values.shape[1:]), values.dtype))
        for values, *pieces in zip(whole.arrays(), *(part.arrays() for part in parts), strict=True):
            np.concatenate(pieces, out=values)
        return whole

    def to_report(self, seq: int, with_variances: bool) -> Report:
        """Of a single row. The tally's arrays stand at the top of a report, and other statistics under their names.
        One that has nothing to say is left out."""
        counts, means, variances = (values.ravel() for values in self.tally)
        further = {name: each.encoded() for name, each in self.statistics.items() if name != Tally.name}
        return _BLANK.model_copy(
            update={
                "seq": seq,
                "counts": numbers(counts),
                "means": numbers(np.where(counts > 0, means, np.nan)),
                "variances": numbers(variances) if with_variances else None,
                "decisions": self.decisions.item(),
                "extras": {name: numbers(values.ravel()) for name, values in self.extras.items()} or None,
                "statistics": {name: arrays for name, arrays in further.items() if arrays} or None,
            }
        )

    def merged_statistics(self) -> dict[str, Encoded]:
        """Each statistic that is `shown`, merged over the agents, which are the only axis of rows."""
        further = {name: each for name, each in self.statistics.items() if each.shown and len(self.decisions)}
        return {name: each.total().encoded() for name, each in further.items()}

    def widened(self, arms: int) -> Self:
        statistics = {name: each.widened(arms) for name, each in self.statistics.items()}
        return replace(self, statistics=statistics, extras={k: widened(v, arms) for k, v in self.extras.items()})

    def parts(self) -> list[slice]:
        """A server's rows in parts that are small enough to work on at once. A simulation's are one part."""
        agents, arms = self.tally.counts.shape[-2:]
        widest = max(math.prod(values.shape[1:]) for each in self.statistics.values() for values in each)
        step = max(1, _PART_CELLS // max(arms, widest // 24)) if self.decisions.ndim == 1 else agents
        return [slice(None)] if step >= agents else [slice(start, start + step) for start in range(0, agents, step)]

    def map(self, function: Callable[[Array], Array]) -> Self:
        statistics = {name: each.map(function) for name, each in self.statistics.items()}
        extras = {name: function(values) for name, values in self.extras.items()}
        return type(self)(statistics, extras, function(self.decisions), function(self.at), function(self.rates))

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda values: values[rows])

    def __setitem__(self, rows: Any, reports: Self) -> None:
        for kept, values in zip(self.arrays(), reports.arrays(), strict=True):
            kept[rows] = values

    def arrays(self) -> Iterator[Array]:
        for name in sorted(self.statistics):
            yield from self.statistics[name]
        yield from (*(self.extras[name] for name in sorted(self.extras)), self.decisions, self.at, self.rates)


def _stacked(kind: type[Statistic], spec: Spec, reports: Sequence[Report]) -> Statistic:
    encoded, by_size = [(report.statistics or {}).get(kind.name, {}) for report in reports], defaultdict(list)
    for row, report in enumerate(reports):
        if encoded[row] and kind.is_current(spec, encoded[row]):
            by_size[len(report.counts)].append(row)
    if len(by_size.get(len(spec.arms), ())) == len(reports):
        return kind.decoded(spec, encoded, len(spec.arms))
    stack = kind.start(spec, (len(reports),)).reported()
    for arms, rows in by_size.items():
        decoded = kind.decoded(spec, [encoded[row] for row in rows], arms).widened(len(spec.arms))
        for kept, values in zip(stack, decoded, strict=True):
            kept[rows] = values
    return stack


def decision_rate(old_decisions: Array, old_at: Array, decisions: Array, at: Array) -> Array:
    """An agent's rate between two of its reports. With its first report, the rate is 0."""
    return ratio(np.maximum(decisions - old_decisions, 0.0), at - old_at)
