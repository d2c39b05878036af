"""The sums over all sites of the statistics that a view holds."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..experiment.spec import Spec
from ..reports.registry import needed_statistics
from ..reports.report_arrays import ReportArrays
from ..statistics.statistic import SharedStatistic


def shared_statistics(spec: Spec) -> dict[str, type[SharedStatistic]]:
    return {name: kind for name, kind in needed_statistics(spec).items() if issubclass(kind, SharedStatistic)}


@dataclass(frozen=True)
class SharedTotals:
    spec: Spec
    sums: dict[str, Array]

    @classmethod
    def of(cls, spec: Spec, reports: ReportArrays) -> "SharedTotals":
        shared = {name: each for name, each in reports.statistics.items() if isinstance(each, SharedStatistic)}
        parts = reports.parts() if shared else []
        return cls(
            spec, {name: np.sum([each[part].summed() for part in parts], axis=0) for name, each in shared.items()}
        )

    def replacing(self, old: ReportArrays | None, new: ReportArrays) -> "SharedTotals":
        added, taken = self.of(self.spec, new).sums, {} if old is None else self.of(self.spec, old).sums
        return SharedTotals(self.spec, {k: sums - taken.get(k, 0.0) + added[k] for k, sums in self.sums.items()})

    def for_view(self) -> dict[str, dict[str, Array]]:
        return {name: kind.for_view(self.spec, self.sums[name]) for name, kind in shared_statistics(self.spec).items()}
