"""Each site's tally, kept up as its agents' reports come, at a cost that does not grow with their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.offsets import Offsets
from fedbandit_protocol.statistics.tally import Tally


class SiteTallies:
    """`arrays` has a row for each site, with all that `add_up` reads; and `room` blank ones for sites to come."""

    def __init__(self, reports: ReportArrays, sites: Sequence[str], room: int) -> None:
        self._rows: dict[str, int] = {}
        rows = self.rows_of(sites)
        summed = {name: each for name, each in reports.statistics.items() if name in (Tally.name, Offsets.name)}
        self.arrays = ReportArrays.of(summed, {}, reports.decisions).map(
            lambda values: np.zeros((len(self._rows) + room, *values.shape[1:]))
        )
        self._agents = np.zeros(len(self.arrays.decisions), int)
        for part in reports.parts():
            self.add(reports[part], rows[part], 1)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def with_agents(self) -> int:
        return int(np.count_nonzero(self._agents[: len(self)]))

    def rows_of(self, sites: Sequence[str]) -> Array:
        return np.array([self._rows.setdefault(site, len(self._rows)) for site in sites], int)

    def add(self, reports: ReportArrays, rows: Array, sign: int) -> None:
        """Put reports in, or with the sign -1 take them out. With N, m and V a site's count, mean and variance, and
        w = ±n and d = x - m of each report:

            N' = N + Σw        m' = m + Σw·d/N'        V' = (N·V + Σw·(v + d²))/N' - (m' - m)²
        """
        (counts, means, variances), (sites, places) = reports.tally, np.unique(rows, return_inverse=True)
        old = self.arrays.tally[sites]

        def summed(terms: Array) -> Array:
            cells = places[:, None] * terms.shape[-1] + np.arange(terms.shape[-1])
            return sign * np.bincount(cells.ravel(), terms.ravel()).reshape(len(sites), -1)

        total = old.counts + summed(counts)
        centres = np.where(old.counts > 0, old.means, ratio(summed(counts * means), total))
        away = means - centres[places]
        step = ratio(summed(counts * away), total)
        spread = ratio(old.counts * old.variances + summed(counts * (variances + away**2)), total) - step**2
        for kept, values in zip(self.arrays.tally, (total, centres + step, np.maximum(spread, 0.0)), strict=True):
            kept[sites] = values * (total > 0)
        if isinstance(offsets := reports.statistics.get(Offsets.name), Offsets):
            self._offsets[sites] += summed(offsets.totals)
        np.add.at(self.arrays.decisions, rows, sign * reports.decisions)
        np.add.at(self._agents, rows, sign)

    @property
    def _offsets(self) -> Array:
        [totals] = self.arrays.statistics[Offsets.name]
        return totals

    def for_view(self, site: str) -> dict[str, Any] | None:
        """The lists of `OWN_SITE`; None for a site of one agent."""
        if (row := self._rows.get(site)) is None or self._agents[row] < 2:
            return None
        lists = {name: values[row].tolist() for name, values in vars(self.arrays.tally).items()}
        return lists | {"offsets": self._offsets[row].tolist()} if Offsets.name in self.arrays.statistics else lists
