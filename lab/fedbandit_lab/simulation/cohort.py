"""The simulated agents that act together, and the views that are on their way to them."""

from collections import deque
from itertools import pairwise

import numpy as np

from fedbandit_agent.learning.reporter import Reporter, blank_report
from fedbandit_agent.pulling.player import Player
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.reports.report_arrays import ReportArrays

from .meter import Meter, sync_rounds
from .wire import Exchange

_Answer = tuple[int, list[View], ReportArrays, Array | None]


class Cohort:
    """The agents that have one `gap`. They act in the same rounds and, live, sync in the same rounds."""

    def __init__(self, positions: list[int], player: Player, min_batch: int, meters: list[Meter]) -> None:
        self.gap, self.positions, self.player, self.learner = player.gap, np.array(positions), player, player.learner
        self.reporter, self.meters = Reporter(player.learner, min_batch), meters
        """There is a meter for each of the first trials."""
        self._schedule = sync_rounds(player.spec, self.gap, player.spec.horizon or 0)
        self.due = next(self._schedule)
        """The round of the next sync by the schedule."""
        self.seq = 0
        self.syncs = np.zeros(len(self.learner.rows.trials))
        """Each agent's syncs so far, by trial."""
        self.surprise_syncs = np.zeros(self.syncs.shape)
        """Those that came on top of the schedule, for all these agents together."""
        self.sent = blank_report(self.learner)
        """Their last reports."""
        self.has_news = True
        self.inbox: deque[_Answer] = deque()
        """The round after which each answer arrives, the view of each wave, the reports that it answers, and a mask of
        the rows that it is for, or None for all."""
        self._answered: tuple[View, ReportArrays] | None = None
        self._metered: Exchange | None = None

    def note_sync(self, running: Array) -> None:
        self.due, self.seq, self.has_news = next(self._schedule, -1), self.seq + 1, False
        self.syncs += running

    def waves(self, count: int) -> list[slice]:
        edges = [len(self.positions) * i // count for i in range(count + 1)]
        return [slice(*pair) for pair in pairwise(edges)]

    def read_inbox(self, t: int) -> None:
        """Give the learner the newest view that has arrived before round t."""
        arrived: list[_Answer] = []
        while self.inbox and self.inbox[0][0] < t:
            answer = self.inbox.popleft()
            arrived = [answer] if answer[3] is None else [*arrived, answer]
        for _, views, reports, rows in arrived:
            view = self._for_rows(views)
            if rows is not None and self._answered:
                view = View.joined([self._answered[0], view], lambda pair: np.where(rows[..., None], pair[1], pair[0]))  # noqa: B023
            self._answered = view, reports
        if arrived and self._answered:
            self.learner.take_view(self._answered[0], self._answered[1].tally, self._answered[1].shared)

    def meter(self, views: list[View], running: Array) -> None:
        if any(meter.needs(self.seq) for meter in self.meters):
            now = Exchange(self.seq, self.sent, self._for_rows(views))
            for row, meter in enumerate(self.meters):
                if running[row]:
                    meter.measure(row, now, self._metered)
            self._metered = now

    def _for_rows(self, views: list[View]) -> View:
        """The waves' views of (trials, arms) as one that broadcasts over the rows."""
        sizes = [wave.stop - wave.start for wave in self.waves(len(views))]

        def joined(arrays: list[Array]) -> Array:
            whole = arrays[0][:, None] if len(arrays) == 1 else np.repeat(np.stack(arrays, axis=1), sizes, axis=1)
            return np.asarray(whole, order=self.learner.rows.order)

        return View.joined(views, joined)
