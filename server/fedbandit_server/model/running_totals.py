"""Totals that follow the reports, so that a live view's cost does not grow with the number of agents."""

from dataclasses import replace

from fedbandit_protocol.aggregation.aggregate import add_up, make_view
from fedbandit_protocol.aggregation.sharing import SharedTotals
from fedbandit_protocol.aggregation.sums import reference_figures
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS, PLAIN_FIELDS, View
from fedbandit_protocol.reports.report_arrays import ReportArrays

from .timers import Timer

_FEW_CELLS = 400
"""Up to this many agents times arms, adding everything up again is as cheap as following the changes."""
_LARGE_CELLS = 50_000
_LARGE_LIFETIMES = 4
"""Above so many, they last longer: a reference from thousands of sites hardly moves, and each replica makes its own."""


class RunningTotals:
    """They are made anew, at an amortised cost, before they can drift far. If `plain`, they give the plain fields."""

    def __init__(self, spec: Spec, reports: ReportArrays, plain: bool, now: float) -> None:
        agents, cells = len(reports.decisions), reports.tally.counts.size
        self._spec, self._reference = spec, None if plain else reference_figures(spec, reports, now)
        self._totals = add_up(spec, reports, self._reference)
        self._shared = SharedTotals.of(spec, reports)
        large = cells > _LARGE_CELLS
        self._allowance = 0 if cells <= _FEW_CELLS else agents if plain or large else agents // 2
        """How many more reports they may follow."""
        self._lifetime = Timer(now, lifetime(cells) * (_LARGE_LIFETIMES if large else 1))
        self._view: View | None = None

    def are_stale(self, now: float) -> bool:
        return self._reference is not None and self._lifetime.has_run_out(now)

    def follow(self, old: ReportArrays | None, new: ReportArrays) -> bool:
        """Exchange some agents' reports. False if the totals must be made anew instead."""
        spec, reference = self._spec, self._reference
        self._allowance -= len(new.decisions)
        if self._allowance < 0:
            return False
        totals = self._totals.replacing(
            None if old is None else add_up(spec, old, reference), add_up(spec, new, reference)
        )
        if totals is None:
            return False
        self._totals, self._shared, self._view = totals, self._shared.replacing(old, new), None
        return True

    def view(self) -> View:
        if self._view is None:
            view = make_view(self._spec, self._totals, FIELDS if self._reference else PLAIN_FIELDS)
            self._view = replace(view, statistics=self._shared.for_view())
        return self._view


def lifetime(cells: int) -> float:
    """The seconds for which something is kept that took a pass over so many agents times arms."""
    return max(1, cells / 50_000)
