"""The learner: a policy with the statistics and the view that it reads. An agent's has one row, a simulation's many."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from operator import is_
from typing import Any, cast

import numpy as np

from fedbandit_protocol.arrays import Array, widened
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.registry import Statistics, needed_statistics
from fedbandit_protocol.statistics.tally import Tally

from ..policies import Policy, Situation
from .rows import Rows

_MOST_QUEUED_CELLS = 2**22
"""Outcomes queue up until someone reads the statistics, or until they are this many times all rows and arms."""


class Learner:
    """Rewards, statistics and views go in and out in the user's own sign; inside `situation`, larger is better."""

    def __init__(self, spec: Spec, policy: Policy, rows: Rows) -> None:
        self.spec, self.policy, self.rows, self._unknown = spec, policy, rows, np.broadcast_to(np.nan, rows.shape)
        self._statistics = self.empty_statistics()
        self.needs_probabilities = len(self._statistics) > 1
        """Whether an outcome must bring every arm's probability. The tally, if it is alone, does not read them."""
        self._own_news: Statistics | None = None
        self.queue: list[Any] = []
        """Outcomes that wait to enter the statistics, as the arguments of `learn`, one after the other."""
        self._batch = 4 * max(1, _MOST_QUEUED_CELLS // int(np.prod(rows.shape)))
        self.dequeued = 0
        """How many items have left the queue."""
        self.version = 0
        """It rises when the policy's situation changes otherwise than by outcomes."""
        self.situation = Situation(
            spec=spec,
            t=1,
            tally=self.tally,
            sent=Tally.empty(rows.shape, rows.order),
            view=View.empty(len(spec.arms), policy.view_fields, spec.sync.extras),
            pending=np.zeros(len(spec.arms)),
            decisions=np.zeros(rows.shape[:2], order=rows.order),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={},
        )

    def empty_statistics(self) -> Statistics:
        shape, order = self.rows.shape, self.rows.order
        return {name: kind.empty(shape, order) for name, kind in needed_statistics(self.spec).items()}

    def learn(self, arms: Any, rewards: Any, times: Any, probabilities: Array | None) -> None:
        """Take an outcome of each row whose reward is not NaN: arrays over the rows, or for a single row, numbers."""
        self.queue += arms, rewards, times, probabilities
        if len(self.queue) >= self._batch:
            self._empty_queue()

    def _empty_queue(self) -> None:
        for start in range(0, len(self.queue), self._batch):
            outcomes = _as_outcomes(self.queue[start : start + self._batch], self._unknown)
            for statistic in (*self._statistics.values(), *(self._own_news or {}).values()):
                statistic.add(outcomes)
        self.dequeued += len(self.queue)
        self.queue.clear()

    @property
    def statistics(self) -> Statistics:
        """Of all outcomes so far. They go on changing in place."""
        self._empty_queue()
        return self._statistics

    @statistics.setter
    def statistics(self, statistics: Statistics) -> None:
        self._empty_queue()
        self._statistics = statistics
        self.version += 1

    @property
    def own_news(self) -> Statistics | None:
        """A second set of statistics that later outcomes are added to, while one is set."""
        self._empty_queue()
        return self._own_news

    @own_news.setter
    def own_news(self, statistics: Statistics | None) -> None:
        self._empty_queue()
        self._own_news = statistics

    @property
    def tally(self) -> Tally:
        return cast(Tally, self.statistics[Tally.name])

    def receive(self, view: View, sent: Tally) -> None:
        """Take the view that answered the report of `sent`."""
        sign = self.spec.reward.sign
        self.situation.view, self.situation.sent = view.signed(sign), sent.signed(sign)
        self.version += 1

    def situation_at(self, t: int, pending: Sequence[int] | Array) -> Situation:
        situation = self.situation
        situation.t, situation.pending = t, np.asarray(pending, dtype=float)
        situation.tally = self.tally.signed(self.spec.reward.sign)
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
        self.statistics = {name: each.widened(arms) for name, each in self.statistics.items()}
        self.own_news = self.own_news and {name: each.widened(arms) for name, each in self.own_news.items()}
        self.spec, self.policy, self.rows, self._unknown = spec, policy, rows, np.broadcast_to(np.nan, rows.shape)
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
        )


def _as_outcomes(queue: list[Any], unknown: Array) -> Outcomes:
    def stacked(values: list[Any], kind: type) -> Array:
        array: Array = np.asarray(values, kind) if len(values) > 1 else np.asarray(values[0], kind)[None]
        return array if array.ndim > 1 else array[:, None, None]

    arms, rewards, times, probabilities = (queue[i::4] for i in range(4))
    if all(map(is_, probabilities, repeat(probabilities[0]))):
        probabilities = probabilities[:1]
    # A decision from before an arm was added gave that arm no chance.
    table = [unknown if each is None else widened(each, unknown.shape[-1]) for each in probabilities]
    return Outcomes(stacked(arms, np.intp), stacked(rewards, float), stacked(times, float), stacked(table, float))
