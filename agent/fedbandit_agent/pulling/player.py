"""Playing rounds: choose, pull the source, and learn. Agents and the simulator both play through this."""

from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, cells_of, flat
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..deciding.chooser import Chooser
from ..deciding.distribution import Distribution
from ..learning.learner import Learner
from ..learning.outcome import Outcome
from ..sources import Rewards
from .late_rewards import LateRewards

_LONGEST_STRETCH = 256


class Pulls(NamedTuple):
    """Some rounds, with each row's pull in each of them, (rounds, trials, agents)."""

    rounds: range
    arms: Array
    """`NO_ARM` where a row sat out."""
    rewards: Array
    """NaN where a row saw none."""


class Player:
    """Its rows decide every `gap` rounds. While their probabilities stand still, it plays a stretch of rounds at once.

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
        self.learner, self.spec, self.rewards, self.gap = learner, learner.spec, rewards, gap
        self._chooser, self._one_pass, self._clock = chooser, one_pass, clock
        spec, rows, situation = learner.spec, learner.rows, learner.situation
        self.pulls = np.zeros(rows.shape, order=rows.order)
        """How often each arm has been pulled here, observed or not."""
        usable = situation.observes & situation.allowed
        self.supply = None if rewards.supply is None else rows.spread(rewards.supply * usable)
        """The rewards that each pair can have, if they run out."""
        self._late = None if rewards.mean_delay is None else LateRewards(learner, rewards.mean_delay, gap)
        self._late_metrics = [
            LateRewards(learner, d, gap, name) for name in sorted(spec.metrics) if (d := rewards.mean_delay)
        ]
        self._pending = np.zeros(rows.shape[-1]) if self._late is None else self._late.pending
        self._rounds_in_a_time = gap if spec.sync.mode == "live" else 1
        """The policy's time is the round; but live, it is the agent's own count of decisions."""
        varies_by_round = self._late or spec.context or spec.half_life_seconds
        self._plays_stretches = rewards.pulls_many and not varies_by_round

    def renews_at(self, round: int) -> bool:
        return round // self._rounds_in_a_time >= self._chooser.first_stale_at

    def opening(self) -> Iterator[Pulls]:
        """Round 0 of lockstep: if the policy has an opening, each agent pulls each arm that it can see, in order."""
        if self.learner.policy.opening:
            self.rewards.go_to(0)
            usable = self.learner.situation.observes & self.learner.situation.allowed
            for arm in range(usable.shape[-1]):
                pulls = self._pull(range(1), range(-1 - arm, -arm), np.where(usable[None, ..., arm], arm, NO_ARM))
                self.learner.learn(
                    Outcome(np.full(usable.shape[:2], arm), pulls.rewards[0], np.zeros(usable.shape[:2]))
                )
                yield pulls

    def play(self, first: int, last: int) -> Pulls:
        """Play the round `first`, and those up to `last` for which the probabilities and the true means stand."""
        rounds, step = self._stretch(first, last), self._rounds_in_a_time
        times = range(first // step, rounds[-1] // step + 1, self.gap // step)
        self.rewards.go_to(first)
        context = self.rewards.context(times[0]) if self.spec.context else None
        for outcome in self._late.close() if self._late else ():
            self.learner.learn(outcome)
        for outcome in (outcome for late in self._late_metrics for outcome in late.close()):
            self.learner.note(outcome)
        has_rewards_left = self._rows_with_rewards_left()
        now = self._clock() if self._clock else first
        arms, distribution = self._chooser.choose(times, now, self._pending, context=context)
        if has_rewards_left is not None:
            arms = np.where(has_rewards_left, arms, NO_ARM)
        pulls = self._pull(rounds, times, arms)
        self._learn(pulls, times[0], distribution, context)
        return pulls

    def _stretch(self, first: int, last: int) -> range:
        """The most rounds that may be played at once."""
        if not self._plays_stretches:
            return range(first, first + 1)
        changes = self.rewards.change_rounds
        next_change = changes[place] if (place := bisect(changes, first)) < len(changes) else last + 1
        return range(first, min(last + 1, next_change), self.gap)[:_LONGEST_STRETCH]

    def _rows_with_rewards_left(self) -> Array | None:
        """A mask, if rewards can run out. In one pass, a pair without any is no longer allowed; but a row with none at
        all keeps its arms, as every row must have one."""
        if self.supply is None:
            return None
        left, allowed = self.learner.tally.counts < self.supply, self.learner.situation.allowed
        if self._one_pass and (spent := allowed & ~left & left.any(-1, keepdims=True)).any():
            allowed &= ~spent
            self._chooser.mark_stale(np.asarray(spent.any(-1)))
        return np.asarray(left.any(-1))

    def _pull(self, rounds: range, times: range, arms: Array) -> Pulls:
        """Pull the arms of the first rounds. It ends with a round in which some pair's rewards run out, as that may
        change what is played next."""
        active, cells, taken = arms[0] != NO_ARM, cells_of(self.pulls, np.maximum(arms, 0)), None
        if self.supply is not None:
            taken = flat(self.learner.tally.counts)[cells] + _earlier_repeats(cells)
            ends = np.flatnonzero((taken + 1 == flat(self.supply)[cells]).any((1, 2)))
            arms, cells, taken = (values[: ends[0] + 1 if len(ends) else None] for values in (arms, cells, taken))
        # A row that sits out pulls the first arm in vain; but a source that acts is never asked for that.
        if not active.any():
            rewards = np.full(arms.shape, np.nan)
        elif len(arms) > 1:
            rewards = self.rewards.pull(np.maximum(arms, 0), times[: len(arms)], taken)  # type: ignore[arg-type]
        else:
            rewards = self.rewards.pull(np.maximum(arms[0], 0), times[0], None if taken is None else taken[0])[None]
        np.add.at(flat(self.pulls), cells[:, active].ravel(), 1.0)
        self.learner.count_decisions(len(arms) * active)
        seen = active & flat(self.learner.situation.observes)[cells]
        return Pulls(rounds[: len(arms)], arms, np.where(seen, rewards, np.nan))

    def _learn(self, pulls: Pulls, t: int, distribution: Distribution, context: Array | None) -> None:
        learner, arms = self.learner, np.maximum(pulls.arms, 0)
        if len(arms) > 1:
            table, times = (distribution.probabilities * learner.rows.observes)[None], np.array(pulls.rounds)
            learner.learn_stretch(Outcomes(arms, pulls.rewards, times[:, None, None], table, np.zeros_like(times)))
            return
        rewards, time = pulls.rewards[0], np.full(arms.shape[1:], pulls.rounds[0])
        probabilities = distribution.probabilities if learner.needs_probabilities else None
        outcome = Outcome(arms[0], rewards, time, probabilities, context)
        if self._late:
            learner.note(self._late.open(outcome, pulls.rounds[0]))
        else:
            learner.learn(outcome)
        if self.spec.metrics and (values := self.rewards.metrics(arms[0], t)) is not None:
            values = np.where(np.isnan(rewards)[..., None], np.nan, values)
            for place, late in enumerate(self._late_metrics):
                late.open(replace(outcome, reward=values[..., place]), pulls.rounds[0])
            if not self._late_metrics:
                learner.learn(replace(outcome, reward=np.full(rewards.shape, np.nan), metrics=values))


def _earlier_repeats(cells: Array) -> Array:
    """For each pull of a stretch, how many earlier ones were of the same cell."""
    order = cells.argsort(0, kind="stable")
    ranked, places = np.take_along_axis(cells, order, 0), np.arange(len(cells))[:, None, None]
    firsts = np.maximum.accumulate(places * (np.diff(ranked, axis=0, prepend=-1) != 0))
    repeats = np.empty_like(order)
    np.put_along_axis(repeats, order, places - firsts, 0)
    return repeats
