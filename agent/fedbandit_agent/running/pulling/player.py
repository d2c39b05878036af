"""Playing rounds: a learner chooses, a source rewards. Agents and the simulator both play through this."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, every

from ...learning.learner import NO_ARM, Learner
from ...sources import Rewards

Pulls = tuple[Array, Array]
"""Each row's arm (`NO_ARM` if it sat out) and reward (NaN if it saw none)."""


class Player:
    """With `one_pass`, a pair whose rewards have run out is not chosen again, so that every reward gets pulled."""

    def __init__(self, learner: Learner, rewards: Rewards, one_pass: bool = False) -> None:
        self.learner, self.rewards, self._one_pass = learner, rewards, one_pass
        rows, situation = learner.rows, learner.situation
        self.pulls = np.zeros(rows.shape, order=rows.order)
        """How often each arm has been pulled here, observed or not."""
        self._observes = None if rows.observes.all() else rows.flat(situation.observes)
        self.supply = None if rewards.supply is None else rewards.supply * (situation.observes & situation.allowed)
        """The rewards that each pair can have, if they run out."""

    def opening(self) -> Iterator[Pulls]:
        """Round 0 of lockstep: if the policy has an opening, each agent pulls each arm that it can see, in order."""
        if self.learner.policy.opening:
            usable = self.learner.situation.observes & self.learner.situation.allowed
            for arm in range(usable.shape[-1]):
                yield self._pull(np.where(usable[..., arm], arm, NO_ARM), -1 - arm)

    def play(self, t: int) -> Pulls:
        """One decision of every row. A site with no rewards left sits out."""
        among: Any = None
        if self.supply is not None:
            left = self.learner.situation.tally.counts < self.supply
            among = left if self._one_pass else left.any(-1, keepdims=True)
        return self._pull(self.learner.choose(t, among), t)

    def _pull(self, arms: Array, step: int) -> Pulls:
        if arms.size == 1:
            return self._pull_one(arms, step)
        rows = self.learner.rows
        active, pulled = arms != NO_ARM, np.maximum(arms, 0)
        cells = rows.cells(pulled)
        seen = active if self._observes is None else active & self._observes[cells]
        rewards = self.rewards.pull(pulled, step, self.learner.situation.tally.counts)
        if not every(seen):
            rewards = np.where(seen, rewards, np.nan)
        rows.flat(self.pulls)[cells] += active
        self.learner.record(arms, rewards)
        return arms, rewards

    def _pull_one(self, arms: Array, step: int) -> Pulls:
        """The same for a real agent's one row, on numbers rather than arrays of one."""
        arm = arms.item()
        if arm == NO_ARM:  # a source that acts must not be asked for a stand-in arm
            return arms, np.full(arms.shape, np.nan)
        rewards = self.rewards.pull(arms, step, self.learner.situation.tally.counts)
        if self._observes is not None and not self._observes[arm]:
            rewards = np.full(arms.shape, np.nan)
        self.pulls[0, 0, arm] += 1
        self.learner.record_one(arm, rewards.item())
        return arms, rewards
