"""The ledger: a site's recent decisions, and the rewards that they have had. It turns each into an outcome.

Decisions are numbered in order, and their windows close in that order. Those from `first` on are kept, in parallel
lists; for those from `closed` on, the window is open. A decision is kept for one more window, to recognise a repeat.
Without `[reward] default`, it becomes an outcome as soon as its reward comes, and with it, when its window closes.
"""

import secrets
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fedbandit_protocol.experiment.sections import RewardSpec

from ..events import Status
from .chooser import Choice

_TAG = 8


@dataclass(slots=True)
class Decision:
    id: str
    arm: str
    probability: float
    """The chance that this arm had of being chosen."""


class Ledger:
    """It puts each outcome into `queue`, which is the learner's. If `journalled`, it can be saved."""

    def __init__(
        self, reward: RewardSpec, observes: list[bool], max_open: int, queue: list[Any], journalled: bool
    ) -> None:
        self.first = self.closed = self.next = 0
        self._choices: list[Choice] = []
        """Decisions share one object for long stretches."""
        self._times = array("d")
        self._keys: list[str | None] = []
        self._values: list[float | None] = []
        self._latest: dict[str, int] = {}
        self._earlier: dict[int, int] = {}
        """For a decision whose key had one before, that one."""
        self.prefix = secrets.token_hex(_TAG) + "-"
        """Starts each id: half of it marks the ledger and half this run, as a crash may leave numbers to be reused."""
        self.newest: str | None = None
        """This run's last id, which a reward that follows at once names."""
        self._runs: dict[str, range] = {}
        self._run_start = 0
        self.observes, self.pending = observes, [0] * len(observes)
        """Per arm, the decisions whose reward may yet enter the tally."""
        self.accepted = 0
        self.held = False
        """While true, time closes no window."""
        self.counts: Counter[str] = Counter()
        """Since this run began: rewards that were not accepted, by status, and windows closed `silent` or `early`."""
        self._window, self._life, self._default = reward.window, reward.window + reward.grace, reward.default
        self._max_open, self._queue = max_open, queue
        self._rewarded: list[int] | None = [] if journalled else None
        """Where there is a journal, the decisions whose rewards are not in it yet."""
        self._journalled = 0

    def add(self, choice: Choice, key: str | None, now: float) -> str:
        """Note a decision, and give its id."""
        number = self.next
        if number - self.closed >= self._max_open:
            self._close_oldest()
        self.next = number + 1
        self._choices.append(choice)
        self._times.append(now)
        self._keys.append(key)
        self._values.append(None)
        if self.observes[arm := choice[0]]:
            self.pending[arm] += 1
        if key is not None:
            if key in self._latest:
                self._earlier[number] = self._latest[key]
            self._latest[key] = number
        self.newest = f"{self.prefix}{number}"
        return self.newest

    def remembered(self, key: str, now: float) -> Iterable[tuple[str, int, float]]:
        """The id, arm and probability of the key's decisions whose windows are still running, latest first."""
        number = self._latest.get(key, -1)
        while number >= self.closed and now < self._times[i := number - self.first] + self._window:
            runs = (prefix for prefix, numbers in self._runs.items() if number in numbers)
            prefix = self.prefix if number >= self._run_start else next(runs)
            yield f"{prefix}{number}", *self._choices[i][:2]
            number = self._earlier.get(number, -1)

    def by_id(self, decision_id: str) -> int | None:
        """The decision's number, if this ledger made it."""
        run, _, digits = decision_id.partition("-")
        if not (digits.isdecimal() and len(digits) < 20):
            return None
        number, prefix = int(digits), run + "-"
        if prefix == self.prefix:
            return number if self._run_start <= number < self.next else None
        if number in self._runs.get(prefix, ()):
            return number
        return number if number < self.first and decision_id[:_TAG] == self.prefix[:_TAG] else None

    def by_key(self, key: str, time: float | None) -> int | None:
        """The number of the key's last decision, or of its last one by `time`."""
        number, later = self._latest.get(key, -1), None
        if time is None:
            return None if number < 0 else number
        while number >= self.first and self._times[number - self.first] > time:
            number, later = self._earlier.get(number, -1), number
        found = number >= self.first
        # A time that was cut to whole seconds or milliseconds may lie just before its own decision.
        near = later is not None and self._times[later - self.first] < time + (1 if time % 1 == 0 else 0.001)
        if near and not (found and time <= self._times[number - self.first] + self._window):
            return later
        return number if found else None

    def credit(self, number: int | None, value: float, time: float | None, now: float) -> Status:
        """Give a decision its reward, which happened at `time`. With no time, it counts while the window is open."""
        status: Status
        if number is None:
            status = "unknown"
        elif (i := number - self.first) < 0:
            status = "expired"
        elif self._values[i] is not None:
            status = "duplicate"
        elif not self.observes[arm := (choice := self._choices[i])[0]]:
            status = "ignored"
        elif (
            number < self.closed
            or (now > (made := self._times[i]) + self._life and not self.held)
            or (time is not None and time > made + self._window)
        ):
            status = "expired"
        else:
            self._values[i] = value
            self.accepted += 1
            if self._rewarded is not None:
                self._rewarded.append(number)
            if self._default is None:
                self.pending[arm] -= 1
                self._queue += arm, value, made, choice[2]
            return "accepted"
        self.counts[status] += 1
        return status

    def expire(self, now: float) -> None:
        """Close the windows that have run out, and forget decisions that closed a window ago."""
        if not self.held:
            self._close(self._first_after(self.closed, self.next, now - self._life))
            self._forget(self._first_after(self.first, self.closed, now - self._life - self._window))

    def _first_after(self, number: int, end: int, time: float) -> int:
        while number < end and self._times[number - self.first] < time:
            number += 1
        return number

    def _close_oldest(self) -> None:
        """At the cap, the oldest 64th of the open decisions close early, and a quarter as many closed ones stay."""
        upto = self.next - self._max_open + max(1, self._max_open // 64)
        span = self._values[self.closed - self.first : upto - self.first]
        self.counts["early"] += span.count(None)
        self._close(upto)
        self._forget(max(self.first, upto - self._max_open // 4))

    def _close(self, upto: int) -> None:
        default, silent = self._default, 0
        for i in range(self.closed - self.first, upto - self.first):
            (arm, _, probabilities), value = self._choices[i], self._values[i]
            if (value is None or default is not None) and self.observes[arm]:
                self.pending[arm] -= 1
                silent += value is None
                if default is not None:
                    self._queue += arm, default if value is None else value, self._times[i], probabilities
        self.closed = upto
        self.counts["silent"] += silent

    def _forget(self, upto: int) -> None:
        size = upto - self.first
        for number, key in enumerate(self._keys[:size], self.first):
            if key is not None:
                self._earlier.pop(number, None)
                if self._latest[key] == number:
                    del self._latest[key]
        for column in (self._choices, self._times, self._keys, self._values):
            del column[:size]
        self.first = upto

    def observe(self, observes: list[bool]) -> None:
        """Take the arms that the site observes now, which may be more or others than before."""
        self.observes, self.pending = observes, [0] * len(observes)
        start = self.closed - self.first
        for (arm, _, _), value in zip(self._choices[start:], self._values[start:], strict=True):
            self.pending[arm] += observes[arm] and (value is None or self._default is not None)

    def summary(self) -> list[Any]:
        """What is saved beside the journal."""
        runs = self._runs | {self.prefix: range(self._run_start, self.next)}
        kept = {prefix: [numbers.start, numbers.stop] for prefix, numbers in runs.items() if numbers.stop > self.first}
        return [self.prefix[:_TAG], self.first, self.closed, self.next, kept]

    def entry(self) -> list[Any] | None:
        """The decisions and rewards that the journal lacks, if any; call `journalled` once they are saved."""
        start = max(self._journalled, self.first)
        rewarded = self._rewarded or []
        if start == self.next and not rewarded:
            return None
        numbers = [number for number in rewarded if number >= self.first]
        values = [self._values[number - self.first] for number in numbers]
        choices, keys, times = (column[start - self.first :] for column in (self._choices, self._keys, self._times))
        places = {choice: place for place, choice in enumerate(dict.fromkeys(choices))}  # each is written once
        return [start, [*places], [*map(places.__getitem__, choices)], keys, [*times], numbers, values, len(rewarded)]

    def journalled(self, entry: list[Any]) -> None:
        assert self._rewarded is not None
        start, _, places, *_, rewarded = entry
        self._journalled = start + len(places)
        del self._rewarded[:rewarded]

    def restore(self, summary: list[Any], journal: Iterable[list[Any]]) -> bool:
        """Take up the earlier runs' decisions. False if the journal does not hold what the summary says."""
        tag, self.first, closed, end, runs = summary
        self.prefix, self._runs = tag + self.prefix[_TAG:], {prefix: range(*ends) for prefix, ends in runs.items()}
        self.next, self.closed = self.first, end  # so that nothing closes while the journal is read
        once: dict[Any, Choice] = {}
        for start, distinct, places, keys, times, numbers, values, _ in journal:
            choices = [once.setdefault(choice, choice) for choice in map(tuple, distinct)]
            for number, (place, key, time) in enumerate(zip(places, keys, times, strict=True), start):
                if number == self.next:
                    self.add(choices[place], key, time)
            for number, value in zip(numbers, values, strict=True):
                if self.first <= number < self.next:
                    self._values[number - self.first] = value
        self.closed, self._run_start, self._journalled, self.newest = closed, end, end, None
        self.observe(self.observes)
        return bool(self.next == end)
