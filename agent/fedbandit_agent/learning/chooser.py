"""The one way to decide. An application's `decide`, a pulled source and the simulator all choose here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError

from ..policies import Situation
from .kept_probabilities import to_keep
from .learner import QUEUE_ITEMS, Learner
from .randomness import Stream
from .sampler import Distribution

Pending = Sequence[int] | Array
"""For each arm, the decisions whose rewards are awaited."""
Choice = tuple[int, float, bytes | None]
"""A single row's arm, that arm's probability, and all arms' if a statistic needs them."""
_MOST_KEPT = 64
"""How many different sets of arms have their distribution kept."""


class Chooser:
    """It asks the policy for a distribution, and draws from that until it is stale.

    A row's is stale at the time that the policy's `valid_until` names, once as many outcomes have come as there were
    decisions to go until then, and with a new view or revision.
    """

    def __init__(self, learner: Learner, salt: str = "") -> None:
        self._learner = learner
        self._stream = Stream(learner.spec.seed, learner.rows.trials, learner.rows.names, "choice" + salt)
        self._kept: dict[frozenset[int] | None, Distribution] = {}
        self._drawn: dict[frozenset[int] | None, list[Choice]] = {}
        """For a single row, by set of arms: the choices of the times before `_drawn_until`, the latest first."""
        self._version = self._drawn_until = self._all_stale_at = -1
        self._stale_at, self._stale_at_outcomes = np.zeros((2, *learner.rows.shape[:2]))
        self._fresh_until, self._fresh_until_queued = 0, 0
        """No row is stale before both of these, which spares most decisions a look at every row."""

    def choose(self, t: int, pending: Pending, allowed: Array | None = None) -> tuple[Array, Distribution]:
        """Each row's arm at time t. `allowed` narrows each row's arms for this decision, leaving at least one."""
        if allowed is None:
            self._renew_stale_rows(t, pending)
            distribution = self._distribution(t, pending, None)
        else:
            distribution = Distribution(self._weights(replace(self._learner.situation_at(t, pending), allowed=allowed)))
        return distribution.draw(self._stream.at(t)), distribution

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
        return (self._drawn.get(among) or self._draw_ahead(t, pending, among))[self._drawn_until - 1 - t]

    def _draw_ahead(self, t: int, pending: Pending, among: frozenset[int] | None) -> list[Choice]:
        distribution = self._distribution(t, pending, among)
        arms = distribution.draw(self._stream.uniforms(np.arange(self._drawn_until - 1, t - 1, -1))).ravel().tolist()
        probabilities = distribution.probabilities
        kept = to_keep(probabilities) if self._learner.needs_probabilities else None
        choices = {arm: (arm, probabilities.item(arm), kept) for arm in set(arms)}
        self._drawn[among] = [*map(choices.__getitem__, arms)]
        return self._drawn[among]

    def _distribution(self, t: int, pending: Pending, among: frozenset[int] | None) -> Distribution:
        if among not in self._kept:
            situation = self._learner.situation_at(t, pending)
            if among is not None:
                given = np.isin(range(len(situation.spec.arms)), list(among))
                situation = replace(situation, allowed=situation.allowed & given)
            if len(self._kept) >= _MOST_KEPT:
                self._kept, self._drawn = {}, {}
            self._kept[among] = Distribution(self._weights(situation))
        return self._kept[among]

    def _renew_stale_rows(self, t: int, pending: Pending) -> None:
        learner = self._learner
        queued = learner.dequeued + len(learner.queue)
        if t < self._fresh_until and queued < self._fresh_until_queued and learner.version == self._version:
            return
        until = learner.policy.valid_until(t, len(learner.spec.arms))
        renewed, self._version, self._drawn_until = learner.version != self._version, learner.version, -1
        if until <= t + 1 and (renewed or t >= self._all_stale_at):  # as for most policies, which keep nothing
            self._stale_at[...] = self._fresh_until = self._all_stale_at = until
            self._kept = {}
            return
        stale = (t >= self._stale_at) | renewed
        outcomes = learner.tally.counts.sum(-1)
        stale |= outcomes >= self._stale_at_outcomes
        self._stale_at[stale], self._stale_at_outcomes[stale] = until, outcomes[stale] + (until - t)
        self._fresh_until, self._all_stale_at = int(self._stale_at.min()), int(self._stale_at.max())
        self._fresh_until_queued = queued + QUEUE_ITEMS * int((self._stale_at_outcomes - outcomes).min())
        if stale.all():
            self._kept = {}
        elif stale.any():  # in a simulation, where rewards reach the rows at different times
            situation, weights = learner.situation_at(t, pending), self._kept[None].weights.astype(float)
            if situation.state:  # A policy's own memory cannot be cut into rows.
                weights[stale] = self._weights(situation)[stale]
            else:
                weights[stale] = self._weights(_some_rows(situation, stale))[:, 0]
            self._kept[None] = Distribution(weights)

    def _weights(self, situation: Situation) -> Array:
        """The policy's weights of the allowed arms. A finished experiment serves its arm wherever that is allowed."""
        spec = situation.spec
        if spec.finished is not None:
            served = situation.allowed & (np.arange(len(spec.arms)) == spec.arm_index[spec.finished])
            situation = replace(situation, allowed=np.where(served.any(-1, keepdims=True), served, situation.allowed))
            if served.any(-1).all():
                return situation.allowed
        try:
            weights: Array = self._learner.policy.probabilities(situation) * situation.allowed
        except FedbanditError:
            raise
        except Exception as error:  # a user's policy may raise anything
            raise FedbanditError(f"the policy {spec.policy_name} failed: {error!r}") from error
        if weights.shape != situation.allowed.shape:
            raise FedbanditError(f"the policy {spec.policy_name} gave the shape {weights.shape}: not one per arm")
        return weights


def _some_rows(s: Situation, marked: Array) -> Situation:
    """The situation of the marked rows alone, each as a trial with one agent."""

    def cut(values: Array) -> Array:
        rows: Array = np.broadcast_to(values, s.allowed.shape)[marked][:, None]
        return rows

    arrays = cut(s.pending), s.decisions[marked][:, None], cut(s.observes), cut(s.allowed)
    return Situation(s.spec, s.t, s.tally.map(cut), s.sent.map(cut), s.view.map(cut), *arrays, state={})
