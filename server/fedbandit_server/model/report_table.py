"""The agents' newest reports as arrays, and the views of them."""

from bisect import insort
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array
from fedbandit_protocol.experiment.parsing import natural_key
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import FIELDS, LEADING, PLAIN_FIELDS, View
from fedbandit_protocol.statistics.aggregation.aggregate import Totals, add_up, aggregate, make_view
from fedbandit_protocol.statistics.aggregation.sums import Reference, reference_figures
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.statistics.report_arrays import ReportArrays, decision_rate
from fedbandit_protocol.statistics.verdict.comparisons import Comparer
from fedbandit_protocol.statistics.verdict.standing import naming_leader, standing

from .member import Member

_FEW_CELLS = 400
"""Up to this many agents times arms, adding everything up again is as cheap as following the changes."""
_QUEUE_CELLS = 100_000
_LEADER_GROWTH = 1.05
"""Finding the leader goes over all reports. Live views name the same one until the rewards have grown so much, or
until the time for which running totals last has passed."""


@dataclass(slots=True)
class _RunningTotals:
    """Totals that follow the reports. They are made anew, at an amortised cost, before they can drift far."""

    reference: Reference | None
    totals: Totals
    allowance: int
    """How many more reports they may follow."""
    until: float
    view: View | None = None


class ReportTable:
    """A row per agent that counts in views. Reports queue up, as NumPy takes many for the price of one."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._rows: dict[str, int] = {}
        self._queue: dict[str, tuple[Member, Report]] = {}
        self._arrays = ReportArrays.empty(spec, (0,))
        self._order: list[str] = []
        self._running: dict[bool, _RunningTotals] = {}
        self._comparer: Comparer | None = None
        self._leader, self._leader_rewards, self._leader_until = np.array(NO_ARM), 0.0, 0.0

    def __len__(self) -> int:
        self._flush()
        return len(self._rows)

    def put(self, member: Member, report: Report) -> None:
        self._queue[member.name] = member, report
        if len(self._queue) * len(self._spec.arms) > _QUEUE_CELLS:
            self._flush()

    def revise(self, spec: Spec, removed: Collection[str]) -> None:
        """Make room for new arms, and leave out the removed agents."""
        self._flush()
        kept = {name: row for name, row in self._rows.items() if name not in removed}
        self._arrays = self._arrays[np.array(list(kept.values()), dtype=int)].widened(len(spec.arms))
        self._spec, self._rows = spec, {name: row for row, name in enumerate(kept)}
        self._order, self._running, self._comparer, self._leader_until = [], {}, None, 0.0

    def names(self) -> list[str]:
        """The agents, in natural order."""
        self._flush()
        if len(self._rows) > 1.05 * len(self._order):
            self._order = sorted(self._rows, key=natural_key)
        for name in islice(reversed(self._rows), len(self._rows) - len(self._order)):
            insort(self._order, name, key=natural_key)
        return self._order

    def of_agents(self, names: Sequence[str]) -> ReportArrays:
        self._flush()
        return self._arrays[np.array([self._rows[name] for name in names], dtype=int)]

    def decisions(self) -> float:
        agents = len(self)
        return float(self._arrays.decisions[:agents].sum())

    def comparer(self) -> Comparer:
        """All reports in the order of `names`, and their view. Before the first, a blank report stands in."""
        agents, spec = len(self), self._spec
        if self._comparer is None:
            if agents:
                reports = self.of_agents(self.names())
                view = aggregate(spec, reports, FIELDS, float(reports.at.max()))
            else:
                reports = ReportArrays.empty(spec, (1,))
                view = replace(View.empty(len(spec.arms), FIELDS, spec.sync.extras), revision=spec.revision)
            self._comparer = self._comparer_of(view, reports, self.names())
        return self._comparer

    def exact_view(self) -> View:
        """The view with all fields, as of the last report. Every replica gets the same, to the bit."""
        return self.comparer().view

    def meeting_view(self) -> View:
        """The exact view, which also names the leader if agents need that."""
        view = self.exact_view()
        return naming_leader(view, standing(self.comparer()).leader) if Evidence.view_fields(self._spec) else view

    def running_view(self, fields: Collection[str], now: float) -> View:
        """A view with at least these fields, at a cost that does not grow with the number of agents."""
        if not (agents := len(self)):
            return self.exact_view()
        plain = all(name in PLAIN_FIELDS for name in fields)
        running = self._running.get(plain)
        if running is None or (not plain and now > running.until):
            reports, cells = self._arrays[:agents], agents * len(self._spec.arms)
            reference = None if plain else reference_figures(self._spec, reports, now)
            totals = add_up(self._spec, reports, reference)
            allowance = 0 if cells <= _FEW_CELLS else agents if plain else agents // 2
            running = self._running[plain] = _RunningTotals(reference, totals, allowance, now + self._lifetime())
        if running.view is None:
            running.view = make_view(self._spec, running.totals, PLAIN_FIELDS if plain else FIELDS)
        return (
            naming_leader(running.view, self._recent_leader(running.view, now)) if LEADING in fields else running.view
        )

    def _lifetime(self) -> float:
        """Seconds for which something is kept that took a pass over all reports."""
        return max(1, len(self._rows) * len(self._spec.arms) / 50_000)

    def _recent_leader(self, view: View, now: float) -> Array:
        rewards = float(view["counts"].sum())
        if rewards > _LEADER_GROWTH * self._leader_rewards or now > self._leader_until:
            self._leader = standing(self._comparer_of(view, self._arrays[: len(self._rows)], self._rows)).leader
            self._leader_rewards, self._leader_until = rewards, now + self._lifetime()
        return self._leader

    def _comparer_of(self, view: View, reports: ReportArrays, names: Iterable[str]) -> Comparer:
        spec, permitted = self._spec, self._spec.in_play[None]
        if self._rows and spec.agents and any(a.observes is not None or a.allowed is not None for a in spec.agents):
            permitted = np.logical_and(*spec.masks([spec.agents[spec.agent_index[name]] for name in names]))
        return Comparer(spec, view, reports, permitted)

    def _flush(self) -> None:
        if not self._queue:
            return
        queue, self._queue, self._comparer = self._queue, {}, None
        known = len(self._rows)
        rows = np.array([self._rows.setdefault(name, len(self._rows)) for name in queue])
        self._grow(known)
        new = self._as_arrays(*zip(*queue.values(), strict=True))
        self._follow(rows[rows < known], new)
        self._arrays[rows] = new

    def _follow(self, replaced: Array, new: ReportArrays) -> None:
        old = self._arrays[replaced] if len(replaced) and self._running else None
        for plain, running in list(self._running.items()):
            running.allowance -= len(new.decisions)
            totals = None
            if running.allowance >= 0:
                before = None if old is None else add_up(self._spec, old, running.reference)
                totals = running.totals.replacing(before, add_up(self._spec, new, running.reference))
            if totals is None:
                del self._running[plain]
            else:
                running.totals, running.view = totals, None

    def _as_arrays(self, members: Sequence[Member], reports: Sequence[Report]) -> ReportArrays:
        arrays = ReportArrays.from_reports(self._spec, reports)
        if self._spec.sync.mode == "lockstep":
            return arrays
        earlier_decisions, earlier_at, at = np.array([(m.earlier_decisions, m.earlier_at, m.at) for m in members]).T
        return replace(arrays, at=at, rates=decision_rate(earlier_decisions, earlier_at, arrays.decisions, at))

    def _grow(self, used: int) -> None:
        if len(self._rows) > len(self._arrays.decisions):
            old, self._arrays = self._arrays, ReportArrays.empty(self._spec, (len(self._rows) * 5 // 4,))
            self._arrays[:used] = old[:used]
