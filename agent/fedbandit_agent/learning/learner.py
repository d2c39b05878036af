"""The learner: the statistics, the last view, and what a policy is shown of both.

An agent's learner has one row, and a simulation's many. Rewards, statistics and views go in and out in the user's own
sign; inside `situation`, larger is better.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from fedbandit_protocol.arrays import Array, widened
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import CONTENDING, View
from fedbandit_protocol.reports.registry import Statistics, needed_statistics
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.statistic import SharedStatistic, Statistic
from fedbandit_protocol.statistics.tally import Tally

from ..forgetting.forgetting import follow_the_world
from ..forgetting.growth import has_memories
from ..policies import Policy
from ..randomness import Stream
from ..rows import Rows
from ..site_statistic import Noise, SiteStatistic, Step
from ..situation import Situation
from . import SITE_STATISTICS
from .outcome import Outcome, as_arrays

_MOST_QUEUED, _MOST_QUEUED_CELLS = 4096, 2**22
"""The longest queue, in outcomes and in outcomes times rows times arms."""


class Learner:
    """It adds outcomes to the statistics, and shows a policy those and the last view as a `Situation`.

    NumPy adds a thousand outcomes for the price of a few, so they queue up until `advance`, or any other reading.
    """

    def __init__(self, spec: Spec, policy: Policy, rows: Rows, simulated_noise: Noise | None = None) -> None:
        self._simulated_noise = simulated_noise
        self._take_settings(spec, policy, rows)
        self._statistics = self.empty_statistics()
        self._unreported: Statistics | None = None
        self._queue: list[Outcome] = []
        self.learned = 0
        """How many outcomes it has taken. No row has had more."""
        self.steps = 0
        """How often it has advanced."""
        self.is_ending = False
        """Set this once no more outcomes will come."""
        self.version = 0
        """It rises when the situation changes otherwise than by outcomes."""
        self.situation = Situation(
            spec=spec,
            t=1,
            tally=self.tally,
            sent=Tally.empty(rows.shape, rows.order),
            view=View.empty(len(spec.arms), self.view_fields, spec.sync.extras),
            pending=np.zeros(len(spec.arms)),
            decisions=np.zeros(rows.shape[:2], order=rows.order),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={},
            random=Stream(spec.seed, rows.trials, rows.names, "policy" + rows.salt),
        )
        self._note_change()

    def _take_settings(self, spec: Spec, policy: Policy, rows: Rows) -> None:
        self.spec, self.policy, self.rows = spec, policy, rows
        self._kinds = needed_statistics(spec) | {kind.name: kind for kind in SITE_STATISTICS if kind.needed(spec)}
        self.needs_probabilities = any(kind.needs_probabilities for kind in self._kinds.values())
        """Whether an outcome must bring every arm's probability."""
        further = [name for kind in self._kinds.values() for name in kind.view_fields(spec)]
        self.view_fields = (*policy.view_fields, *further, *[CONTENDING] * spec.floor_ends)
        self._longest_queue = min(_MOST_QUEUED, _MOST_QUEUED_CELLS // math.prod(rows.shape))

    def empty_statistics(self) -> Statistics:
        return {name: kind.start(self.spec, self.rows.shape[:2], self.rows.order) for name, kind in self._kinds.items()}

    # Decisions and outcomes

    def count_decisions(self, more: int | Array) -> None:
        self.situation.decisions += more

    def learn(self, outcome: Outcome) -> None:
        self.learned += 1
        self.note(outcome)

    def note(self, outcome: Outcome) -> None:
        """`learn` for an outcome with no reward, which therefore makes no probabilities stale."""
        self._queue.append(outcome)
        if len(self._queue) >= self._longest_queue:
            self.empty_queue()

    def learn_stretch(self, outcomes: Outcomes) -> None:
        """`learn` for outcomes that are in arrays already."""
        self.empty_queue()
        self._add(outcomes, inherited=[])
        self.learned += len(outcomes.arms)

    def empty_queue(self) -> None:
        if self._queue:
            queue, self._queue = self._queue, []
            inherited = [place for place, outcome in enumerate(queue) if outcome.inherited]
            self._add(as_arrays(queue, self.spec, self.rows, self.needs_probabilities), inherited)

    def _add(self, outcomes: Outcomes, inherited: list[int]) -> None:
        outcomes.floor_ends = self.spec.floor_ends
        for site_statistic in self._site_statistics:
            site_statistic.prepare(self.spec, outcomes)
        for statistic in self._statistics.values():
            statistic.add(outcomes)
        if self._unreported is not None:
            own = outcomes.without(inherited)
            for statistic in self._unreported.values():
                statistic.add(own)

    # The statistics

    @property
    def statistics(self) -> Statistics:
        """Those of all outcomes so far, by name. They go on changing in place."""
        self.empty_queue()
        return self._statistics

    @property
    def tally(self) -> Tally:
        return cast(Tally, self.statistics[Tally.name])

    @property
    def unreported(self) -> Statistics | None:
        """A second set of statistics, of the outcomes that no report on the server can hold.

        A live site keeps it until the server first takes its report. It may find a newer report there under its own
        name, as when its state was a copy; it then goes on from that report, and adds these to it.
        """
        self.empty_queue()
        return self._unreported

    def replace_statistics(self, statistics: Statistics, unreported: Statistics | None) -> None:
        self.empty_queue()
        if statistics is not self._statistics:
            self.situation.memories = None
        self._statistics, self._unreported = statistics, unreported
        self._note_change()

    def go_on_from(self, reported: Statistics) -> None:
        """Put another process's reported statistics in place of all but the `unreported` ones."""
        joined = {
            name: own.going_on_from(self.spec, reported).map(np.copy)
            if isinstance(own, SiteStatistic)
            else own.merged(reported[name])
            for name, own in (self.unreported or self.empty_statistics()).items()
        }
        self.replace_statistics(joined, self._unreported)

    def advance(self, now: float) -> None:
        """Add the queued outcomes and let the site's statistics act on them, before a policy's call or a report."""
        self.empty_queue()
        step = Step(
            self.situation, self._statistics, self._unreported or {}, now, self._simulated_noise, self.is_ending
        )
        for statistic in self._site_statistics:
            statistic.advance(step)
        if has_memories(self.spec):
            self.situation.memories = follow_the_world(step)
        self.steps += 1

    def situation_at(self, t: int, pending: Sequence[int] | Array) -> Situation:
        """What the policy may know at time t."""
        situation = self.situation
        situation.t, situation.pending = t, np.asarray(pending, dtype=float)
        situation.tally = self.tally.signed(self.spec.reward.sign)
        for statistic in self._site_statistics:
            statistic.inform(situation)
        if situation.peers:
            situation.tally = situation.tally.merged(situation.peers.signed(self.spec.reward.sign))
        return situation

    # Views and revisions

    def take_view(
        self, view: View, sent: Tally, shared_sent: Statistics | None = None, peers: Tally | None = None
    ) -> None:
        """Take the view that answered a report, with that report's tally and its statistics that views hold."""
        self.empty_queue()
        sign, situation = self.spec.reward.sign, self.situation
        situation.view, situation.sent, situation.peers = view.signed(sign), sent.signed(sign), peers
        situation.shared_sent = self._fitting(shared_sent or {})
        self._note_change(renew=not self.spec.privacy)  # Private evidence needs probabilities that last an epoch.

    def revise(self, spec: Spec, policy: Policy, rows: Rows) -> None:
        """Go on under a new revision, which may have more arms."""
        old, before, arms = self.situation, len(self.spec.arms), len(spec.arms)
        self.empty_queue()
        self._take_settings(spec, policy, rows)
        self.situation = replace(
            old,
            spec=spec,
            sent=old.sent.widened(arms),
            peers=old.peers and old.peers.widened(arms),
            view=old.view.widened(arms),
            pending=widened(old.pending, arms),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={k: widened(v, arms) if v.shape[-1:] == (before,) else v for k, v in old.state.items()},
            shared_sent=self._fitting(old.shared_sent),
            derived={},
        )
        unreported = self._unreported and self._carried_over(self._unreported)
        self.replace_statistics(self._carried_over(self._statistics), unreported)

    def _carried_over(self, statistics: Statistics) -> Statistics:
        """The statistics that this revision needs. Those that do not fit it start anew."""
        kept = self._fitting(statistics)
        unfounded = [n for n, each in kept.items() if isinstance(each, SiteStatistic) and {*each.rests_on} - {*kept}]
        return {n: kept[n] if n in kept and n not in unfounded else new for n, new in self.empty_statistics().items()}

    def _fitting(self, statistics: Mapping[str, Statistic]) -> Statistics:
        spec, arms = self.spec, len(self.spec.arms)
        return {name: each.widened(arms) for name, each in statistics.items() if each.needed(spec) and each.fits(spec)}

    def _note_change(self, renew: bool = True) -> None:
        """After the spec, the view or the statistics themselves have been replaced."""
        for statistic in (*self._statistics.values(), *(self._unreported or {}).values()):
            statistic.follow(self.spec, self.situation.view)
        self._site_statistics = [each for each in self._statistics.values() if isinstance(each, SiteStatistic)]
        self.situation.shared = {k: each for k, each in self._statistics.items() if isinstance(each, SharedStatistic)}
        self.situation.at_site = {each.name: each for each in self._site_statistics}
        self.version += renew
