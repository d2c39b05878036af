"""What the baselines share. Their agents are not independent rows, so each plays its own rounds."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fedbandit_agent.randomness import Stream
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import Source
from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.arrays import Array, cells_of, flat, ratio
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import Model, natural_key
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.tally import Tally
from fedbandit_protocol.verdict.comparisons import Comparer

from ..results.result import Result
from ..results.scoring import Score
from ..results.truth import Truth


class BaselineTrials:
    """Trials of one experiment: the same instances and rewards as in a `Simulation`, and every agent's tally.

    In `sums`, larger is better. With `own_share`, regret is taken against means that are that part the site's own.
    """

    def __init__(self, spec: Spec, source: Source, trials: Sequence[int], own_share: float | None, trace: bool) -> None:
        assert spec.horizon
        self.spec, self.horizon, self.tracing = spec, spec.horizon, trace
        self.rows = rows = Rows.of(spec, trials)
        self._rewards = source.open(spec, rows)
        if self._rewards.supply is not None:
            raise InputError(f'{spec.policy_name} needs rewards that never run out: use order = "resample"')
        if self._rewards.mean_delay is not None:
            raise InputError(f"{spec.policy_name} has no rule for late rewards: leave out source.delay")
        everyone = range(len(rows.names))
        self._truth = Truth(spec, [(everyone, self._rewards)], np.broadcast_to(rows.observes, rows.shape), own_share)
        self._means = self._truth.means(0)
        """Squares are summed around these, which keeps their rounding small."""
        self._centres = flat(rows.spread(self._means * spec.reward.sign))
        self.score = Score(self.horizon, self._truth, trace)
        self.choices = Stream(spec.seed, trials, rows.names, "choice")
        self.counts, self.sums, self._squares = Tally.empty(rows.shape, rows.order)
        self.syncs = np.zeros(len(trials))
        self._reported = Tally.empty(rows.shape)

    def pull(self, arms: Array, steps: range) -> Array:
        """Each row pulls its arm once in each of these rounds (or openings, which are negative). Gives the cells."""
        agents, cells = np.arange(len(self.rows.names)), cells_of(self.counts, arms)
        centres, sums, squares = self._centres[cells], flat(self.sums)[cells], flat(self._squares)[cells]
        for step in steps:
            self._rewards.go_to(step)
            rewards = self._rewards.pull(arms, step, None)
            self.score.note(max(step, 0), agents, arms, rewards)
            rewards = rewards * self.spec.reward.sign
            sums += rewards
            squares += (rewards - centres) ** 2
        flat(self.sums)[cells], flat(self._squares)[cells] = sums, squares
        flat(self.counts)[cells] += len(steps)
        return cells

    def reached(self, t: int) -> None:
        """Round t is over. The round `score.due` may not be passed without this call."""
        if t == self.score.due:
            self.score.mark(t, self.counts)

    def report(self, trials: Array | slice) -> None:
        """Let the closing verdict rest on these trials' tallies as they are now."""
        counts, centres = self.counts[trials], self._means[trials]
        means = ratio(self.sums[trials] * self.spec.reward.sign, counts)
        variances = np.maximum(ratio(self._squares[trials], counts) - (means - centres) ** 2, 0.0)
        for kept, values in zip(self._reported, (counts, means, variances), strict=True):
            kept[trials] = values

    def result(self) -> Result:
        names = self.rows.names
        tally = self._reported[:, sorted(range(len(names)), key=lambda i: natural_key(names[i]))]
        reports = ReportArrays.of({Tally.name: tally}, {}, tally.counts.sum(-1))
        comparer = Comparer(self.spec, aggregate(self.spec, reports), reports, self.spec.in_play)
        decisions = self.counts.sum((1, 2))
        return Result(
            spec=self.spec,
            rounds=self.score.rounds,
            regrets=self.score.regrets,
            agent_regrets=self.score.agent_regrets,
            decisions=decisions,
            observations=decisions,
            syncs=self.syncs,
            bytes=None,
            measured=False,
            verdicts=[self.score.verdict(comparer, trial, self.counts) for trial in range(len(decisions))],
            true_best=self._truth.best(self.horizon),
            trace=self.score.trace,
        )


class Baseline(Model):
    """A policy with its own way to communicate, which has no wire form. It ignores `[sync]`."""

    name: ClassVar[str]

    @property
    def own_share(self) -> float | None:
        """The part of its aim that is the site's own mean, if it has an aim other than the objective."""
        return None

    def check(self, spec: Spec) -> list[str]:
        agents = spec.agents or []
        limited = any(
            len(set(arms)) < len(spec.arms) for a in agents for arms in (a.observes, a.allowed) if arms is not None
        )
        if limited or spec.retired or any(agent.gap != 1 for agent in agents):
            raise InputError(
                f"{self.name} needs every agent to act in every round and to observe every arm; "
                "its paper has no `gap`, `observes`, `allowed` or `retired`"
            )
        if spec.sync.extras:
            raise InputError(f"{self.name} shares no extras", "extras")
        return []

    @abstractmethod
    def play(self, batch: BaselineTrials) -> None:
        """Play all rounds."""
