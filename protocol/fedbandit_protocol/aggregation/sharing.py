"""The sums over all sites of the statistics that a view holds."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

from ..arrays import Array
from ..experiment.spec import Spec
from ..reports.registry import needed_statistics
from ..reports.report_arrays import ReportArrays
from ..statistics.statistic import Moment, SharedStatistic, Sums
from .sums import Reference, site_weights


def shared_statistics(spec: Spec) -> dict[str, type[SharedStatistic]]:
    return {name: kind for name, kind in needed_statistics(spec).items() if issubclass(kind, SharedStatistic)}


@dataclass(frozen=True)
class SharedTotals:
    spec: Spec
    reference: Reference
    now: Moment
    sums: dict[str, Sums]

    @classmethod
    def of(cls, spec: Spec, reports: ReportArrays, reference: Reference, now: Moment) -> "SharedTotals":
        def of_part(part: ReportArrays) -> "SharedTotals":
            weights = site_weights(spec, part, reference.now, reference.median)
            shared = cast(dict[str, SharedStatistic], part.shared)
            for each in shared.values():
                each.arrive(now)
            return cls(
                spec, reference, now, {k: each.summed(spec, now, part.at, weights) for k, each in shared.items()}
            )

        return reduce(cls._plus, (of_part(reports[part]) for part in reports.parts()))

    def replacing(self, old: ReportArrays | None, new: ReportArrays, now: Moment) -> "SharedTotals":
        spec, kinds = self.spec, shared_statistics(self.spec)
        totals = replace(self, now=now, sums={k: kinds[k].faded(spec, v, self.now, now) for k, v in self.sums.items()})
        if old is not None:
            totals = totals._plus(self.of(spec, old, self.reference, now), -1.0)
        return totals._plus(self.of(spec, new, self.reference, now))

    def _plus(self, other: "SharedTotals", factor: float = 1.0) -> "SharedTotals":
        sums = {name: {k: v + factor * other.sums[name][k] for k, v in own.items()} for name, own in self.sums.items()}
        return replace(self, sums=sums)

    def for_view(self) -> dict[str, dict[str, Array]]:
        return {k: kind.for_view(self.spec, self.sums[k], self.now) for k, kind in shared_statistics(self.spec).items()}
