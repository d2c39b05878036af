"""`[source] delay`: simulated rewards that arrive late, for many rows at once. A round is one second.

The rules are the ledger's. A reward counts if it arrives within `window` and `grace`. Without `default`, its decision
closes when it arrives; with one, every decision closes when that time has passed. A reward that is too late is counted
as its window closes. Each metric's values are delayed in the same way, by chances of their own.
"""

import math
from dataclasses import replace

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_CELLS
from fedbandit_protocol.experiment.sections import Measure, MetricSpec, RewardSpec
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.outcomes import CLOSED, OPENED, SILENT

from ..learning.learner import Learner
from ..learning.outcome import Outcome
from ..randomness import Stream

_NONE = -1
_LONGEST_DELAY = 37
"""In means. A delay is -ln(1 - u), and 1 - u is at least 2⁻⁵³."""


def most_open(spec: Spec, mean_delay: float, gap: int, measure: RewardSpec | MetricSpec) -> int:
    """For how many decisions of one agent the reward, or a metric, can be awaited at once."""
    seconds = min(_life(spec, measure), spec.horizon or math.inf)
    return int((min(seconds, _LONGEST_DELAY * mean_delay) if _default(spec, measure) is None else seconds) / gap) + 2


def _life(spec: Spec, measure: RewardSpec | MetricSpec) -> float:
    return (measure.window or spec.reward.window) + spec.reward.grace


def _default(spec: Spec, measure: Measure) -> float | None:
    return spec.default_reward if measure is spec.reward else measure.default


class LateRewards:
    """Open decisions lie in a ring, a slot for each. Those of a row that close at the same time form a linked list.

    It delays the rewards, or the values of the one `metric`.
    """

    def __init__(self, learner: Learner, mean_delay: float, gap: int, metric: str | None = None) -> None:
        spec, rows = learner.spec, learner.rows
        measure = spec.reward if metric is None else spec.metrics[metric]
        self._life, self._mean_delay, self._gap = _life(spec, measure), mean_delay, gap
        self._default, self._length = _default(spec, measure), most_open(spec, mean_delay, gap, measure)
        self._is_its_metric = None if metric is None else np.array(sorted(spec.metrics)) == metric
        if self._length * rows.shape[-1] > MAX_CELLS:
            raise InputError("with source.delay, reward.window keeps too many decisions open; shorten it", "window")
        self._delays = Stream(spec.seed, rows.trials, rows.names, "delay" if metric is None else f"delay {metric}")
        self._rows, ring = tuple(np.indices(rows.shape[:2])), (self._length, *rows.shape[:2])
        self._arms, self._rewards, self._times = np.zeros(ring, np.intp), np.zeros(ring), np.zeros(self._length)
        self._in_time = np.zeros(ring, bool)
        self._probabilities = np.zeros((self._length, *rows.shape)) if learner.needs_probabilities else None
        self._newest, self._previous = np.full((2, *ring), _NONE, np.int32)
        """By closing time, the slot of the newest decision that closes then; and by slot, that of the one before."""
        self._contexts = np.full((*ring, len(spec.context)), np.nan)
        self._made = 0
        self.pending = np.zeros(rows.shape, order=rows.order)

    def open(self, outcome: Outcome, time: int) -> Outcome:
        """Take a decision that has just been made, with the outcome that it would have if its reward came at once.
        It gives the news that the decision is open."""
        arms, rewards = np.asarray(outcome.arm), np.asarray(outcome.reward)
        life, slot, observed = self._life, self._made % self._length, ~np.isnan(rewards)
        delays = -self._mean_delay * np.log1p(-self._delays.at(time))
        in_time, waits = delays <= life, np.full(arms.shape, int(life / self._gap) + 1)
        if self._default is None:
            waits = np.where(in_time, np.maximum(np.ceil(delays / self._gap), 1).astype(int), waits)
        self._arms[slot], self._times[slot] = arms, time
        self._rewards[slot], self._in_time[slot] = rewards, in_time
        if self._probabilities is not None:
            self._probabilities[slot] = outcome.probabilities
        if outcome.context is not None:
            self._contexts[slot] = outcome.context
        self.pending[*self._rows, arms] += observed
        closing = (self._made + waits) % self._length, *self._rows
        self._previous[slot] = self._newest[closing]
        # One that waits longer than the ring is long would close after the horizon.
        self._newest[closing] = np.where(observed & (waits < self._length), slot, self._previous[slot])
        self._made += 1
        return replace(outcome, reward=np.full(arms.shape, np.nan), events=OPENED * observed)

    def close(self) -> list[Outcome]:
        """The outcomes of the decisions that close before the next one is made, oldest first."""
        newest, outcomes = self._newest[self._made % self._length], []
        slots, newest[...] = newest.copy(), _NONE
        while (closing := slots != _NONE).any():
            at = slots, *self._rows
            arms, probabilities = self._arms[at], None if self._probabilities is None else self._probabilities[at]
            self.pending[*self._rows, arms] -= closing
            outcome = Outcome(arms, self._rewards[at], self._times[slots], probabilities, self._contexts[at])
            outcomes.append(self._closed(outcome, closing, closing & ~self._in_time[at]))
            slots = np.where(closing, self._previous[at], _NONE)
        return outcomes[::-1]

    def _closed(self, due: Outcome, closing: Array, too_late: Array) -> Outcome:
        """`due` has the values that were sent."""
        default, nothing = np.nan if self._default is None else self._default, np.full(closing.shape, np.nan)
        values = np.where(too_late, default, np.where(closing, due.reward, np.nan))
        if self._is_its_metric is not None:
            return replace(due, reward=nothing, metrics=np.where(self._is_its_metric, values[..., None], np.nan))
        # Where there is a default, an application has no need to send it.
        late = np.stack([too_late & (due.reward != default), np.nan_to_num(due.reward - default)], axis=-1)
        events = CLOSED * closing | SILENT * (closing & np.isnan(values))
        return replace(due, reward=values, events=events, late=late if too_late.any() else None)
