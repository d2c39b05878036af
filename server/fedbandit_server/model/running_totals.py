"""Totals that follow the reports, so that a live view's cost does not grow with the number of agents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedbandit_protocol.aggregation.aggregate import add_up, make_view
from fedbandit_protocol.aggregation.sharing import SharedTotals
from fedbandit_protocol.aggregation.sums import reference_figures
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS, PLAIN_FIELDS, View
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.reports.sites import by_site

from .site_tallies import SiteTallies
from .timers import Timer

_FEW_CELLS = 400
"""Up to this many agents times arms, adding everything up again is as cheap as following the changes."""
_LARGE_CELLS = 50_000
_LARGE_LIFETIMES = 4
"""Above so many, they last longer: a reference from thousands of sites hardly moves, and each replica makes its own."""


class Rows(NamedTuple):
    """Some agents' reports, each with its site."""

    reports: ReportArrays
    sites: Sequence[str]


class RunningTotals:
    """They are made anew, at an amortised cost, before they can drift far. If `plain`, they give the plain fields.

    `sites` names each report's site, or is None where every agent is a site of its own.
    """

    def __init__(self, spec: Spec, reports: ReportArrays, sites: Sequence[str] | None, plain: bool, now: float) -> None:
        agents, cells = len(reports.decisions), reports.tally.counts.size
        large = cells > _LARGE_CELLS
        self._allowance = 0 if cells <= _FEW_CELLS else agents if plain or large else agents // 2
        """How many more reports they may follow."""
        self._spec, self._shared = spec, SharedTotals.of(spec, reports)
        self.sites = None if sites is None else SiteTallies(reports, sites, self._allowance)
        if self.sites and spec.sync.extras:  # A maximum cannot be followed.
            reports, self._allowance = by_site(spec, reports, self.sites.rows_of(sites or ())), 0
        elif self.sites:
            reports = self.sites.arrays[: len(self.sites)]
        self._reference = None if plain else reference_figures(spec, reports, now)
        self._totals = add_up(spec, reports, self._reference)
        self._lifetime = Timer(now, lifetime(cells) * (_LARGE_LIFETIMES if large else 1))
        self._view: View | None = None

    def are_stale(self, now: float) -> bool:
        return self._reference is not None and self._lifetime.has_run_out(now)

    def follow(self, old: Rows | None, new: Rows) -> bool:
        """Exchange some agents' reports. False if the totals must be made anew instead."""
        spec, reference = self._spec, self._reference
        self._allowance -= len(new.sites)
        if self._allowance < 0:
            return False
        before, after = self._exchange(old, new)
        totals = self._totals.replacing(
            add_up(spec, before, reference) if before else None, add_up(spec, after, reference)
        )
        if totals is None:
            return False
        self._totals, self._view = totals, None
        self._shared = self._shared.replacing(old.reports if old else None, new.reports)
        return True

    def _exchange(self, old: Rows | None, new: Rows) -> tuple[ReportArrays | None, ReportArrays]:
        """The rows of the sites that this changes, before and after."""
        if self.sites is None:
            return old.reports if old else None, new.reports
        coming, going = self.sites.rows_of(new.sites), self.sites.rows_of(old.sites if old else ())
        changed = np.union1d(coming, going)
        before = self.sites.arrays[changed]
        self.sites.add(new.reports, coming, 1)
        if old:
            self.sites.add(old.reports, going, -1)
        return before, self.sites.arrays[changed]

    def view(self) -> View:
        if self._view is None:
            view = make_view(self._spec, self._totals, FIELDS if self._reference else PLAIN_FIELDS)
            sites = self.sites.with_agents if self.sites else view.agents
            self._view = replace(view, agents=sites, statistics=self._shared.for_view())
        return self._view


def lifetime(cells: int) -> float:
    """The seconds for which something is kept that took a pass over so many agents times arms."""
    return max(1, cells / 50_000)
