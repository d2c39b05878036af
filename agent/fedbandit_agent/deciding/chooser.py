"""The one way to decide. An application's `decide`, a pulled source and the simulator all choose here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedbandit_protocol.arrays import Array, every, some
from fedbandit_protocol.errors import FedbanditError

from ..learning.learner import QUEUE_ITEMS, Learner
from ..loading import described
from ..policies.base import RandomNumbers, RuleWithLists, Situation, VisitorRule
from ..randomness import Stream
from .distribution import Distribution, draw_from_list

Pending = Sequence[int] | Array
"""For each arm, the decisions whose rewards are awaited."""
Choice = tuple[int, float, bytes | None]
"""A single row's arm, that arm's probability, and all arms' if a statistic needs them."""
_MOST_KEPT = 64
"""How many different sets of arms have their distribution kept."""
_MOST_IN_LISTS = 128
"""The time of a `RuleWithLists` grows with the arms, so more than these go by arrays."""


class Chooser:
    """It asks the policy for a distribution, and draws from that until it is stale.

    A row's is stale at the time that the policy's `valid_until` names, once as many outcomes have come as there were
    decisions to go until then, and with a new view or revision.
    """

    def __init__(self, learner: Learner, salt: str = "") -> None:
        self._learner = learner
        self._stream = Stream(learner.spec.seed, learner.rows.trials, learner.rows.names, "choice" + salt)
        learner.situation._random = Stream(learner.spec.seed, learner.rows.trials, learner.rows.names, "policy" + salt)
        self._rule: VisitorRule | None = None
        self._in_lists: tuple[RuleWithLists, list[int]] | None = None
        """That rule with the allowed arms, where a single row can use it in lists."""
        self.on_renewal: Callable[[], object] = lambda: None
        """It is called when the learner has advanced."""
        self._kept: dict[frozenset[int] | None, Distribution] = {}
        self._drawn: dict[frozenset[int] | None, list[Choice]] = {}
        """For a single row, by set of arms: the choices of the last times before `_drawn_until`."""
        self._version = self._drawn_until = self._all_stale_at = -1
        self._stale_at, self._stale_at_outcomes = np.zeros((2, *learner.rows.shape[:2]))
        self._fresh_until, self._fresh_until_queued = 0, 0
        """No row is stale before both of these, which spares most decisions a look at every row."""

    def choose(self, t: int, pending: Pending, context: Array | None = None) -> tuple[Array, Distribution]:
        """Each row's arm at time t."""
        self._renew_stale_rows(t, pending)
        if self._learner.spec.context:
            distribution = self._for_visitors(t, pending, None, context)
        else:
            distribution = self._distribution(t, pending, None)
        return distribution.draw(self._stream.at(t)), distribution

    def standing(self, t: int, pending: Pending) -> Distribution:
        """The rows' distribution at time t. If each decision brings at most one outcome, it stands until `stale_at`."""
        self._renew_stale_rows(t, pending)
        return self._distribution(t, pending, None)

    def renew(self, rows: Array) -> None:
        """For rows whose allowed arms have changed in place."""
        self._stale_at[rows] = self._fresh_until = 0

    @property
    def stale_at(self) -> int:
        return self._fresh_until

    def draw_stretch(self, distribution: Distribution, times: Array) -> Array:
        """What `choose` would give at each of the times, (times, trials, agents)."""
        return distribution.draw_many(self._stream.at(times))

    def choose_for_visitor(
        self, t: int, pending: Pending, among: frozenset[int] | None, context: list[float], uniform: float | None
    ) -> Choice:
        """`choose_one` with a context, or with a random number of the visitor's own."""
        learner = self._learner
        learner.limit_queue()
        self._renew_stale_rows(t, pending)
        uniform = self._stream.one_at(t) if uniform is None else uniform
        if not context:
            distribution = self._distribution(t, pending, among)
        elif self._in_lists is not None:
            rule, arms = self._in_lists
            arms = arms if among is None else [arm for arm in arms if arm in among]
            return draw_from_list(arms, rule.for_one(context, arms), uniform)
        else:
            distribution = self._for_visitors(t, pending, self._allowed(among), np.array(context, ndmin=3))
        arm, probability = distribution.draw_one(uniform)
        return arm, probability, distribution.kept if learner.needs_probabilities else None

    def _for_visitors(self, t: int, pending: Pending, allowed: Array | None, context: Array | None) -> Distribution:
        learner = self._learner
        if context is None:
            context = np.full((*learner.rows.shape[:2], len(learner.spec.context)), np.nan)
        allowed = learner.situation.allowed if allowed is None else allowed
        return Distribution(self._asked(self._by_the_rule, allowed, t, pending, context))

    def _by_the_rule(self, allowed: Array, t: int, pending: Pending, context: Array) -> Array:
        if self._rule is None:
            learner = self._learner
            self._rule = learner.policy.for_visitors(learner.situation_at(t, pending))
            if isinstance(self._rule, RuleWithLists) and allowed.size <= _MOST_IN_LISTS and not learner.spec.finished:
                self._in_lists = self._rule, np.flatnonzero(learner.situation.allowed).tolist()
        return self._rule(context, allowed)

    def _allowed(self, among: frozenset[int] | None) -> Array:
        allowed = self._learner.situation.allowed
        if among is None:
            return allowed
        given = np.zeros_like(allowed)
        given[..., list(among)] = True
        return given & allowed

    def choose_one(self, t: int, pending: Pending, among: frozenset[int] | None) -> Choice:
        """`choose` for a single row. One of `among` must be allowed.

        It draws ahead, as NumPy's fixed costs would double the time of a decision and its reward (benchmarks.peers).
        """
        learner = self._learner
        queued = learner.dequeued + len(learner.queue)
        if t >= self._drawn_until or queued >= self._fresh_until_queued or learner.version != self._version:
            learner.limit_queue()
            self._renew_stale_rows(t, pending)
            self._drawn, self._drawn_until = {}, min(self._fresh_until, t + 2048)
        return (self._drawn.get(among) or self._draw_ahead(t, pending, among))[t - self._drawn_until]

    def _draw_ahead(self, t: int, pending: Pending, among: frozenset[int] | None) -> list[Choice]:
        distribution = self._distribution(t, pending, among)
        arms = distribution.draw(self._stream.uniforms(np.arange(t, self._drawn_until))).ravel()
        probabilities, counts = distribution.probabilities, np.bincount(arms)
        kept, choices = distribution.kept if self._learner.needs_probabilities else None, np.empty(len(counts), object)
        for arm in counts.nonzero()[0].tolist():
            choices[arm] = arm, probabilities.item(arm), kept
        self._drawn[among] = choices.take(arms).tolist()
        return self._drawn[among]

    def _distribution(self, t: int, pending: Pending, among: frozenset[int] | None) -> Distribution:
        if among not in self._kept:
            situation = self._learner.situation_at(t, pending)
            if among is not None:
                situation = replace(situation, allowed=self._allowed(among))
            if len(self._kept) >= _MOST_KEPT:
                self._kept, self._drawn = {}, {}
            self._kept[among] = Distribution(self._weights(situation))
        return self._kept[among]

    def _renew_stale_rows(self, t: int, pending: Pending) -> None:
        learner = self._learner
        queued = learner.dequeued + len(learner.queue)
        if t < self._fresh_until and queued < self._fresh_until_queued and learner.version == self._version:
            return
        until, self._rule, self._in_lists = learner.policy.stale_at(learner.spec, t), None, None
        learner.advance()
        self.on_renewal()
        renewed, self._version, self._drawn_until = learner.version != self._version, learner.version, -1
        if until <= t + 1 and (renewed or t >= self._all_stale_at):  # as for most policies, which keep nothing
            self._stale_at[...] = self._fresh_until = self._all_stale_at = until
            self._kept = {}
            return
        stale = (t >= self._stale_at) | renewed
        outcomes = learner.tally.counts.sum(-1)
        stale |= outcomes >= self._stale_at_outcomes
        self._stale_at[stale] = until
        np.add(outcomes, until - t, out=self._stale_at_outcomes, where=stale)
        self._fresh_until, self._all_stale_at = int(self._stale_at.min()), int(self._stale_at.max())
        self._fresh_until_queued = queued + QUEUE_ITEMS * int((self._stale_at_outcomes - outcomes).min())
        if every(stale) or None not in self._kept:
            self._kept = {}
        elif some(stale):  # in a simulation, where rewards reach the rows at different times
            situation, weights = learner.situation_at(t, pending), self._kept[None].weights.astype(float)
            if situation.state or situation.memories:  # These cannot be cut into rows.
                weights[stale] = self._weights(situation)[stale]
            else:
                weights[stale] = self._weights(_some_rows(situation, stale))[:, 0]
            self._kept[None] = Distribution(weights)

    def _weights(self, s: Situation) -> Array:
        policy = self._learner.policy
        return self._asked(
            lambda arms: policy.probabilities(s if arms is s.allowed else replace(s, allowed=arms)), s.allowed
        )

    def _asked(self, ask: Callable[..., Array], allowed: Array, *more: object) -> Array:
        """The policy's weights of the allowed arms. A finished experiment serves its arm wherever that is allowed."""
        spec = self._learner.spec
        if spec.finished is not None:
            served = allowed & (np.arange(len(spec.arms)) == spec.arm_index[spec.finished])
            allowed = np.where(served.any(-1, keepdims=True), served, allowed)
            if served.any(-1).all():
                return allowed
        try:
            weights: Array = ask(allowed, *more) * allowed
        except FedbanditError:
            raise
        except Exception as error:  # a user's policy may raise anything
            cause = described(error, type(self._learner.policy).__module__)
            raise FedbanditError(f"the policy {spec.policy_name} failed: {cause}") from error
        if weights.shape != allowed.shape:
            raise FedbanditError(f"the policy {spec.policy_name} gave the shape {weights.shape}: not one per arm")
        return weights


@dataclass(frozen=True)
class _SomeRows:
    numbers: RandomNumbers | None
    marked: Array

    def uniforms(self, pulls: Array) -> Array:
        assert self.numbers
        return self.numbers.uniforms(pulls)[self.marked][:, None]

    def normals(self, pulls: Array) -> Array:
        assert self.numbers
        return self.numbers.normals(pulls)[self.marked][:, None]


def _some_rows(s: Situation, marked: Array) -> Situation:
    """The situation of the marked rows alone, each as a trial with one agent."""

    def cut(values: Array) -> Array:
        rows: Array = np.broadcast_to(values, s.allowed.shape)[marked][:, None]
        return rows

    arrays = cut(s.pending), s.decisions[marked][:, None], cut(s.observes), cut(s.allowed)
    return Situation(
        s.spec,
        s.t,
        s.tally.map(cut),
        s.sent.map(cut),
        s.view.map(cut),
        *arrays,
        {},
        _random=_SomeRows(s._random, marked),
    )
