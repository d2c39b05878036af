"""Playing rounds: choose, pull the source, and learn. Agents and the simulator both play through this."""

from bisect import bisect
from collections.abc import Callable, Iterator

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, cells_of, every, flat, some

from ..deciding.chooser import Chooser
from ..deciding.distribution import Distribution
from ..learning.decisions.particulars import Particulars
from ..learning.learner import Learner
from ..sources import Rewards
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
        usable = situation.observes & situation.allowed
        self.supply = None if rewards.supply is None else rows.spread(rewards.supply * usable)
        """The rewards that each pair can have, if they run out."""
        self._late = None if rewards.mean_delay is None else LateRewards(learner, rewards.mean_delay, gap)
        self._pending = np.zeros(rows.shape[-1]) if self._late is None else self._late.pending
        self._rounds_in_a_step = gap if self.spec.sync.mode == "live" else 1
        """Of the policy's time."""
        self._plays_stretches = rewards.pulls_many and not (self._late or self.spec.context or learner.half_life)

    def time_of(self, round: int) -> int:
        """The policy's: live, that is the agent's own count of decisions."""
        return round // self._rounds_in_a_step

    def renews_at(self, round: int) -> bool:
        return self.time_of(round) >= self._chooser.stale_at

    def play_stretch(self, first: int, last: int) -> tuple[Array, Array, Array]:
        """As `play`, from the round `first` for as long as the probabilities and the true means stand, and at most to
        `last`. It gives the rounds that it has played, and their arms and rewards.
        """
        if self._plays_stretches and last - first >= _SHORTEST_STRETCH * self.gap:
            left = self._rewards_left()
            distribution = self._chooser.standing(self.time_of(first), self._pending)
            stale_round = self._chooser.stale_at * self._rounds_in_a_step
            changes = self.rewards.change_rounds
            next_change = changes[place] if (place := bisect(changes, first)) < len(changes) else last + 1
            stop = min(last + 1, stale_round, next_change, first + _LONGEST_STRETCH * self.gap)
            rounds = np.arange(first, stop, self.gap)
            if len(rounds) >= _SHORTEST_STRETCH:
                return self._play_together(rounds, distribution, left)
        arms, rewards = self.play(first)
        return np.array([first]), arms[None], rewards[None]

    def play_each(self, rounds: range) -> Iterator[Pulls]:
        """`play` for each of the rounds, which are `gap` apart. It may have played a stretch ahead."""
        while rounds:
            if self._plays_stretches and self._keeps_probabilities(rounds[0]):
                played, arms, rewards = self.play_stretch(rounds[0], rounds[-1])
                yield from zip(arms, rewards, strict=True)
                rounds = rounds[len(played) :]
            else:
                yield self.play(rounds[0])
                rounds = rounds[1:]

    def _keeps_probabilities(self, round: int) -> bool:
        t = self.time_of(round)
        return self.learner.policy.stale_at(self.spec, t) > t + 1

    def _play_together(
        self, rounds: Array, distribution: Distribution, left: Array | None
    ) -> tuple[Array, Array, Array]:
        """It ends with a round in which some pair's rewards run out, as that may change what is played next."""
        self.rewards.go_to(int(rounds[0]))
        times = rounds // self._rounds_in_a_step
        arms = self._chooser.draw_stretch(distribution, times)
        cells, taken = cells_of(self.pulls, arms), None
        if self.supply is not None:
            taken = flat(self.learner.tally.counts)[cells] + _earlier_repeats(cells)
            ends = np.flatnonzero((taken + 1 == flat(self.supply)[cells]).any((1, 2)))
            length = ends[0] + 1 if len(ends) else len(rounds)
            rounds, times, arms, cells, taken = (values[:length] for values in (rounds, times, arms, cells, taken))
        rewards = self.rewards.pull(arms, times, taken)  # type: ignore[arg-type]
        rewards = rewards if self._observes is None else np.where(self._observes[cells], rewards, np.nan)
        active = np.ones(arms.shape[1:], bool) if left is None else np.asarray(left.any(-1))
        pulled = flat(cells) if every(active) else cells[:, active].ravel()
        flat(self.pulls)[...] += np.bincount(pulled, minlength=self.pulls.size)
        self.learner.situation.decisions += len(rounds) * active
        self.learner.learn_stretch(arms, rewards, rounds, distribution.probabilities)
        return rounds, arms if every(active) else np.where(active, arms, NO_ARM), rewards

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
        left = self._rewards_left()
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

    def _rewards_left(self) -> Array | None:
        """A mask of the pairs that have some, if they can run out. In one pass, the others are no longer allowed; but a
        row with none at all keeps its arms, as every row must have one."""
        if self.supply is None:
            return None
        left: Array = self.learner.tally.counts < self.supply
        allowed = self.learner.situation.allowed
        if self._one_pass and some(spent := allowed & ~left) and some(spent := spent & left.any(-1, keepdims=True)):
            allowed &= ~spent
            self._chooser.renew(np.asarray(spent.any(-1)))
        return left

    def _pull(self, arms: Array, step: int) -> Pulls:
        if arms.size == 1:
            return self._pull_one(arms, step)
        active = arms != NO_ARM
        pulled = np.maximum(arms, 0)
        cells = cells_of(self.pulls, pulled)
        seen = active if self._observes is None else active & self._observes[cells]
        rewards = self.rewards.pull(
            pulled, step, None if self.supply is None else flat(self.learner.tally.counts)[cells]
        )
        flat(self.pulls)[cells] += active
        self.learner.situation.decisions += active
        return arms, rewards if seen.all() else np.where(seen, rewards, np.nan)

    def _pull_one(self, arms: Array, step: int) -> Pulls:
        """A real agent's. A source that acts is not asked for a stand-in arm, as the rows of a simulation do."""
        if (arm := arms.item()) == NO_ARM:
            return arms, np.full((1, 1), np.nan)
        rewards = self.rewards.pull(arms, step, None if self.supply is None else self.learner.tally.counts[..., arm])
        self.pulls[0, 0, arm] += 1
        self.learner.situation.decisions[0, 0] += 1
        return arms, rewards if self._observes is None or self._observes[arm] else np.full((1, 1), np.nan)


def _earlier_repeats(cells: Array) -> Array:
    """For each pull of a stretch, how many earlier ones were of the same cell."""
    order = cells.argsort(0, kind="stable")
    ranked, places = np.take_along_axis(cells, order, 0), np.arange(len(cells))[:, None, None]
    firsts = np.maximum.accumulate(places * (np.diff(ranked, axis=0, prepend=-1) != 0))
    repeats = np.empty_like(order)
    np.put_along_axis(repeats, order, places - firsts, 0)
    return repeats
