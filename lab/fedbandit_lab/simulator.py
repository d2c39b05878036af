"""The simulator: the agents' own learner and the server's own aggregation, over trials x agents at once."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedbandit_agent.learner import NO_ARM, Learner
from fedbandit_agent.player import Player, Pulls
from fedbandit_agent.policies import Policy
from fedbandit_agent.reporting import sends_variances
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import Source
from fedbandit_protocol.aggregate import aggregate
from fedbandit_protocol.parsing import natural_key
from fedbandit_protocol.report import filled
from fedbandit_protocol.reports import Reports, decision_rate
from fedbandit_protocol.schedule import next_sync
from fedbandit_protocol.spec import Spec
from fedbandit_protocol.tally import Array, Tally
from fedbandit_protocol.verdict import judge
from fedbandit_protocol.view import FIELDS, View, numbers

from .outcome import TRACE, Outcome, checkpoints
from .truth import regret_per_pull, true_best

_WAVES = 20
"""Live agents that fall due in one round reach the server one by one, or in this many groups if they are more."""


class Cohort:
    """The agents that have one `gap`. They act in the same rounds and, live, sync in the same rounds."""

    def __init__(self, gap: int, positions: list[int], player: Player) -> None:
        self.gap, self.positions, self.player, self.learner = gap, np.array(positions), player, player.learner
        self.due = 0
        """The time of the next sync: a round in lockstep, a number of decisions live."""
        self.inbox: deque[tuple[int, View, Tally]] = deque()


class Simulation:
    """Trials of one experiment. A view takes `delay` rounds to reach its agent.

    `observes`, shaped (trials, agents, arms), replaces the spec's lists for studies that deal arms anew in each trial.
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
        observes: Array | None = None,
    ) -> None:
        assert spec.agents and spec.horizon
        self.spec, self.policy, self.delay, self.horizon = spec, policy, delay, spec.horizon
        self.live = spec.sync.mode == "live"
        shape = len(trials), len(spec.agents), len(spec.arms)
        self.means, self.observes = np.empty(shape), np.empty(shape, dtype=bool)
        self.cohorts = []
        for gap in sorted({agent.gap for agent in spec.agents}):
            positions = [i for i, agent in enumerate(spec.agents) if agent.gap == gap]
            rows = Rows.of(spec, trials, positions)
            rows = rows if observes is None else replace(rows, observes=observes[:, positions])
            rewards = source.open(spec, rows)
            self.means[:, positions], self.observes[:, positions] = rewards.means, rows.observes
            self.cohorts.append(Cohort(gap, positions, Player(Learner(spec, policy, rows), rewards, one_pass)))
        names = [agent.name for agent in spec.agents]
        self.slots = np.argsort(sorted(range(len(names)), key=lambda i: natural_key(names[i])))
        """Each agent's row in `reports`, which is in name order as on the server."""
        extras = {name: np.zeros(shape) for name in spec.sync.extras}
        decisions, at, rates = np.zeros((3, *shape[:2]))
        self.reports = Reports(Tally.empty(shape), decisions, at, rates, extras)
        self.reported = np.zeros(shape[1], dtype=bool)
        self.syncs = np.zeros(shape[0])
        self.t = 0
        self._running = np.ones(shape[0], dtype=bool)
        self._trace: list[Array] | None = None

    def run(self, *, trace: bool = False, watch: "Callable[[Simulation, bool], None] | None" = None) -> Outcome:
        """Play to the horizon. `watch` is called after every round, and told whether anyone synced in it."""
        self._trace = [] if trace else None
        costs = np.broadcast_to(regret_per_pull(self.spec, self.means, self.observes), self.means.shape)
        rounds = checkpoints(self.horizon)
        regrets: list[Array] = []
        for t in range(self.horizon + 1):
            self.t = t
            self._play(t)
            synced = self._sync(t)
            if watch:
                watch(self, synced)
            if t == rounds[len(regrets)] or not self._running.any():
                regrets.append((self._gathered(lambda cohort: cohort.player.pulls) * costs).sum(-1))
                if not self._running.any():
                    rounds = [*rounds[: len(regrets) - 1], t]
                    break
        view = self.view()
        return Outcome(
            spec=self.spec,
            rounds=rounds,
            regrets=np.stack([regret.sum(-1) for regret in regrets], axis=-1),
            agent_regrets=regrets[-1],
            decisions=self.reports.decisions.sum(-1),
            observations=view["counts"].sum(-1),
            syncs=self.syncs,
            bytes=None,
            measured=False,
            verdicts=[self._verdict(view, trial) for trial in range(len(self.syncs))],
            true_best=true_best(self.spec, self.means, self.observes),
            trace=None if self._trace is None else _in_order(self._trace),
        )

    def view(self, fields: Sequence[str] = tuple(FIELDS)) -> View:
        """What the server would answer now; its arrays are (trials, arms)."""
        reports = self.reports if self.reported.all() else self.reports.take(self.reported)
        return aggregate(self.spec, reports, fields, self.t if self.live else 0)

    def _play(self, t: int) -> None:
        for cohort in self.cohorts:
            while cohort.inbox and cohort.inbox[0][0] < t:
                cohort.learner.receive(*cohort.inbox.popleft()[1:])
            if t == 0 and not self.live:
                for pulls in cohort.player.opening():
                    self._note(cohort, pulls)
            elif t > 0 and t % cohort.gap == 0:
                self._note(cohort, cohort.player.play(t // cohort.gap if self.live else t))

    def _sync(self, t: int) -> bool:
        due = [c for c in self.cohorts if t == self.horizon or t == c.due * (c.gap if self.live else 1)]
        if not due:
            return False
        sent = [cohort.learner.tally for cohort in due]
        if self.live and t > 0:
            views = [self._one_by_one(cohort, tally) for cohort, tally in zip(due, sent, strict=True)]
        else:
            for cohort, tally in zip(due, sent, strict=True):
                self._store(cohort, tally, slice(None))
            views = [_for_rows([self.view(self.policy.view_fields)], [1], cohort.learner.rows) for cohort in due]
        for cohort, view, tally in zip(due, views, sent, strict=True):
            cohort.inbox.append((t + self.delay, view, tally))
            cohort.due = next_sync(self.spec.sync, cohort.due)
            self.syncs += len(cohort.positions) * self._running
        supplies = [cohort.player.supply for cohort in self.cohorts]
        if supplies[0] is not None:
            total = sum(supply.sum((1, 2)) for supply in supplies if supply is not None)
            self._running &= self.reports.tally.counts.sum((1, 2)) < total
        return True

    def _one_by_one(self, cohort: Cohort, tally: Tally) -> View:
        """Live, an agent's view holds its own report and those that came before it, but not the ones just after."""
        waves = np.array_split(np.arange(len(cohort.positions)), min(_WAVES, len(cohort.positions)))
        views = []
        for wave in waves:
            self._store(cohort, tally, slice(wave[0], wave[-1] + 1))
            views.append(self.view(self.policy.view_fields))
        return _for_rows(views, [len(wave) for wave in waves], cohort.learner.rows)

    def _store(self, cohort: Cohort, tally: Tally, members: slice) -> None:
        """Do what the server does with these agents' reports."""
        reports, slots = self.reports, self.slots[cohort.positions[members]]
        counts, means, variances = (values[:, members] for values in tally)
        if not sends_variances(self.spec, self.policy):
            variances = np.nan
        for stored, values in zip(reports.tally, filled(counts, means, variances, self.spec.reward), strict=True):
            stored[:, slots] = values
        for name, values in cohort.learner.extras().items():
            reports.extras[name][:, slots] = values[:, members]
        decisions = cohort.learner.situation.decisions[:, members]
        if self.live:
            now = np.full(decisions.shape, float(self.t))
            reports.rates[:, slots] = decision_rate(reports.decisions[:, slots], reports.at[:, slots], decisions, now)
            reports.at[:, slots] = now
        reports.decisions[:, slots] = decisions
        self.reported[slots] = True

    def _gathered(self, values: Callable[[Cohort], Array]) -> Array:
        whole = np.empty(self.means.shape)
        for cohort in self.cohorts:
            whole[:, cohort.positions] = values(cohort)
        return whole

    def _note(self, cohort: Cohort, pulls: Pulls) -> None:
        if self._trace is not None:
            lines = np.empty(len(cohort.positions), TRACE)
            lines["t"], lines["agent"], lines["arm"], lines["reward"] = (
                self.t,
                cohort.positions,
                pulls[0][0],
                pulls[1][0],
            )
            self._trace.append(lines[lines["arm"] != NO_ARM])

    def _verdict(self, view: View, trial: int) -> dict[str, Any]:
        view = replace(view, fields={name: values[trial] for name, values in view.fields.items()}, extras={})
        verdict = judge(self.spec, view)
        bounds = zip(numbers(verdict.lower), numbers(verdict.upper), strict=True)
        return {
            "leader": verdict.leader,
            "winner": verdict.winner,
            "estimates": numbers(view["estimates"]),
            "intervals": [None if low is None else [low, high] for low, high in bounds],
            "message": verdict.message,
            "warnings": verdict.warnings,
        }


def _for_rows(views: list[View], sizes: list[int], rows: Rows) -> View:
    """Views of (trials, arms) as one that broadcasts over the rows, each repeated for so many agents."""

    def joined(arrays: list[Array]) -> Array:
        return np.asarray(np.repeat(np.stack(arrays, axis=1), sizes, axis=1), order=rows.order)

    fields = {name: joined([view[name] for view in views]) for name in views[0].fields}
    return replace(views[-1], fields=fields, extras={k: joined([v.extras[k] for v in views]) for k in views[0].extras})


def _in_order(parts: list[Array]) -> Array:
    lines = np.concatenate([np.empty(0, TRACE), *parts])
    return lines[np.lexsort((lines["agent"], lines["t"]))]
