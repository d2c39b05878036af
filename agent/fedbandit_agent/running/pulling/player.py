"""Playing rounds: choose, pull the source, and learn. Agents and the simulator both play through this."""

from collections.abc import Iterator

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, cells_of, flat

from ...learning.chooser import Chooser
from ...learning.learner import Learner
from ...sources import Rewards
from .late_rewards import LateRewards

Pulls = tuple[Array, Array]
"""Each row's arm (`NO_ARM` if it sat out) and reward (NaN if it saw none)."""


class Player:
    """Its rows decide every `gap` rounds.

    With `one_pass`, a pair whose rewards have run out is not chosen again, so that every reward gets pulled.
    """

    def __init__(self, learner: Learner, chooser: Chooser, rewards: Rewards, gap: int, one_pass: bool) -> None:
        self.learner, self.spec, self.rewards = learner, learner.spec, rewards
        self._chooser, self.gap, self._one_pass = chooser, gap, one_pass
        rows, situation = learner.rows, learner.situation
        self.pulls = np.zeros(rows.shape, order=rows.order)
        """How often each arm has been pulled here, observed or not."""
        self._observes = None if rows.observes.all() else flat(situation.observes)
        self.supply = None if rewards.supply is None else rewards.supply * (situation.observes & situation.allowed)
        """The rewards that each pair can have, if they run out."""
        self._late = None if rewards.mean_delay is None else LateRewards(learner, rewards.mean_delay, gap)
        self._pending = np.zeros(rows.shape[-1]) if self._late is None else self._late.pending

    def opening(self) -> Iterator[Pulls]:
        """Round 0 of lockstep: if the policy has an opening, each agent pulls each arm that it can see, in order."""
        if self.learner.policy.opening:
            self.rewards.go_to(0)
            usable = self.learner.situation.observes & self.learner.situation.allowed
            for arm in range(usable.shape[-1]):
                arms, rewards = self._pull(np.where(usable[..., arm], arm, NO_ARM), -1 - arm)
                self.learner.learn(arms, rewards, 0, None)
                yield arms, rewards

    def play(self, round: int) -> Pulls:
        """One decision of every row. A site with no rewards left sits out."""
        t = round // self.gap if self.spec.sync.mode == "live" else round
        self.rewards.go_to(round)
        if self._late is not None:
            self._late.deliver()
        if self.supply is None:
            arms, distribution = self._chooser.choose(t, self._pending)
        else:
            allowed, left = self.learner.situation.allowed, self.learner.tally.counts < self.supply
            idle = ~left.any(-1, keepdims=True)
            arms, distribution = self._chooser.choose(t, self._pending, allowed & (left | idle | (not self._one_pass)))
            arms = np.where(left.any(-1), arms, NO_ARM)
        arms, rewards = self._pull(arms, t)
        probabilities = distribution.probabilities if self.learner.needs_probabilities else None
        (self._late or self.learner).learn(arms, rewards, round, probabilities)
        return arms, rewards

    def _pull(self, arms: Array, step: int) -> Pulls:
        if arms.size == 1:
            return self._pull_one(arms, step)
        active = arms != NO_ARM
        pulled = np.maximum(arms, 0)
        cells = cells_of(self.pulls, pulled)
        seen = active if self._observes is None else active & self._observes[cells]
        rewards = self.rewards.pull(pulled, step, None if self.supply is None else self.learner.tally.counts)
        flat(self.pulls)[cells] += active
        self.learner.situation.decisions += active
        return arms, rewards if seen.all() else np.where(seen, rewards, np.nan)

    def _pull_one(self, arms: Array, step: int) -> Pulls:
        """A real agent's. A source that acts is not asked for a stand-in arm, as the rows of a simulation do."""
        if (arm := arms.item()) == NO_ARM:
            return arms, np.full((1, 1), np.nan)
        rewards = self.rewards.pull(arms, step, None if self.supply is None else self.learner.tally.counts)
        self.pulls[0, 0, arm] += 1
        self.learner.situation.decisions[0, 0] += 1
        return arms, rewards if self._observes is None or self._observes[arm] else np.full((1, 1), np.nan)
