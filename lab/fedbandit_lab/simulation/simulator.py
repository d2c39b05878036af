"""The simulator: the agents' own learner and the server's own aggregation, over trials x agents at once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_agent.forgetting.surprises import Surprises
from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.reporter import sends_variances
from fedbandit_agent.policies import Policy
from fedbandit_agent.privacy.noise import seeded_noise
from fedbandit_agent.pulling.player import Player
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import Source
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec, without_paused
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.verdict.review import can_act

from ..results.result import FIRST_WINNER, Result
from ..results.scoring import Score
from ..results.truth import Truth
from .cohort import Cohort
from .meter import SAMPLES, Meter, for_all_trials
from .server import SimulatedServer

_WAVES = 20
"""Live agents that fall due in one round reach the server one by one, or in this many groups if they are more."""
_UNREAD = 32
"""An idle agent reads its views only when it next acts, or when so many have piled up."""
_LOOK_GROWTH = 1.2
"""The papers' policies may sync in every round. Their verdict is looked at only when the round has grown so much."""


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
        self._trials, self.live = trials, spec.sync.mode == "live"
        self._heeds_surprises = Surprises.needed(spec) and min_batch == 1
        shape = len(trials), len(spec.agents), len(spec.arms)
        observed, permitted = np.empty((2, *shape), dtype=bool)
        self.cohorts = []
        for gap in sorted({agent.gap for agent in spec.agents}):
            positions = [i for i, agent in enumerate(spec.agents) if agent.gap == gap]
            rows = Rows.of(spec, trials, positions)
            rows = rows if observes is None else replace(rows, observes=observes[:, positions])
            rewards = source.open(spec, rows)
            observed[:, positions], permitted[:, positions] = rows.observes, rows.observes & rows.allowed
            meters = [Meter(spec, policy, positions, *pair) for pair in zip(trials, samples, strict=False)]
            learner = Learner(spec, policy, rows, seeded_noise(spec, rows))
            self.cohorts.append(
                Cohort(positions, Player(learner, Chooser(learner), rewards, gap, one_pass), min_batch, meters)
            )
        self.truth = Truth(spec, [(c.positions.tolist(), c.player.rewards) for c in self.cohorts], observed)
        self.server = SimulatedServer(spec, permitted, sends_variances(spec, policy))
        self.t = self._next_look = 0
        self.first_winners = np.array([(np.inf, False)] * shape[0], FIRST_WINNER)
        supplies = [cohort.player.supply for cohort in self.cohorts if cohort.player.supply is not None]
        self._supply = sum(supply.sum((1, 2)) for supply in supplies) if supplies else None
        # Where rewards run out, agents ask for the counts too, to know when to stop.
        self._fields = tuple(dict.fromkeys([*learner.view_fields, *(["counts"] if supplies else [])]))
        self._running = np.ones(shape[0], dtype=bool)
        self._verdicts: dict[int, dict[str, Any]] = {}

    @property
    def syncs(self) -> Array:
        """All agents' syncs so far, by trial."""
        total: Array = np.sum([c.syncs * len(c.positions) + c.surprise_syncs for c in self.cohorts], axis=0)
        return total

    def run(self, *, trace: bool = False, watch: "Callable[[Simulation, bool], None] | None" = None) -> Result:
        """Play to the horizon. `watch` is called after every round, and told whether anyone synced in it."""
        score = Score(self.horizon, self.truth, trace)
        syncs: list[list[Array]] = []
        t = -1
        while t < self.horizon:
            self.t = t = self._play(t + 1, t + 1 if watch else score.due, score)
            synced = self._sync(t, score)
            if watch:
                watch(self, synced)
            ended = len(self._verdicts) == len(self._running)
            if t == score.due or ended:
                score.mark(t, self._pulls(), ended)
                syncs += [[cohort.syncs.copy() for cohort in self.cohorts]] * (len(score.rounds) - len(syncs))
            if ended:
                break
        return Result(
            spec=self.spec,
            rounds=score.rounds,
            regrets=score.regrets,
            agent_regrets=score.agent_regrets,
            decisions=self.server.reports.decisions.sum(-1),
            observations=np.sum([cohort.learner.tally.counts.sum((1, 2)) for cohort in self.cohorts], axis=0),
            syncs=self.syncs,
            bytes=self._bytes(np.stack(syncs, axis=-1)),
            measured=False,
            verdicts=[verdict for _, verdict in sorted(self._verdicts.items())],
            true_best=self.truth.best(self.t),
            first_winners=self.first_winners,
            trace=score.trace,
        )

    def run_until(self, enough: Callable[[], bool]) -> Score:
        """Play until that holds after a sync, or to the horizon, and give just the regrets."""
        score, t = Score(self.horizon, self.truth, trace=False), -1
        while t < self.horizon:
            self.t = t = self._play(t + 1, score.due, score)
            ended = self._sync(t, score) and enough()
            if t == score.due or ended:
                score.mark(t, self._pulls(), ended)
            if ended:
                break
        return score

    def _play(self, t: int, last: int, score: Score) -> int:
        """Play from round t, and give the round reached: at most `last`, the next sync, or a view's arrival."""
        for cohort in self.cohorts:
            if (t > 0 and t % cohort.gap == 0) or self.spec.sync.extras or len(cohort.inbox) > self.delay + _UNREAD:
                cohort.read_inbox(t)
            last = min(last, cohort.due, max(cohort.inbox[0][0], t) if cohort.inbox else last)
        for cohort in self.cohorts:
            if t == 0 and not self.live:
                for pulls in cohort.player.opening():
                    score.note_pulls(cohort.positions, pulls)
            round = -(-max(t, 1) // cohort.gap) * cohort.gap
            if self._heeds_surprises and len(self.cohorts) > 1:  # One cohort's surprise may reach another in any round.
                last = t
            while round <= last:
                score.note_pulls(cohort.positions, pulls := cohort.player.play(round, last))
                round, cohort.has_news = pulls.rounds[-1] + cohort.gap, True
                if self._heeds_surprises and cohort.player.renews_at(round):
                    last = min(last, round - 1)
        return last

    def _sync(self, t: int, score: Score) -> bool:
        due = [cohort for cohort in self.cohorts if t == cohort.due]
        if self._heeds_surprises:
            self._sync_the_surprised(t, [c for c in self.cohorts if c not in due and (t + 1) % c.gap == 0])
        if not due:
            return False
        changed = [cohort for cohort in due if cohort.has_news or self.spec.sync.extras or self.spec.half_life]
        for cohort in changed:
            cohort.sent = cohort.reporter.next_arrays(t)
        if self.live and t > 0:
            answers = [self._one_by_one(cohort) for cohort in due]
            self._review(t)
            self._follow_pauses()
        else:
            for cohort in changed:
                self.server.store(cohort.positions, cohort.sent, t)
            self._review(t)
            answers = [[self.server.view(self._fields)]] * len(due)
        for cohort, views in zip(due, answers, strict=True):
            cohort.inbox.append((t + self.delay, views, cohort.sent, None))
            cohort.meter(views, self._running)
            cohort.note_sync(self._running)
        if t == self.horizon:
            self._end(self._running, score)
        elif self._supply is not None:
            self._end(self._running & (self.server.reports.tally.counts.sum((1, 2)) >= self._supply), score)
        return True

    def _sync_the_surprised(self, t: int, cohorts: list[Cohort]) -> None:
        """An agent looks for a surprise as its probabilities go stale. With `watch`, the whole fleet then syncs.

        The steps are the same where none is surprised, so that no trial depends on the others in its batch.
        """
        for cohort in (cohort for cohort in cohorts if cohort.player.renews_at(t + 1)):
            cohort.learner.advance(t)
            self._sync_rows(t, cohort, surprised := cohort.reporter.surprised())
            for other in self.cohorts if self.spec.sync.watch else ():
                told = np.repeat(surprised.any(-1, keepdims=True), len(other.positions), axis=-1)
                self._sync_rows(t, other, told & ~surprised if other is cohort else told)

    def _sync_rows(self, t: int, cohort: Cohort, rows: Array) -> None:
        cohort.sent = cohort.reporter.next_arrays(t, rows)
        self.server.store_rows(cohort.positions, rows, cohort.sent[rows], t)
        cohort.inbox.append((t + self.delay, [self.server.view(self._fields)], cohort.sent, rows))
        cohort.surprise_syncs += rows.sum(-1)

    def _follow_pauses(self) -> None:
        """As agents follow a live server's revision. Their next view has them ask the policy again."""
        for learner in (cohort.learner for cohort in self.cohorts if self.spec.metrics):
            if learner.spec is not self.server.spec:
                learner.revise(self.server.spec, self.policy, learner.rows)
            playing, allowed = self.server.playing[:, None], learner.situation.allowed
            allowed[...] = without_paused(allowed, playing)

    def _review(self, t: int) -> None:
        first = self.first_winners
        waiting = np.isinf(first["decisions"]) & self._running
        if can_act(self.spec) or (waiting.any() and t >= self._next_look):
            self._next_look = min(int(_LOOK_GROWTH * t), self.horizon)
            found = self.server.review()
            if (named := waiting & found.won).any():
                first["decisions"][named] = self.server.reports.decisions.sum(-1)[named]
                first["right"][named] = self.truth.is_the_one_best(t, found.leader)[named]

    def _end(self, trials: Array, score: Score) -> None:
        if trials.any():
            comparer, pulls = self.server.comparer(), self._pulls()
            self._verdicts |= {
                i: score.verdict(comparer, i, pulls, self._trials[i] == 0) for i in np.flatnonzero(trials).tolist()
            }
            self._running = self._running & ~trials

    def _one_by_one(self, cohort: Cohort) -> list[View]:
        """Live, an agent's view holds its own report and those that came before it, but not the ones just after."""
        views = []
        for wave in cohort.waves(min(_WAVES, len(cohort.positions))):
            self.server.store(cohort.positions[wave], cohort.sent[:, wave], self.t)
            views.append(self.server.view(self._fields))
        return views

    def _pulls(self) -> Array:
        pulls = np.empty(self.server.reports.tally.counts.shape)
        for cohort in self.cohorts:
            pulls[:, cohort.positions] = cohort.player.pulls
        return pulls

    def _bytes(self, syncs: Array) -> Array | None:
        """From each agent's syncs so far, shaped (cohorts, trials, checkpoints)."""
        metered = [
            [meter.bytes_after(made) for meter, made in zip(cohort.meters, counts, strict=False)]
            for cohort, counts in zip(self.cohorts, syncs, strict=True)
        ]
        if not metered[0]:
            return None
        # A sync on a surprise is taken to be as large as the others.
        scheduled = self.syncs - np.sum([cohort.surprise_syncs for cohort in self.cohorts], axis=0)
        scaled = np.sum(metered, axis=0) * (self.syncs / scheduled)[: len(metered[0]), None, None]
        return for_all_trials(scaled, len(self._running))
