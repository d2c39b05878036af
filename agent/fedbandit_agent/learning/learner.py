"""The learner: a policy with its tally and last view. An agent has one of one row; the simulator's have thousands."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, every
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally

from ..policies import Policy, Situation
from .randomness import Stream
from .rows import Rows
from .sampler import cumulative, draw, sample

NO_ARM = -1
"""The choice of a row that has no arm to choose."""


class Learner:
    """Rewards, tallies and views go in and out in the user's own sign; inside `situation`, larger is better."""

    def __init__(self, spec: Spec, policy: Policy, rows: Rows, salt: str = "") -> None:
        self.spec, self.policy, self.rows = spec, policy, rows
        self.stream = Stream(spec.seed, rows.trials, rows.names, "choice" + salt)
        self.situation = Situation(
            spec=spec,
            t=1,
            tally=Tally.empty(rows.shape, rows.order),
            sent=Tally.empty(rows.shape, rows.order),
            view=View.empty(len(spec.arms), policy.view_fields, spec.sync.extras),
            pending=np.zeros(len(spec.arms)),
            decisions=np.zeros(rows.shape[:2], order=rows.order),
            observes=rows.spread(rows.observes),
            allowed=rows.spread(rows.allowed),
            state={},
        )
        self._minimises = spec.reward.goal == "min"
        self._table = np.empty(0)
        self._stale_at = 0

    def weights(self, t: int, allowed: Array | None = None) -> Array:
        """The policy's weights at time t. `allowed` narrows the agent's own arms, and must leave each row one."""
        self.situation.t = t
        situation = self.situation if allowed is None else replace(self.situation, allowed=allowed)
        try:
            weights: Array = self.policy.probabilities(situation) * situation.allowed
        except FedbanditError:
            raise
        except Exception as error:  # a user's policy may raise anything
            raise FedbanditError(f"the policy {self.spec.policy_name} failed: {error!r}") from error
        if weights.shape != self.rows.shape:
            raise FedbanditError(f"the policy {self.spec.policy_name} gave the shape {weights.shape}: not one per arm")
        return weights

    def choose(self, t: int, among: Array | None = None) -> Array:
        """Each row's arm at time t, `NO_ARM` where `among` leaves it none."""
        if among is not None:
            among = among & self.situation.allowed
            idle: Any = ~among.any(-1, keepdims=True)
            weights = self.weights(t, among | (idle & self.situation.allowed))
            return np.where(idle[..., 0], NO_ARM, draw(weights, self.stream.at(t)))
        if t >= self._stale_at:
            weights, stale_at = self.weights(t), self.policy.valid_until(t, len(self.spec.arms))
            if stale_at <= t + 1:
                return draw(weights, self.stream.at(t))
            self._table, self._stale_at = cumulative(weights), stale_at
        return sample(self._table, self.stream.at(t))

    def record(self, arms: Array, rewards: Array) -> None:
        """Count each row's decision, and its reward unless that is NaN."""
        self.situation.decisions += arms != NO_ARM
        cells = self.rows.cells(arms).ravel(self.rows.order)
        rewards = rewards.ravel(self.rows.order)
        if not every(seen := rewards == rewards):
            cells, rewards = cells[seen], rewards[seen]
        counts, means, variances = map(self.rows.flat, self.situation.tally)
        self._update(counts, means, variances, cells, rewards)

    def record_one(self, arm: int, reward: float) -> None:
        """`record` for a single row, where the same arithmetic is far quicker on numbers than on arrays of one."""
        situation, tally = self.situation, self.situation.tally
        situation.decisions[0, 0] += 1
        if reward == reward:
            self._update(tally.counts.data, tally.means.data, tally.variances.data, (0, 0, arm), reward)

    def _update(self, counts: Any, means: Any, variances: Any, cells: Any, rewards: Any) -> None:
        """Welford's update."""
        if self._minimises:
            rewards = 0.0 - rewards
        count, mean, variance = counts[cells] + 1, means[cells], variances[cells]
        step = rewards - mean
        mean += step / count
        counts[cells], means[cells] = count, mean
        variances[cells] = variance + (step * (rewards - mean) - variance) / count

    def add(self, rewards: Tally) -> None:
        """Count rewards whose decisions are counted already."""
        self.situation.tally = self.situation.tally.plus(rewards.signed(self.spec.reward.sign))

    @property
    def tally(self) -> Tally:
        """A copy of the tally, for a report or for saving."""
        return self.situation.tally.signed(self.spec.reward.sign).copy()

    @tally.setter
    def tally(self, tally: Tally) -> None:
        self.situation.tally = Tally(*(self.rows.spread(values) for values in tally.signed(self.spec.reward.sign)))

    def extras(self) -> dict[str, Array]:
        """The policy's further arrays for a report."""
        extras = self.policy.extras(self.situation)
        if extras.keys() != self.spec.sync.extras.keys():
            raise FedbanditError(
                f"the policy shares the extras {list(extras)}, but [sync] extras declares {list(self.spec.sync.extras)}"
            )
        return {name: self.rows.spread(values).astype(float) for name, values in extras.items()}

    def receive(self, view: View, sent: Tally) -> None:
        """Take the view that answered the report of `sent`."""
        sign = self.spec.reward.sign
        self.situation.view, self.situation.sent = view.signed(sign), sent.signed(sign)
        self._stale_at = 0
