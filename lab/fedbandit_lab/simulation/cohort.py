"""The simulated agents that act together, and the views that are on their way to them."""

from collections import deque
from itertools import pairwise

import numpy as np

from fedbandit_agent.learning.disclosure import blank_report
from fedbandit_agent.running.pulling.player import Player
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from .meter import Meter
from .wire import Exchange


class Cohort:
    """The agents that have one `gap`. They act in the same rounds and, live, sync in the same rounds."""

    def __init__(self, positions: list[int], player: Player, meters: list[Meter]) -> None:
        self.gap, self.positions, self.player, self.learner = player.gap, np.array(positions), player, player.learner
        self.meters = meters
        """One for each of the first trials."""
        self.due = 0
        """The time of the next sync: a round in lockstep, a number of decisions live."""
        self.seq = 0
        self.syncs = np.zeros(len(self.learner.rows.trials))
        """Each agent's syncs so far, by trial."""
        self.sent = blank_report(self.learner)
        """Their last reports."""
        self.has_news = True
        self.inbox: deque[tuple[int, list[View], Tally]] = deque()
        """The round after which each answer arrives, the view of each wave, and the tally that was reported."""
        self._metered: Exchange | None = None

    def waves(self, count: int) -> list[slice]:
        edges = [len(self.positions) * i // count for i in range(count + 1)]
        return [slice(*pair) for pair in pairwise(edges)]

    def read_inbox(self, t: int) -> None:
        """Give the learner the newest view that has arrived before round t."""
        newest = None
        while self.inbox and self.inbox[0][0] < t:
            newest = self.inbox.popleft()
        if newest:
            self.learner.receive(self._for_rows(newest[1]), newest[2])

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
