"""The simulator: the agents' own learner and the server's own aggregation, over trials x agents at once."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from fedbandit_agent.learning.chooser import Chooser
from fedbandit_agent.learning.disclosure import blank_report, disclose, sends_variances
from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.rows import Rows
from fedbandit_agent.policies import Policy
from fedbandit_agent.running.pulling.player import Player
from fedbandit_agent.sources import Source
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.parsing import natural_key
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS, PLAIN_FIELDS, View
from fedbandit_protocol.statistics.aggregation.aggregate import aggregate
from fedbandit_protocol.statistics.report_arrays import ReportArrays, decision_rate
from fedbandit_protocol.statistics.tally import Tally

from ..results.result import Result
from ..results.scoring import Score, verdict_of
from ..results.truth import regret_per_pull, true_best
from .meter import SAMPLES, Meter, for_all_trials
from .wire import Exchange

_WAVES = 20
"""Live agents that fall due in one round reach the server one by one, or in this many groups if they are more."""
_UNREAD = 32
"""An idle agent reads its views only when it next acts, or when so many have piled up."""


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

        fields = {name: joined([view[name] for view in views]) for name in views[0].fields}
        extras = {name: joined([view.extras[name] for view in views]) for name in views[0].extras}
        return View(views[-1].agents, fields, extras, views[-1].revision)


class Simulation:
    """Trials of one experiment. A view takes `delay` rounds to reach its agent.

    `observes`, shaped (trials, agents, arms), replaces the spec's lists for studies that deal arms anew in each trial.
    `samples` is how many syncs are encoded in each of the first trials; with none, bytes are not estimated.
    """

    def __init__(
        self,
        spec: Spec,
        policy: Policy,
        source: Source,
        trials: Sequence[int],
        *,
        delay: int = 0,
        one_pass: bool = False,
        min_batch: int = 1,
        observes: Array | None = None,
        samples: Sequence[int] = SAMPLES,
    ) -> None:
        assert spec.agents and spec.horizon
        self.spec, self.policy, self.delay, self.horizon = spec, policy, delay, spec.horizon
        self.live = spec.sync.mode == "live"
        self._min_batch = min_batch
        shape = len(trials), len(spec.agents), len(spec.arms)
        self.means, self.observes = np.empty(shape), np.empty(shape, dtype=bool)
        self.cohorts = []
        for gap in sorted({agent.gap for agent in spec.agents}):
            positions = [i for i, agent in enumerate(spec.agents) if agent.gap == gap]
            rows = Rows.of(spec, trials, positions)
            rows = rows if observes is None else replace(rows, observes=observes[:, positions])
            rewards = source.open(spec, rows)
            self.means[:, positions], self.observes[:, positions] = rewards.means, rows.observes
            meters = [Meter(spec, policy, positions, *pair) for pair in zip(trials, samples, strict=False)]
            learner = Learner(spec, policy, rows)
            self.cohorts.append(Cohort(positions, Player(learner, Chooser(learner), rewards, gap, one_pass), meters))
        names = [agent.name for agent in spec.agents]
        self.slots = np.argsort(sorted(range(len(names)), key=lambda i: natural_key(names[i])))
        """Each agent's row in `reports`, which is in name order as on the server."""
        self.reports = ReportArrays.empty(spec, shape[:2])
        self.t = 0
        supplies = [cohort.player.supply for cohort in self.cohorts if cohort.player.supply is not None]
        self._supply = sum(supply.sum((1, 2)) for supply in supplies) if supplies else None
        # Where rewards run out, agents ask for the counts too, to know when to stop.
        self._fields = tuple(dict.fromkeys([*policy.view_fields, *(["counts"] if supplies else [])]))
        self._running = np.ones(shape[0], dtype=bool)
        self._verdicts: dict[int, dict[str, Any]] = {}

    @property
    def syncs(self) -> Array:
        """All agents' syncs so far, by trial."""
        total: Array = np.sum([cohort.syncs * len(cohort.positions) for cohort in self.cohorts], axis=0)
        return total

    def run(self, *, trace: bool = False, watch: "Callable[[Simulation, bool], None] | None" = None) -> Result:
        """Play to the horizon. `watch` is called after every round, and told whether anyone synced in it."""
        score = Score(self.horizon, regret_per_pull(self.spec, self.means, self.observes), trace)
        syncs = []
        for t in range(self.horizon + 1):
            self.t = t
            self._play(t, score)
            synced = self._sync(t)
            if watch:
                watch(self, synced)
            ended = len(self._verdicts) == len(self._running)
            if t == score.due or ended:
                score.mark(t, self._pulls())
                syncs.append([cohort.syncs.copy() for cohort in self.cohorts])
            if ended:
                break
        return Result(
            spec=self.spec,
            rounds=score.rounds,
            regrets=score.regrets,
            agent_regrets=score.agent_regrets,
            decisions=self.reports.decisions.sum(-1),
            observations=np.sum([cohort.learner.tally.counts.sum((1, 2)) for cohort in self.cohorts], axis=0),
            syncs=self.syncs,
            bytes=self._bytes(np.stack(syncs, axis=-1)),
            measured=False,
            verdicts=[verdict for _, verdict in sorted(self._verdicts.items())],
            true_best=true_best(self.spec, self.means, self.observes),
            trace=score.trace,
        )

    def view(self, fields: Sequence[str] = tuple(FIELDS)) -> View:
        """What the server would answer now; its arrays are (trials, arms)."""
        if not sends_variances(self.spec, self.policy) and not set(fields) <= set(PLAIN_FIELDS):
            # The server fills these in as reports come, but the plain fields never read them.
            counts, means, variances = self.reports.tally
            variances[...] = Tally.filled(counts, means, np.nan, self.spec.reward).variances
        return aggregate(self.spec, self.reports, fields, self.t if self.live else 0)

    def _play(self, t: int, score: Score) -> None:
        for cohort in self.cohorts:
            acts = t > 0 and t % cohort.gap == 0
            if acts or self.spec.sync.extras or len(cohort.inbox) > self.delay + _UNREAD:
                cohort.read_inbox(t)
            if t == 0 and not self.live:
                for pulls in cohort.player.opening():
                    score.note(t, cohort.positions, *pulls)
            elif acts:
                score.note(t, cohort.positions, *cohort.player.play(t))
                cohort.has_news = True

    def _sync(self, t: int) -> bool:
        due = [c for c in self.cohorts if t == self.horizon or t == c.due * (c.gap if self.live else 1)]
        if not due:
            return False
        changed = [cohort for cohort in due if cohort.has_news or self.spec.sync.extras]
        for cohort in changed:
            cohort.sent = disclose(cohort.learner, cohort.sent, self._min_batch)
        if self.live and t > 0:
            answers = [self._one_by_one(cohort) for cohort in due]
        else:
            for cohort in changed:
                self._store(cohort, slice(None))
            answers = [[self.view(self._fields)]] * len(due)
        for cohort, views in zip(due, answers, strict=True):
            cohort.inbox.append((t + self.delay, views, cohort.sent.tally))
            cohort.meter(views, self._running)
            cohort.due, cohort.seq, cohort.has_news = next_sync(self.spec.sync, cohort.due), cohort.seq + 1, False
            cohort.syncs += self._running
        if t == self.horizon:
            self._end(self._running)
        elif self._supply is not None:
            self._end(self._running & (self.reports.tally.counts.sum((1, 2)) >= self._supply))
        return True

    def _end(self, trials: Array) -> None:
        if trials.any():
            view = self.view()
            self._verdicts |= {i: verdict_of(self.spec, view, self.reports, i) for i in np.flatnonzero(trials).tolist()}
            self._running = self._running & ~trials

    def _one_by_one(self, cohort: Cohort) -> list[View]:
        """Live, an agent's view holds its own report and those that came before it, but not the ones just after."""
        views = []
        for wave in cohort.waves(min(_WAVES, len(cohort.positions))):
            self._store(cohort, wave)
            views.append(self.view(self._fields))
        return views

    def _store(self, cohort: Cohort, members: slice) -> None:
        """Do what the server does with these agents' reports."""
        slots: Any = self.slots[cohort.positions[members]]
        reports = cohort.sent[:, members]
        if (np.diff(slots) == 1).all():  # A slice is stored several times as fast.
            slots = slice(slots[0], slots[-1] + 1)
        if self.live:
            now, before = np.full(reports.decisions.shape, float(self.t)), self.reports
            rates = decision_rate(before.decisions[:, slots], before.at[:, slots], reports.decisions, now)
            reports = replace(reports, at=now, rates=rates)
        self.reports[:, slots] = reports

    def _pulls(self) -> Array:
        pulls = np.empty(self.means.shape)
        for cohort in self.cohorts:
            pulls[:, cohort.positions] = cohort.player.pulls
        return pulls

    def _bytes(self, syncs: Array) -> Array | None:
        """From each agent's syncs so far, shaped (cohorts, trials, checkpoints)."""
        metered = [
            [meter.bytes_after(made) for meter, made in zip(cohort.meters, counts, strict=False)]
            for cohort, counts in zip(self.cohorts, syncs, strict=True)
        ]
        return for_all_trials(np.sum(metered, axis=0), len(self.means)) if metered[0] else None
