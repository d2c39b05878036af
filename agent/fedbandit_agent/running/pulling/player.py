"""Playing rounds: choose, pull the source, and learn. Agents and the simulator both play through this."""

from collections.abc import Callable, Iterator

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, cells_of, every, flat, some

from ...learning.chooser import Chooser
from ...learning.learner import Learner, Particulars
from ...sources import Rewards
from .late_rewards import LateRewards

Pulls = tuple[Array, Array]
"""Each row's arm (`NO_ARM` if it sat out) and reward (NaN if it saw none)."""
_SHORTEST_STRETCH, _LONGEST_STRETCH = 3, 256


class Player:
    """Its rows decide every `gap` rounds.

    With `one_pass`, a pair whose rewards have run out is not chosen again, so that every reward gets pulled. Without a
    `clock`, a round is a second.
    """

    def __init__(
        self,
        learner: Learner,
        chooser: Chooser,
        rewards: Rewards,
        gap: int,
        one_pass: bool,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._clock = clock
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
        plain = not (self._late or self.supply is not None or self.spec.context or learner.half_life)
        self._plays_stretches = plain and rewards.pulls_many

    def time_of(self, round: int) -> int:
        """The policy's: live, that is the agent's own count of decisions."""
        return round // self.gap if self.spec.sync.mode == "live" else round

    def renews_at(self, round: int) -> bool:
        return self.time_of(round) >= self._chooser.stale_at

    def play_stretch(self, first: int, last: int) -> tuple[Array, Array, Array]:
        """As `play`, from the round `first` for as long as the probabilities stand, and at most to `last`.

        It gives the rounds that it has played, and their arms and rewards. The true means must not change within them.
        """
        if self._plays_stretches and last - first >= _SHORTEST_STRETCH * self.gap:
            distribution, live = (
                self._chooser.standing(self.time_of(first), self._pending),
                self.spec.sync.mode == "live",
            )
            stop = min(
                last + 1, self._chooser.stale_at * (self.gap if live else 1), first + _LONGEST_STRETCH * self.gap
            )
            if stop - first >= _SHORTEST_STRETCH * self.gap:
                self.rewards.go_to(first)
                rounds = np.arange(first, stop, self.gap)
                arms = self._chooser.draw_stretch(distribution, times := rounds // (self.gap if live else 1))
                rewards, cells = self.rewards.pull(arms, times, None), cells_of(self.pulls, arms)  # type: ignore[arg-type]
                flat(self.pulls)[...] += np.bincount(flat(cells), minlength=self.pulls.size)
                self.learner.situation.decisions += len(rounds)
                rewards = rewards if self._observes is None else np.where(self._observes[cells], rewards, np.nan)
                self.learner.learn_stretch(arms, rewards, rounds, distribution.probabilities)
                return rounds, arms, rewards
        arms, rewards = self.play(first)
        return np.array([first]), arms[None], rewards[None]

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
        t = self.time_of(round)
        self.rewards.go_to(round)
        if self.learner.half_life:
            self.learner.tell_time(self._clock() if self._clock else round)
        context = self.rewards.context(t) if self.spec.context else None
        if self._late is not None:
            self._late.deliver()
        left = None if self.supply is None else self.learner.tally.counts < self.supply
        if left is not None and self._one_pass:
            self._drop_spent_arms(left)
        arms, distribution = self._chooser.choose(t, self._pending, context)
        if left is not None and not every(left):
            arms = np.where(left.any(-1), arms, NO_ARM)
        arms, rewards = self._pull(arms, t)
        probabilities = distribution.probabilities if self.learner.needs_probabilities else None
        more = Particulars(context) if self.spec.context else None
        (self._late or self.learner).learn(arms, rewards, round, probabilities, more)
        if self.spec.metrics and (values := self.rewards.metrics(arms, t)) is not None:
            values = np.where((rewards == rewards)[..., None], values, np.nan)
            self.learner.learn(arms, np.full(arms.shape, np.nan), round, None, Particulars(None, values))
        return arms, rewards

    def _drop_spent_arms(self, left: Array) -> None:
        """A row with no rewards left at all keeps its arms, as every row must have one."""
        allowed = self.learner.situation.allowed
        if some(spent := allowed & ~left) and some(spent := spent & left.any(-1, keepdims=True)):
            allowed &= ~spent
            self._chooser.renew(np.asarray(spent.any(-1)))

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
