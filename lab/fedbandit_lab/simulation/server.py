"""What the server does with reports, for many trials at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedbandit_protocol.aggregation.aggregate import aggregate, needs_only_plain_sums
from fedbandit_protocol.arrays import NO_ARM, Array
from fedbandit_protocol.experiment.parsing import natural_key
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import CONTENDING, FIELDS, LEADING, SUSPECTED, View
from fedbandit_protocol.reports.report_arrays import ReportArrays, decision_rate
from fedbandit_protocol.statistics.tally import Tally
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.notes import ReviewNotes
from fedbandit_protocol.verdict.review import contenders, review, suspected
from fedbandit_protocol.verdict.standing import Standing, naming_leader


class SimulatedServer:
    """`permitted` marks the arms that each agent observes and is allowed, (trials, agents, arms)."""

    def __init__(self, spec: Spec, permitted: Array, gets_variances: bool) -> None:
        self.spec, self._gets_variances = spec, gets_variances
        names = [agent.name for agent in spec.agents or []]
        in_name_order = sorted(range(len(names)), key=lambda i: natural_key(names[i]))
        self._slots, self._permitted = np.argsort(in_name_order), permitted[:, in_name_order]
        self.reports = ReportArrays.empty(spec, permitted.shape[:2])
        """The agents are in the order of their names, as on a real server."""
        self._now, self._leader = 0.0, np.full(len(permitted), NO_ARM)
        self.playing = np.tile(spec.in_play, (len(permitted), 1))
        """Each trial's arms that are neither retired nor paused."""
        self._suspected, self._contenders = np.zeros((2, *self.playing.shape), bool)
        self._view: View | None = None
        self._sites, self._notes = [names[i] for i in in_name_order], ReviewNotes()

    def store(self, positions: Array, reports: ReportArrays, t: int) -> None:
        slots: Any = self._slots[positions]
        if (np.diff(slots) == 1).all():  # A slice is stored several times as fast.
            slots = slice(slots[0], slots[-1] + 1)
        if self.spec.sync.mode == "live":
            self._now, before = float(t), self.reports
            now = np.full(reports.decisions.shape, self._now)
            rates = decision_rate(before.decisions[:, slots], before.at[:, slots], reports.decisions, now)
            reports = replace(reports, at=now, rates=rates)
        elif self.spec.half_life_seconds:
            self._now, reports = float(t), replace(reports, at=np.full(reports.decisions.shape, float(t)))
        self.reports[:, slots], self._view = reports, None

    def store_rows(self, positions: Array, rows: Array, reports: ReportArrays, t: int) -> None:
        """Live: the reports of those of the agents' rows that the mask marks."""
        trials, agents = np.nonzero(rows)
        places, self._now = (trials, self._slots[positions][agents]), float(t)
        now = np.full(len(trials), self._now)
        rates = decision_rate(self.reports.decisions[places], self.reports.at[places], reports.decisions, now)
        self.reports[places], self._view = replace(reports, at=now, rates=rates), None

    def view(self, fields: Sequence[str] = tuple(FIELDS)) -> View:
        """Its arrays are (trials, arms). The leader that it names is the one of the last `review`."""
        if needs_only_plain_sums(self.spec, fields):
            return self._with_restarts(aggregate(self.spec, self.reports, fields))
        if self._view is None:
            if not self._gets_variances:  # A real server fills these in as reports come.
                counts, means, variances = self.reports.tally
                variances[...] = Tally.filled(counts, means, np.nan, self.spec).variances
            self._view = aggregate(self.spec, self.reports, FIELDS, self._now)
        view = naming_leader(self._view, self._leader) if LEADING in fields else self._view
        view = view.marking(SUSPECTED, self._suspected).marking(CONTENDING, self._contenders)
        return self._with_restarts(replace(view, fields={name: view[name] for name in fields}))

    def _with_restarts(self, view: View) -> View:
        restarts = np.broadcast_to(self._notes.changes.restarts.number, self._leader.shape)
        return replace(view, restarts=restarts[:, None])

    def comparer(self) -> Comparer:
        restarts, marks = self._notes.changes.restarts, self._notes.guardrails
        return Comparer(self.spec, self.view(), self.reports, self._permitted, restarts, marks)

    def review(self) -> Standing:
        found = review(comparer := self.comparer(), self._notes, self._sites, self.playing)
        if self.spec.retries_arms:
            self._retry(comparer, found.pauses)
        for paused in found.pauses.values():
            self.playing = self.playing & ~paused
        self._leader, self._suspected = found.standing.leader, suspected(comparer, self.playing)
        self._contenders = contenders(comparer, found.standing)
        return found.standing

    def _retry(self, comparer: Comparer, pauses: dict[str, Array]) -> None:
        """An arm's return revises the spec, so a batch then has a single trial."""
        spec, trips, [playing] = self.spec, self._notes.trips, self.playing
        paused = [arm for arm, plays in zip(spec.arms, playing, strict=True) if not plays]
        trips.forget(trips.mended(spec, comparer.guardrails.tallies, paused))
        trips.note(spec, {name: marked[0] for name, marked in pauses.items()}, self._now)
        if due := [arm for arm, time in trips.retry_times(spec, paused).items() if time <= self._now]:
            resumed = spec.resumed | {arm: spec.resumed.get(arm, 0) + 1 for arm in due}
            self.spec, self.playing = (
                spec.model_copy(update={"resumed": resumed}),
                self.playing | np.isin(spec.arms, due),
            )
