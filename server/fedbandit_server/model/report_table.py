"""The agents' newest reports as arrays, and the views of them."""

from bisect import insort
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from fedbandit_protocol.aggregation.aggregate import aggregate, needs_only_plain_sums
from fedbandit_protocol.arrays import NO_ARM, Array
from fedbandit_protocol.experiment.limits import MAX_CELLS
from fedbandit_protocol.experiment.parsing import natural_key
from fedbandit_protocol.experiment.schedule import round_of_meeting
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import CONTENDING, FIELDS, LEADING, SUSPECTED, View
from fedbandit_protocol.reports.report_arrays import ReportArrays, decision_rate
from fedbandit_protocol.reports.sites import by_site
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.failures import FailureDetector
from fedbandit_protocol.verdict.notes import ReviewNotes
from fedbandit_protocol.verdict.recent import RecentEstimates, recent_estimates
from fedbandit_protocol.verdict.review import can_act, contenders, review, suspected
from fedbandit_protocol.verdict.standing import Standing, naming_leader, standing
from fedbandit_protocol.verdict.trouble import Trouble

from .member import Member
from .packing import Packing
from .running_totals import Rows, RunningTotals, lifetime
from .timers import Timer

_QUEUE_CELLS = 20_000
_SORTED_CELLS = 50_000
"""Up to this many agents times arms, a live experiment's reports are added up in the order of their names, so that
every replica gets the same bits. That takes a copy of them all. In lockstep they always are."""
_LEADER_GROWTH = 1.05
"""Finding the leader goes over all reports. Live views name the same one until the rewards have grown so much, or
until its `lifetime` has passed. Those of a large experiment name the one of its last review."""


class ReportTable:
    """A row per agent that counts in views. Reports queue up, as NumPy takes many for the price of one."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._rows: dict[str, int] = {}
        self._sites: list[str] = []
        """Each row's site, once that is in the arrays."""
        self._has_sites = False
        """Whether any agent has named a site. Until then each is its own, and nothing need be merged."""
        self._site_order: list[str] | None = None
        self._gone: set[str] = set()
        self._queue: dict[str, tuple[Member, Report]] = {}
        self._arrays = ReportArrays.empty(spec, (0,))
        self.packing = Packing(spec)
        self._order: list[str] = []
        self._running: dict[bool, RunningTotals] = {}
        self._view: View | None = None
        self._judged: tuple[Comparer, Standing | None] | None = None
        self._leader, self._leader_rewards, self._leader_lifetime = np.array(NO_ARM), 0.0, Timer()
        self._suspected, self._suspected_lifetime = np.zeros(0, bool), Timer()
        self._notes = ReviewNotes()
        self._failures = FailureDetector()
        self.notes_unsaved = False

    @property
    def size(self) -> int:
        return len(self._rows)

    @property
    def is_large(self) -> bool:
        return self.size * self._spec.cells_per_agent > _SORTED_CELLS

    def put(self, member: Member, report: Report) -> None:
        self._rows.setdefault(member.name, len(self._rows))
        self._queue[member.name] = member, report
        if len(self._queue) * self._spec.cells_per_agent > _QUEUE_CELLS:
            self._flush()

    def put_packed(self, reports: list[tuple[Member, bytes]]) -> None:
        """Take reports as another replica's `packed` gave them, under this `packing`."""
        self._flush()
        if reports:
            members, packed = zip(*reports, strict=True)
            for member in members:
                self._rows.setdefault(member.name, len(self._rows))
            self._store(members, self.packing.unpack(packed))

    def packed(self, names: Collection[str]) -> dict[str, bytes]:
        """Of those agents that count in views."""
        present = [name for name in names if name in self._rows]
        return dict(zip(present, self.packing.pack(self.of_agents(present)), strict=True))

    def revise(self, spec: Spec, removed: Collection[str]) -> None:
        """Make room for new arms, and leave out the removed agents."""
        self._flush()
        if any(name in self._rows for name in removed):
            kept = {name: row for name, row in self._rows.items() if name not in removed}
            self._arrays, self._order = self._arrays[np.array(list(kept.values()), dtype=int)], []
            self._sites, self._site_order = [self._sites[row] for row in kept.values()], None
            self._rows = {name: row for row, name in enumerate(kept)}
        if len(spec.arms) > len(self._spec.arms):
            self._arrays = self._arrays[: self.size].widened(len(spec.arms))
        self._spec, self.packing = spec, Packing(spec)
        self._running, self._view, self._judged, self._leader_lifetime = {}, None, None, Timer()
        self._suspected_lifetime = Timer()

    def names(self) -> list[str]:
        """The agents, in natural order."""
        if len(self._rows) > 1.05 * len(self._order):
            self._order = sorted(self._rows, key=natural_key)
        for name in islice(reversed(self._rows), len(self._rows) - len(self._order)):
            insort(self._order, name, key=natural_key)
        return self._order

    def site_names(self) -> list[str]:
        """In natural order."""
        self._flush()
        if self._has_sites and self._site_order is None:
            self._site_order = sorted(set(self._sites), key=natural_key)
        return self._site_order or self.names()

    def of_agents(self, names: Sequence[str]) -> ReportArrays:
        self._flush()
        return self._arrays[np.array([self._rows[name] for name in names], dtype=int)]

    def decisions(self) -> float:
        self._flush()
        return float(self._arrays.decisions[: self.size].sum())

    # As of the last report

    def compared_names(self) -> list[str]:
        """The sites of the comparer's rows. Before the first report, a blank one stands in."""
        self._flush()
        return (self.site_names() if self._has_sites or self._is_sorted() else list(self._rows)) or [""]

    def by_agent(self) -> tuple[list[str], ReportArrays]:
        """All agents' names and reports."""
        self._flush()
        if self._is_sorted():
            return self.names(), self.of_agents(self.names())
        return list(self._rows), self._arrays[: self.size]

    def note_gone(self, sites: set[str]) -> None:
        if sites != self._gone:
            self._gone, self._judged = sites, None

    def _is_sorted(self) -> bool:
        return self._spec.sync.mode == "lockstep" or not self.is_large

    def comparer(self) -> Comparer:
        self._flush()
        if self._judged is None:
            spec, permitted = self._spec, self._spec.in_play[None]
            if not self.size:
                reports = ReportArrays.empty(spec, (1,))
                self._view = replace(View.empty(len(spec.arms), FIELDS, spec.sync.extras), revision=spec.revision)
            else:
                reports, permitted = self._by_site()
                self._view = self._view or aggregate(spec, reports, FIELDS, float(reports.at.max()))
            present = np.array([[site not in self._gone] for site in self.compared_names()]) if self._gone else True
            restarts = self._notes.changes.restarts
            view = replace(self._view, restarts=int(restarts.number))
            self._judged = Comparer(spec, view, reports, permitted, restarts, self._notes.guardrails, present), None
        return self._judged[0]

    def _by_site(self) -> tuple[ReportArrays, Array]:
        """Each site's report, and the arms that any of its agents both observes and is allowed."""
        spec, (names, reports), permitted = self._spec, self.by_agent(), self._spec.in_play[None]
        if spec.agents and any(a.observes is not None or a.allowed is not None for a in spec.agents):
            permitted = np.logical_and(*spec.masks([spec.agents[spec.agent_index[name]] for name in names]))
        if not self._has_sites:
            return reports, permitted
        numbers = {site: number for number, site in enumerate(self.site_names())}
        sites = np.array([numbers[self._sites[self._rows[name]]] for name in names])
        anywhere = np.zeros((len(numbers), len(spec.arms)), bool)
        np.logical_or.at(anywhere, sites, permitted)
        return by_site(spec, reports, sites), anywhere

    def standing(self) -> Standing:
        comparer = self.comparer()
        assert self._judged
        found = self._judged[1] or standing(comparer)
        self._judged = comparer, found
        return found

    def exact_view(self) -> View:
        """The view with all fields."""
        return self.comparer().view

    @property
    def notes(self) -> ReviewNotes:
        return self._notes

    @notes.setter
    def notes(self, notes: ReviewNotes) -> None:
        self._notes, self._judged = notes, None

    def review(self) -> dict[str, Array]:
        """Look for an overturned winner. It gives, by metric, a mask of the arms to pause."""
        if not can_act(self._spec):
            return {}
        comparer = self.comparer()
        found = review(comparer, self._notes, self.compared_names(), self._spec.in_play)
        self._judged, self.notes_unsaved = (comparer, found.standing), self.notes_unsaved or found.noted
        if self._notes.changes.restarts != comparer.restarts:
            self._judged, self._leader_lifetime = None, Timer()
        self._suspected = suspected(comparer, self._spec.in_play)
        self._note_for_replicas(comparer, found.standing)
        return found.pauses

    def look_for_failures(self) -> None:
        failing = self._failures.look(self.comparer(), self.compared_names(), self._notes.failing)
        if failing != self._notes.failing:
            self._notes.failing, self.notes_unsaved = failing, True

    def trouble(self) -> Trouble:
        return Trouble(self.comparer(), self._notes.trips, self._notes.failing)

    def _note_for_replicas(self, comparer: Comparer, found: Standing) -> None:
        spec, notes = self._spec, self._notes
        arms = np.flatnonzero(contenders(comparer, found)).tolist() if spec.floor_ends else []
        marks = notes.recent.with_view(comparer.view, float(comparer.reports.at.max())) if spec.half_life else None
        if marks or arms != notes.contenders:
            notes.contenders, notes.recent, self.notes_unsaved = arms, marks or notes.recent, True

    def recent(self) -> RecentEstimates | None:
        return recent_estimates(self.comparer(), self.standing().leader, self._notes.recent)

    def _marking_contenders(self, view: View) -> View:
        """As of the last review, which may have been another replica's."""
        return view.marking(CONTENDING, np.isin(np.arange(len(self._spec.arms)), self._notes.contenders))

    def meeting_view(self) -> View:
        """The exact view, which also names the leader if agents need that."""
        self.review()
        view = self._marking_contenders(self.exact_view())
        return naming_leader(view, self.standing().leader) if Evidence.view_fields(self._spec) else view

    # Live

    def running_view(self, fields: Collection[str], now: float) -> View:
        """A view with at least these fields, at a cost that does not grow with the number of agents."""
        self._flush()
        if not self.size:
            return self.exact_view()
        plain = needs_only_plain_sums(self._spec, fields)
        if plain not in self._running or self._running[plain].are_stale(now):
            sites = self._sites if self._has_sites else None
            self._running[plain] = RunningTotals(self._spec, self._arrays[: self.size], sites, plain, now)
        view = self._running[plain].view()
        if LEADING in fields:
            view = naming_leader(view, self._recent_leader(float(view["counts"].sum()), now))
        if CONTENDING in fields:
            view = self._marking_contenders(view)
        if SUSPECTED in fields:
            view = view.marking(SUSPECTED, self._recently_suspected(now))
        return replace(view, restarts=restarts) if (restarts := int(self._notes.changes.restarts.number)) else view

    def own_site(self, site: str) -> dict[str, Any] | None:
        """The lists of `OWN_SITE`, to go with a `running_view` that has just been made."""
        for totals in self._running.values():
            return totals.sites.for_view(site) if totals.sites else None
        return None

    def name_leader(self, leader: int, lasting: Timer) -> None:
        self._leader, self._leader_lifetime = np.array(leader), lasting

    def _recent_leader(self, rewards: float, now: float) -> Array:
        outgrown = rewards > _LEADER_GROWTH * self._leader_rewards and not self.is_large
        if outgrown or self._leader_lifetime.has_run_out(now):
            self._leader, self._leader_rewards = self.standing().leader, rewards
            self._leader_lifetime.start(now, lifetime(self.size * len(self._spec.arms)))
        return self._leader

    def _recently_suspected(self, now: float) -> Array:
        """As of the last review; but that may have been another replica's."""
        if self._suspected_lifetime.has_run_out(now):
            self._suspected = suspected(self.comparer(), self._spec.in_play)
            self._suspected_lifetime.start(now, lifetime(self.size * len(self._spec.arms)))
        return self._suspected

    def _flush(self) -> None:
        if self._queue:
            queue, self._queue = self._queue, {}
            members, reports = zip(*queue.values(), strict=True)
            self._store(members, self._as_arrays(members, reports))

    def _store(self, members: Sequence[Member], new: ReportArrays) -> None:
        rows, sites = np.array([self._rows[each.name] for each in members]), [each.site for each in members]
        self._view, self._judged, replaced = None, None, rows[rows < len(self._sites)]
        if not self._has_sites and self._spec.sync.mode == "live" and any(each.site != each.name for each in members):
            self._has_sites, self._running = True, {}
        old = None
        if len(replaced) and self._running:
            old = Rows(self._arrays[replaced], [self._sites[row] for row in replaced.tolist()])
        self._running = {plain: each for plain, each in self._running.items() if each.follow(old, Rows(new, sites))}
        if self.size > len(self._arrays.decisions):
            self._grow()
        self._arrays[rows] = new
        self._sites += [""] * (self.size - len(self._sites))
        for row, site in zip(rows.tolist(), sites, strict=True):
            if self._sites[row] != site:
                self._sites[row], self._site_order = site, None

    def _as_arrays(self, members: Sequence[Member], reports: Sequence[Report]) -> ReportArrays:
        arrays = ReportArrays.from_reports(self._spec, reports)
        if (spec := self._spec).sync.mode == "lockstep":
            if not spec.half_life_seconds:
                return arrays
            return replace(
                arrays, at=np.array([round_of_meeting(spec.sync, spec.horizon, r.seq) for r in reports], float)
            )
        earlier_decisions, earlier_at, at = np.array([(m.earlier_decisions, m.earlier_at, m.at) for m in members]).T
        return replace(arrays, at=at, rates=decision_rate(earlier_decisions, earlier_at, arrays.decisions, at))

    def _grow(self) -> None:
        """Zeros take no memory until they are written to. So room is cheap, and it is made long before a copy hurts."""
        old, used = self._arrays, len(self._sites)
        room = min(max(2 * self.size, 8 * used), max(self.size, MAX_CELLS // self._spec.cells_per_agent))
        self._arrays = old.map(lambda values: np.zeros((room, *values.shape[1:]), values.dtype))
        self._arrays[:used] = old[:used]
