"""The learner: a policy with the statistics and the view that it reads. An agent's has one row, a simulation's many."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np

from fedbandit_protocol.arrays import Array, widened
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.forgetting.recent import Recent
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.reports.registry import Statistics, needed_statistics
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.statistic import SharedStatistic, Statistic
from fedbandit_protocol.statistics.tally import Tally

from ..context.number_limits import NumberLimits
from ..forgetting.forgetting import Forgetting
from ..forgetting.noise import Scatter
from ..policies import Policy, Situation
from ..privacy.batches import Batches
from ..privacy.noise import secret_noise
from ..rows import Rows
from ..site_statistic import Noise, SiteStatistic, Step
from .decisions.particulars import Particulars, Queued, stacked_contexts, stacked_metrics
from .outcome import as_tables

_SITE_STATISTICS = Batches, Forgetting, NumberLimits, Scatter
_STEPS_IN_HALF_LIFE = 16
QUEUE_ITEMS = 5
"""How many items of the queue an outcome takes."""
_MOST_QUEUED_CELLS = 2**22
"""Outcomes queue up until someone reads the statistics, or until they are this many times all rows and arms."""
_NO_TIMES = np.full((1, 1, 1), np.nan)


class Learner:
    """Rewards, statistics and views go in and out in the user's own sign; inside `situation`, larger is better.

    Only a simulation may bring its own `noise`.
    """

    def __init__(self, spec: Spec, policy: Policy, rows: Rows, noise: Noise | None = None) -> None:
        self._noise, self._now, self._next_step = noise or secret_noise(spec), 0.0, -np.inf
        self._take_up(spec, policy, rows)
        self._statistics = self.empty_statistics()
        self._own_news: Statistics | None = None
        self.queue: list[Any] = []
        """Outcomes that wait to enter the statistics, as the arguments of `learn`, one after the other."""
        self._batch = QUEUE_ITEMS * max(1, _MOST_QUEUED_CELLS // int(np.prod(rows.shape)))
        self.dequeued = self._tallied = 0
        """How many items have left the queue; and how many of those in it are in the tally already."""
        self.version = 0
        """It rises when the policy's situation changes otherwise than by outcomes."""
        self.situation = Situation(
            spec=spec,
            t=1,
            tally=self.known_tally,
            sent=Tally.empty(rows.shape, rows.order),
            view=View.empty(len(spec.arms), self.view_fields, spec.sync.extras),
            pending=np.zeros(len(spec.arms)),
            decisions=np.zeros(rows.shape[:2], order=rows.order),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={},
        )
        self._let_statistics_follow()

    def _take_up(self, spec: Spec, policy: Policy, rows: Rows) -> None:
        self.spec, self.policy, self.rows, kinds = spec, policy, rows, needed_statistics(spec).values()
        self.needs_probabilities = any(kind.needs_probabilities for kind in kinds)
        """Whether an outcome must bring every arm's probability."""
        self.view_fields = (*policy.view_fields, *(field for kind in kinds for field in kind.view_fields(spec)))
        self._unknown = np.broadcast_to(np.nan, (1, *rows.shape)), np.zeros(0, np.intp)
        self._own_kinds = {kind.name: kind for kind in _SITE_STATISTICS if kind.needed(spec)}
        self._with_tally = [name for name, kind in self._own_kinds.items() if kind.goes_with_tally]
        self.half_life = spec.reward.half_life_seconds

    def empty_statistics(self) -> Statistics:
        rows, order = self.rows.shape[:2], self.rows.order
        kinds = needed_statistics(self.spec) | self._own_kinds
        return {name: kind.start(self.spec, rows, order) for name, kind in kinds.items()}

    def learn(
        self, arms: Any, rewards: Any, times: Any, probabilities: Array | bytes | None, more: Particulars | None = None
    ) -> None:
        """Take an outcome of each row whose reward is not NaN: arrays over the rows, or for a single row, numbers."""
        self.queue += arms, rewards, times, probabilities, more
        self.limit_queue()

    def learn_stretch(self, arms: Array, rewards: Array, times: Array, probabilities: Array) -> None:
        """`learn` for each of the first axis, of decisions that shared their probabilities."""
        self._empty_queue()
        table, places = (probabilities * self.rows.observes)[None], np.zeros(len(arms), np.intp)
        outcomes = Outcomes(arms, rewards, times[:, None, None], table, places)
        for statistic in self._all_statistics():
            statistic.add(outcomes)
        self.dequeued += QUEUE_ITEMS * len(arms)

    def learn_apart(self, items: list[Any]) -> None:
        """Take outcomes, as the queue would hold them, that must stay out of `own_news`."""
        own_news, self.own_news = self.own_news, None
        self.queue += items
        self.own_news = own_news

    def limit_queue(self) -> None:
        if len(self.queue) >= self._batch:
            self._empty_queue()

    def _empty_queue(self) -> None:
        ahead = {id(self.tally), *(id(self._statistics[name]) for name in self._with_tally)}
        others = [each for each in self._all_statistics() if id(each) not in ahead]
        for start in range(0, len(self.queue), self._batch) if others else ():
            outcomes = self._as_outcomes(part := self.queue[start : start + self._batch])
            if self.spec.context or self.spec.metrics:
                self._add_particulars(outcomes, part[4::QUEUE_ITEMS])
            for statistic in others:
                statistic.add(outcomes)
        self.dequeued, self._tallied = self.dequeued + len(self.queue), 0
        self.queue.clear()

    def _as_outcomes(self, queue: list[Any]) -> Outcomes:
        arms, rewards, times = (_stacked(queue[i::QUEUE_ITEMS], kind) for i, kind in enumerate((np.intp, float, float)))
        tables = self._as_tables(queue[3::QUEUE_ITEMS]) if self.needs_probabilities else self._unknown
        return Outcomes(arms, rewards, times, *tables)

    def _add_particulars(self, outcomes: Outcomes, queued: list[Queued]) -> None:
        spec, rows = self.spec, self.rows.shape[:2]
        if spec.metrics:
            outcomes.metrics = stacked_metrics(queued, rows, len(spec.metrics))
        if spec.context:
            features, limits = Features.of(spec), cast(NumberLimits, self._statistics[NumberLimits.name])
            outcomes.columns = limits.columns(features, stacked_contexts(queued, rows, features), outcomes.rewards)

    def _as_tables(self, probabilities: list[Any]) -> tuple[Array, Array]:
        """The distinct ones, and each outcome's place among them."""
        if isinstance(next((each for each in probabilities if each is not None), None), np.ndarray):
            distinct = {id(each): self._unknown[0][0] if each is None else each for each in probabilities}
            place_of = dict(zip(distinct, count()))
            tables, places = np.array([*distinct.values()]), np.array([place_of[id(each)] for each in probabilities])
        else:
            tables, places = as_tables(probabilities, len(self.spec.arms))
        return tables * self.rows.spread(self.rows.observes), places

    def _all_statistics(self) -> list[Statistic]:
        return [*self._statistics.values(), *(self._own_news or {}).values()]

    def _let_statistics_follow(self) -> None:
        for statistic in self._all_statistics():
            statistic.follow(self.spec, self.situation.view)
        self.situation.shared = {k: each for k, each in self._statistics.items() if isinstance(each, SharedStatistic)}

    @property
    def statistics(self) -> Statistics:
        """Of all outcomes so far. They go on changing in place."""
        self._empty_queue()
        return self._statistics

    @statistics.setter
    def statistics(self, statistics: Statistics) -> None:
        self._empty_queue()
        self._statistics, self.situation.memories = statistics, None
        self._let_statistics_follow()
        self.version += 1

    @property
    def own_news(self) -> Statistics | None:
        """A second set of statistics that later outcomes are added to, while one is set.

        A site that starts from saved state may find a newer report of its own on the server. It then goes on from
        that report, and these are what it adds to it.
        """
        self._empty_queue()
        return self._own_news

    @own_news.setter
    def own_news(self, statistics: Statistics | None) -> None:
        self._empty_queue()
        self._own_news = statistics
        self._let_statistics_follow()

    @property
    def tally(self) -> Tally:
        """A policy reads it far more often than a report needs the other statistics, so it goes ahead of them, with
        those that say `goes_with_tally`."""
        tally: Tally = self._statistics[Tally.name]  # type: ignore[assignment]
        if (start := self._tallied) < len(self.queue):
            arms, rewards = self.queue[start::QUEUE_ITEMS], self.queue[start + 1 :: QUEUE_ITEMS]
            outcomes = Outcomes(_stacked(arms, np.intp), _stacked(rewards, float), _NO_TIMES, *self._unknown)
            tally.add(outcomes)
            for name in self._with_tally:
                times = _stacked(self.queue[start + 2 :: QUEUE_ITEMS], float)
                self._statistics[name].add(replace(outcomes, times=times))
            self._tallied = len(self.queue)
        return tally

    @property
    def known_tally(self) -> Tally:
        """What the policy and the reports may know of the tally: under privacy, only what has been released."""
        return cast(Batches, self._statistics[Batches.name]).tally(self.spec) if self.spec.privacy else self.tally

    def tell_time(self, now: float) -> None:
        """With a `half_life` in seconds, call it before each decision and report."""
        self._now = now
        if self.half_life and now >= self._next_step:
            self._next_step, self.version = now + self.half_life / _STEPS_IN_HALF_LIFE, self.version + 1

    def advance(self) -> None:
        """Before the policy is asked, and before a report: forget, release batches, and so on."""
        if self._own_kinds:
            if self.spec.privacy or self.spec.context:
                self._empty_queue()
            step = Step(
                self.situation,
                self._statistics | {Tally.name: self.tally},
                self._own_news or {},
                self._now,
                self._noise,
            )
            for name in self._own_kinds:
                cast(SiteStatistic, self._statistics[name]).advance(step)

    def surprised(self) -> Array:
        """A mask of the rows that have news for other sites, as of the last `advance`."""
        if (forgetting := self._statistics.get(Forgetting.name)) is None:
            return np.zeros(self.rows.shape[:2], bool)
        return cast(Forgetting, forgetting).surprised(self.situation)

    def note_report(self, rows: Any = ...) -> None:
        if forgetting := self._statistics.get(Forgetting.name):
            cast(Forgetting, forgetting).unreported[rows] = 0.0

    def receive(self, view: View, sent: Tally, shared_sent: Statistics | None = None) -> None:
        """Take the view that answered the report of `sent`, and of those statistics that views hold."""
        sign, situation = self.spec.reward.sign, self.situation
        situation.view, situation.sent, situation.memories = view.signed(sign), sent.signed(sign), None
        situation.shared_sent = self._fitting(shared_sent or {})
        self._let_statistics_follow()
        self.version += 1

    def situation_at(self, t: int, pending: Sequence[int] | Array) -> Situation:
        situation = self.situation
        situation.t, situation.pending = t, np.asarray(pending, dtype=float)
        situation.tally = self.known_tally.signed(self.spec.reward.sign)
        if self.spec.privacy:  # A reward that waits in a batch teaches no more than one that has not come.
            situation.pending = situation.pending + cast(Batches, self._statistics[Batches.name]).waiting
        return situation

    def extras(self, tally: Tally) -> dict[str, Array]:
        """The policy's further arrays for a report of that tally."""
        extras = self.policy.extras(replace(self.situation, tally=tally.signed(self.spec.reward.sign)))
        if extras.keys() != self.spec.sync.extras.keys():
            raise FedbanditError(
                f"the policy shares the extras {list(extras)}, but [sync] extras declares {list(self.spec.sync.extras)}"
            )
        return {name: self.rows.spread(values).astype(float) for name, values in extras.items()}

    def revise(self, spec: Spec, policy: Policy, rows: Rows) -> None:
        """Go on under a new revision, which may have more arms."""
        old, before, arms = self.situation, len(self.spec.arms), len(spec.arms)
        self._empty_queue()
        self._take_up(spec, policy, rows)
        self._statistics = self._carried_over(self._statistics)
        self._own_news = self._own_news and self._carried_over(self._own_news)
        self.situation = replace(
            old,
            spec=spec,
            sent=old.sent.widened(arms),
            view=old.view.widened(arms),
            pending=widened(old.pending, arms),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={k: widened(v, arms) if v.shape[-1:] == (before,) else v for k, v in old.state.items()},
            _derived={},
            memories=None,
            shared_sent=self._fitting(old.shared_sent),
        )
        self._let_statistics_follow()
        self.version += 1

    def _carried_over(self, statistics: Statistics) -> Statistics:
        empty, kept = self.empty_statistics(), self._fitting(statistics)
        if Recent.name not in kept:  # It starts anew from the whole tally.
            kept.pop(Forgetting.name, None)
        return {name: kept.get(name, each) for name, each in empty.items()}

    def _fitting(self, statistics: Mapping[str, Statistic]) -> Statistics:
        spec = self.spec
        return {
            k: each.widened(len(spec.arms)) for k, each in statistics.items() if each.needed(spec) and each.fits(spec)
        }


def _stacked(values: list[Any], kind: type) -> Array:
    """Shaped (values, trials, agents), or (values, 1, 1) if they are numbers."""
    if len(values) == 1:
        return np.array(values[0], kind, copy=None, ndmin=3)
    if isinstance(values[0], int | float):
        return np.fromiter(values, kind, len(values))[:, None, None]
    array: Array = np.array(values, kind)
    return array if array.ndim > 1 else array[:, None, None]
