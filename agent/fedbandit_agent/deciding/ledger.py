"""The ledger: a site's open decisions, the rewards that they have had, and when each becomes an outcome.

A decision becomes an outcome as soon as its reward comes. With `[reward] default`, `combine = "sum"` or `[privacy]` it
waits until its window closes, so that quick rewards have no head start. Windows close in the order of their
decisions, and a closed decision is kept for one more window, to recognise a repeated reward.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.outcomes import CLOSED, EARLY, OPENED, SILENT

from ..errors import StateError
from ..learning.outcome import NO_CHANCES, Outcome
from ..rewards import Reward, Status
from .dropped import DroppedArms
from .matching import CLOCKS_DIFFER, DIGEST_BYTES, event_digest, has_had_event, is_a_retry, number_for_key, switch_to
from .metric_windows import MetricWindows
from .records import Overflow, Record, Records
from .sticky import Sticky, Visit

MAX_EVENTS = 1000
"""The most that one decision takes."""
SLICE = 250
"""The most decisions that close, or are dropped, at a time."""


class Inherited(NamedTuple):
    """The decisions that were open in the state that the site started from. If that was a copy, the original may have
    closed and reported them since; the first sync settles it."""

    start: int
    stop: int
    closed_before: int
    """How many of the agent's decisions had closed by then."""


class Ledger:
    """`observes` says for each arm whether the site sees its rewards. Where it `is_saved`, it notes what is
    `changed`."""

    def __init__(
        self,
        spec: Spec,
        observes: list[bool],
        max_open: int,
        sticky: Sticky | None,
        overflow: Overflow | None,
        is_saved: bool,
    ) -> None:
        self._max_open, self._sticky = max_open, sticky
        self.records, self._dropped = Records(overflow), DroppedArms()
        self.first_open = 0
        """The number of the first decision whose window is open."""
        self.metric_windows = MetricWindows(spec)
        self.inherited: Inherited | None = Inherited(0, 0, 0)
        self.changed: set[int] | None = set() if is_saved else None
        """The numbers of the records that have changed since the journal last took them."""
        self.counts: Counter[str] = Counter()
        """Since this run began: rewards by their status, and windows that closed `silent` or `early`."""
        self._take_settings(spec, observes)
        self._count_open_decisions()

    def revise(self, spec: Spec, observes: list[bool]) -> None:
        before = self._observes
        self._take_settings(spec, observes)
        self.pending += [0] * (len(observes) - len(before))
        if observes[: len(before)] != before:  # Only then must it go over all open decisions.
            self._count_open_decisions()

    def _take_settings(self, spec: Spec, observes: list[bool]) -> None:
        self._spec, self._observes, self._features = spec, observes, Features.of(spec)
        self._window, self._window_and_grace = spec.reward.window, spec.reward.window + spec.reward.grace
        self._adds_rewards_up = spec.reward.combine == "sum"
        self._rewards_count_at_close = self._adds_rewards_up or spec.default_reward is not None
        self._metrics = dict(sorted(spec.metrics.items()))
        self._defaults_at_close = {
            name: metric.default
            for name, metric in spec.metrics.items()
            if metric.default is not None and not metric.window
        }
        """Of the metrics that count as the reward's window closes."""

    def restore(self, records: Records, first_open: int, rows: Iterable[tuple[int, Record]]) -> None:
        """`records` are empty as yet. The rows have each record in order, and may later have it again."""
        self.records, self.first_open = records, first_open
        for count, (number, record) in enumerate(rows):
            if number == records.end:
                records.append(record)
            elif records.first <= number < records.end:
                records.replace(number, record)
            if count % SLICE == 0:
                records.move_out(records.end - self._max_open)
        self._count_open_decisions()

    def _count_open_decisions(self) -> None:
        self.pending: list[int] = [0] * len(self._observes)
        """For each arm, the decisions whose reward may yet enter the tally."""
        self.open_windows = 0
        for record in self.records.between(self.first_open, self.records.end):
            self.pending[record.arm] += self._is_pending(record)
            self.open_windows += not record.withdrawn

    def _is_pending(self, record: Record) -> bool:
        """Whether the reward of an open decision has yet to enter the tally."""
        waits = record.reward is None or self._rewards_count_at_close
        return waits and self._counts(record)

    def _counts(self, record: Record) -> bool:
        """Under privacy, a sticky key's further decisions do not: its visitor would spend ε again."""
        is_further = self._spec.privacy is not None and record.probabilities == NO_CHANCES
        return self._observes[record.arm] and not (record.withdrawn or is_further)

    @property
    def rewards_waiting(self) -> int:
        """How many have been accepted, and count only when their windows close."""
        records = self.records.between(self.first_open, self.records.end)
        return sum(record.reward is not None and self._is_pending(record) for record in records)

    @property
    def awaits_more(self) -> bool:
        """Whether closing the open windows now could lose or misjudge something."""
        of_metrics = (self._defaults_at_close and self.open_windows > 0) or self.metric_windows.awaits_more(
            self.records
        )
        return any(self.pending) or of_metrics

    @property
    def oldest_open(self) -> int:
        """The number of the first decision that has any window open."""
        return min([self.first_open, *self.metric_windows.first_open.values()])

    @property
    def closed_windows(self) -> int:
        return self.first_open + sum(self.metric_windows.first_open.values())

    def _window_of(self, reward: Reward) -> float:
        return self.metric_windows.seconds.get(reward.metric or "", self._window)

    def _note_change(self, number: int) -> None:
        if self.changed is not None:
            self.changed.add(number)

    # Decisions

    def open(self, record: Record, key_bucket: int) -> tuple[int, Outcome]:
        """Keep a decision that has just been made. It gives its number, and the news of it."""
        awaited = self._is_pending(record)
        self.pending[record.arm] += awaited
        self.open_windows += 1
        return self.records.append(record), _news(record, OPENED * awaited, key_bucket)

    def withdraw(self, number: int) -> Outcome | None:
        """Make it as if the decision had not been made, and give the news. None if it has closed, or has a reward."""
        if number < self.first_open or (record := self.records[number]).reward is not None or record.withdrawn:
            return None
        awaited = self._is_pending(record)
        self.pending[record.arm] -= awaited
        self.open_windows -= 1
        record.withdrawn = True
        self._note_change(number)
        return _news(record, CLOSED * awaited)

    def openings(self) -> Iterator[Outcome]:
        """The news of each pending decision, as `open` gave it."""
        records = self.records.between(self.first_open, self.records.end)
        return (_news(record, OPENED) for record in records if self._is_pending(record))

    def visit(self, number: int, record: Record | None = None) -> Visit:
        record = record or self.records[number]
        return Visit(record.time, self.records.id_of(number), record.arm, record.probability)

    def serve_again(self, key: str, decision_id: str, now: float) -> None:
        """Note that the key has got this earlier decision, so that a reward by the key goes to it."""
        for number in switch_to(self.records, key, self.records.number_of(decision_id) or 0, now):
            self._note_change(number)

    # Rewards

    def credit(self, reward: Reward, now: float) -> tuple[Status, list[Outcome]]:
        """Give a decision its reward or a metric's value. With no time of its own, it must be in time `now`.

        It raises `InputError` for a value that the experiment does not admit.
        """
        if self._sticky and reward.key is not None:
            reward = reward._replace(key=self._sticky.hashed(reward.key))
        try:
            value = self._admitted(reward)
            number = self._number_for_key(reward) if reward.id is None else self.records.number_of(reward.id)
            status = self._status(number, reward._replace(value=value), now)
            outcomes = self._accept(number, reward, value, now) if status == "accepted" and number is not None else []
        except InputError:
            self.counts["invalid"] += 1
            raise
        self.counts[status] += 1
        if status in ("expired", "unknown") and reward.metric is None:
            outcomes = self._too_late(number, reward, value)
        return status, outcomes

    def _too_late(self, number: int | None, reward: Reward, value: float) -> list[Outcome]:
        """The news of a reward that would have counted, had it come in time. A decision gives that once."""
        default = self._spec.default_reward
        if number is None or number < self.records.first:
            arm, weight = self._dropped.pop(reward.key if reward.id is None else number), self._dropped.stands_for
        else:
            record, weight = self.records[number], 1
            arm = None if record.withdrawn or record.came_late else record.arm
            record.came_late, default = True, default if record.reward is None else 0.0
        added = 0.0 if default is None else value - default
        return [] if arm is None else [Outcome(arm, math.nan, 0.0, late=(weight, added))]

    def lost(self, rewards: int) -> list[Outcome]:
        """The news of rewards that a feed has lost unread. They are shared among the arms as the awaited ones are."""
        shares = np.array(self.pending if any(self.pending) else self._observes, float).cumsum()
        counts = np.diff(np.round(rewards * shares / max(shares[-1], 1.0)), prepend=0.0)
        return [Outcome(arm, math.nan, 0.0, late=(counts[arm], 0.0)) for arm in np.flatnonzero(counts).tolist()]

    def should_count_unsaved(self, reward: Reward) -> bool:
        """Whether a value that cannot be saved should count even so: a default would take its place, and its retry
        will be known for one."""
        if reward.metric is not None:
            return reward.metric in self._metrics and self._metrics[reward.metric].default is not None
        return self._spec.default_reward is not None and (reward.event is not None or not self._adds_rewards_up)

    def _admitted(self, reward: Reward) -> float:
        if reward.metric is None:
            is_a_part = self._adds_rewards_up and abs(reward.value) <= MAX_VALUE  # The bounds are the total's.
            return reward.value if is_a_part else self._spec.reward.admit(reward.value)
        if reward.metric not in self._metrics:
            nearest = suggestion(reward.metric, self._metrics) or "; the experiment has none"
            raise InputError(f"unknown metric {shown(reward.metric)}{nearest}")
        return self._metrics[reward.metric].admit(reward.value)

    def _number_for_key(self, reward: Reward) -> int | None:
        number = number_for_key(self.records, key := reward.key or "", reward.time, self._window_of(reward))
        if number is None and self._sticky and self._sticky.earlier_visits.of(key):
            return self.records.first - 1  # Its decision has been dropped, as has any below `first`, and so is expired.
        return number

    def _status(self, number: int | None, reward: Reward, now: float) -> Status:
        if number is None:
            return "unknown"
        if number < self.records.first:
            return "expired"
        record = self.records[number]
        if record.withdrawn:
            return "unknown"
        if self._is_a_repeat(number, reward, now):
            return "duplicate"
        if not self._counts(record):
            return "ignored"
        first_open, end = (
            self.metric_windows.first_open.get(reward.metric or "", self.first_open),
            record.time + self._window_of(reward),
        )
        came_late = number < first_open or now > end + self._spec.reward.grace
        happened_late = reward.time is not None and reward.time > end
        return "expired" if came_late or happened_late else "accepted"

    def _is_a_repeat(self, number: int, reward: Reward, now: float) -> bool:
        if has_had_event(self.records, record := self.records[number], reward):
            return True
        if reward.metric is None and self._adds_rewards_up:
            return False
        has_one = record.reward is not None if reward.metric is None else reward.metric in (record.metrics or ())
        return has_one or is_a_retry(self.records, number, reward, now, self._window)

    def _accept(self, number: int, reward: Reward, value: float, now: float) -> list[Outcome]:
        record = self.records[number]
        if reward.metric is None and self._adds_rewards_up:
            value += record.reward or 0.0
            self._spec.reward.admit(value)  # With `clip` this passes, and the total is clipped as its window closes.
        if reward.event is not None:
            if len(record.events) >= MAX_EVENTS * DIGEST_BYTES:
                raise InputError(f"a decision takes at most {MAX_EVENTS:,} events")
            record.events += event_digest(reward)
        if reward.id is None:
            record.rewarded_at = now
        self._note_change(number)
        if reward.metric is not None:
            record.metrics = (record.metrics or {}) | {reward.metric: value}
            values = [value if name == reward.metric else math.nan for name in self._metrics]
            return (
                [self._outcome(number, record, math.nan, values)]
                if self._metrics[reward.metric].default is None
                else []
            )
        record.reward = value
        if self._rewards_count_at_close:
            return []
        self.pending[record.arm] -= 1
        return [self._outcome(number, record, value, events=CLOSED)]

    def _outcome(
        self,
        number: int,
        record: Record,
        reward: float,
        metrics: list[float] | None = None,
        inherited: bool = False,
        events: int = 0,
    ) -> Outcome:
        context = self._features.coded(record.context) if record.context else None
        return Outcome(
            record.arm, reward, record.time, record.probabilities, context, metrics, number, inherited, events
        )

    # Closing windows. The records of the outcomes that a call gives are kept until the next one.

    def expire(self, now: float, heard_until: float) -> list[Outcome]:
        """Close the windows that had run out when every feed was last known to be current, and drop the decisions
        that closed a window before that. One call does at most a `SLICE` of each."""
        records = self.records
        by_a_wrong_clock = self.first_open < records.end and records[self.first_open].time > now + CLOCKS_DIFFER
        if by_a_wrong_clock:
            for number in range(records.first, records.end):
                records[number].time = min(records[number].time, now)
        ran_out, own = heard_until - self._window_and_grace, self.metric_windows
        self._drop_before(self._first_made_after(ran_out - self._window, records.first, self.oldest_open))
        # What only a metric's window still keeps waits on disk.
        idle = (
            self._first_made_after(ran_out - self._window, records.first_in_memory, self.first_open)
            if own.seconds
            else 0
        )
        with suppress(StateError):  # They stay in memory, and the next save tells of the disk.
            records.move_out(idle)
        outcomes = self._close_before(self._first_made_after(ran_out, self.first_open, records.end))
        for name, seconds in own.seconds.items():
            ran_out = heard_until - seconds - self._spec.reward.grace
            outcomes += self._close_metric(name, self._first_made_after(ran_out, own.first_open[name], records.end))
        return outcomes

    @property
    def is_over_cap(self) -> bool:
        oldest = self.records.first_in_memory if self.records.overflow else self.first_open
        return self.records.end - oldest > self._max_open

    def make_room(self) -> list[Outcome]:
        """Move the oldest 64th of `max_open` decisions to the overflow. With none that works, close them early; a
        quarter of `max_open` closed ones then stay."""
        stop = self.records.end - 1 - self._max_open + max(1, self._max_open // 64)
        if self.records.overflow:
            with suppress(StateError):
                self.records.move_out(stop)
                return []
            stop = max(stop, self.first_open)
        self._drop_before(min(self.oldest_open, stop - self._max_open // 4))
        return self.close_early(stop)

    def close_early(self, stop: int) -> list[Outcome]:
        records = self.records.between(self.first_open, stop)
        self.counts["early"] += sum(record.reward is None and not record.withdrawn for record in records)
        outcomes = self._close_before(max(stop, self.first_open), early=True)
        return outcomes + [each for name in self.metric_windows.seconds for each in self._close_metric(name, stop)]

    def _close_metric(self, name: str, stop: int) -> list[Outcome]:
        inherited_stop = self.inherited.stop if self.inherited else 0
        return [
            self._outcome(number, record, math.nan, values, number < inherited_stop)
            for number, record, values in self.metric_windows.close_before(name, stop, self.records)
            if self._counts(record)
        ]

    def _first_made_after(self, time: float, start: int, stop: int) -> int:
        """But no more than a slice after `start`, so that no decision waits for very many to close."""
        stop = min(stop, start + SLICE)
        return next(
            (n for n, record in enumerate(self.records.between(start, stop), start) if record.time >= time), stop
        )

    def _close_before(self, stop: int, early: bool = False) -> list[Outcome]:
        outcomes = self._outcomes_at_close(self.first_open, stop, early)
        for record in self.records.between(self.first_open, stop):
            self.open_windows -= not record.withdrawn
            if self._is_pending(record):
                self.pending[record.arm] -= 1
                self.counts["silent"] += record.reward is None
        self.first_open = stop
        return outcomes

    def _outcomes_at_close(self, start: int, stop: int, early: bool = False) -> list[Outcome]:
        outcomes, inherited_stop = [], self.inherited.stop if self.inherited else 0
        for number, record in enumerate(self.records.between(start, stop), start):
            pending = self._is_pending(record)
            if pending or (self._defaults_at_close and self._counts(record)):
                reward, metrics = self._reward_at_close(record), self._metrics_at_close(record)
                events = CLOSED | SILENT * math.isnan(reward) | EARLY * (early and record.reward is None)
                outcomes.append(
                    self._outcome(number, record, reward, metrics, number < inherited_stop, events * pending)
                )
        return outcomes

    def _reward_at_close(self, record: Record) -> float:
        """NaN if there is none, or it has counted already."""
        reward = self._spec.default_reward if record.reward is None else record.reward
        return self._spec.reward.admit(reward) if reward is not None and self._rewards_count_at_close else math.nan

    def _metrics_at_close(self, record: Record) -> list[float] | None:
        """The values of the metrics that have a default. The others have counted as they came."""
        if not (defaults := self._defaults_at_close):
            return None
        given = record.metrics or {}
        return [given.get(name, defaults[name]) if name in defaults else math.nan for name in self._metrics]

    def _drop_before(self, stop: int) -> None:
        """Inherited decisions stay until the first sync, unless the server has been away for very many decisions."""
        if self.inherited and self.inherited.start < self.inherited.stop:
            if self.records.end - self.inherited.start <= 2 * self._max_open:
                stop = min(stop, self.inherited.start)
            else:
                self.inherited = self.inherited._replace(start=self.inherited.stop)
        if stop <= self.records.first:
            return
        for number, record in enumerate(self.records.between(self.records.first, stop), self.records.first):
            if self._sticky and record.key is not None and not record.withdrawn:
                self._sticky.earlier_visits.add(record.key, self.visit(number, record))
            if record.reward is None and not record.came_late and self._is_pending(record):
                for name in (number,) if record.key is None else (number, record.key):
                    self._dropped.add(name, record.arm)
        self.records.drop_before(stop)

    # Taking over from another process

    def go_on_from(self, closed_there: int) -> list[Outcome]:
        """The statistics have been replaced by those of a report in which so many of the agent's decisions had closed.

        The inherited decisions among those never count here. It gives the outcomes of the other inherited ones that
        have closed here, which must count again.
        """
        if self.inherited is None:
            return []
        start, stop, closed_before = self.inherited
        made = (number for number in range(start, stop) if not self.records[number].withdrawn)
        first_own = next(islice(made, max(0, closed_there - closed_before), None), stop)
        outcomes = self._outcomes_at_close(first_own, min(stop, self.first_open)) if first_own < self.first_open else []
        self.first_open = max(self.first_open, first_own)
        self.inherited = Inherited(first_own, stop, max(closed_there, closed_before))
        self._count_open_decisions()
        return outcomes


def _news(record: Record, events: int, key_bucket: int = 0) -> Outcome:
    return Outcome(record.arm, math.nan, record.time, record.probabilities, events=events, key_bucket=key_bucket)
