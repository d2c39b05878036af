"""The ledger: a site's recent decisions, and the rewards that they have had. It turns each into an outcome.

Decisions are numbered in order, and their windows close in that order. Those from `first` on are kept, in parallel
lists; for those from `closed` on, the window is open. A decision is kept for one more window, to recognise a repeat.
It becomes an outcome as soon as its reward comes; or with `[reward] default` or `combine = "sum"`, when its window
closes.
"""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from fedbandit_protocol.context.features import Given
from fedbandit_protocol.experiment.sections import RewardSpec

from ..events import Status
from ..learning.decisions.details import Details
from ..learning.decisions.particulars import Particulars
from .chooser import Choice
from .decision_ids import Ids
from .sticky import EarlierVisits, Visit

CLOCKS_DIFFER = 10.0
"""The seconds by which a reward's `time` may lie before its own decision."""
_WITHDRAWN = math.nan
"""In place of the reward of a decision that nobody was told of."""


@dataclass(slots=True)
class Decision:
    id: str
    arm: str
    probability: float
    """The chance that this arm had of being chosen."""


class Inherited(NamedTuple):
    """The decisions that were open in the state that the site started from. If that was a copy, the original may have
    closed and reported them since; the first sync settles it."""

    start: int
    stop: int
    closed_before: int
    """How many of the agent's decisions had closed by then."""


class Ledger:
    """It puts each outcome into `queue`, which is the learner's; those of inherited decisions go to `learn_inherited`.

    If `journalled`, it can be saved; see `storage/journal.py`.
    """

    def __init__(
        self,
        reward: RewardSpec,
        observes: list[bool],
        details: Details,
        max_open: int,
        queue: list[Any],
        learn_inherited: Callable[[list[Any]], None],
        journalled: bool,
    ) -> None:
        self.first = self.closed = self.next = 0
        self.choices: list[Choice] = []
        """Decisions share one object for long stretches."""
        self.times = array("d")
        self.keys: list[str | None] = []
        self.values: list[float | None] = []
        self._latest: dict[str, int] = {}
        self._earlier: dict[int, int] = {}
        """For a decision whose key had one before, that one."""
        self.ids = Ids()
        self.newest: str | None = None
        """This run's last id, which a reward that follows at once names."""
        self.accepted = 0
        self.inherited: Inherited | None = None
        self.counts: Counter[str] = Counter()
        """Since this run began: rewards that were not accepted, by status, and windows closed `silent` or `early`."""
        self._max_open, self._queue, self._learn_inherited = max_open, queue, learn_inherited
        self.unsaved_rewards: list[int] | None = [] if journalled else None
        """Where there is a journal, the decisions whose rewards are not in it yet."""
        self.details = details
        self.earlier_visits: EarlierVisits | None = None
        """If set, it gets each decision with a key as that is forgotten."""
        self.on_outcome: Callable[[Visit, str | None, Given | None, float], None] | None = None
        """If set, it is told of each outcome, with its key, context and reward."""
        self.follow(reward, observes)

    def follow(self, reward: RewardSpec, observes: list[bool]) -> None:
        """Take a revision's window, and the arms that the site observes now, which may be more or others than
        before."""
        self._reward, self._observes = reward, observes
        self._window, self._life = reward.window, reward.window + reward.grace
        self._counts_at_close = self._sums or reward.default is not None
        self.pending = [0] * len(observes)
        """Per arm, the decisions whose reward may yet enter the tally."""
        self._withdrawn = 0
        """Among those from `closed` on."""
        start = self.closed - self.first
        for (arm, _, _), value in zip(self.choices[start:], self.values[start:], strict=True):
            self._withdrawn += value != value
            self.pending[arm] += observes[arm] and (value is None or (self._counts_at_close and value == value))

    @property
    def _sums(self) -> bool:
        return self._reward.combine == "sum"

    @property
    def open(self) -> int:
        """How many windows are."""
        return self.next - self.closed - self._withdrawn

    @property
    def rewards_waiting(self) -> int:
        """Those that have been accepted, and count only when their windows close."""
        values = self.values[self.closed - self.first :] if self._counts_at_close else []
        return sum(value is not None and value == value for value in values)

    @property
    def awaits_more(self) -> bool:
        """Whether closing the open windows now could lose or misjudge something."""
        return any(self.pending) or (self.details.has_defaults and self.open > 0)

    # Decisions

    def add(self, choice: Choice, key: str | None, now: float) -> str:
        """Note a decision, and give its id."""
        number = self.next
        if number - self.closed >= self._max_open:
            self._close_oldest()
        self.next = number + 1
        self.choices.append(choice)
        self.times.append(now)
        self.keys.append(key)
        self.values.append(None)
        if self._observes[arm := choice[0]]:
            self.pending[arm] += 1
        if key is not None:
            if key in self._latest:
                self._earlier[number] = self._latest[key]
            self._latest[key] = number
        self.newest = f"{self.ids.prefix}{number}"
        return self.newest

    def withdraw(self, number: int) -> bool:
        """Make it as if the decision had not been made. False if it has closed, or has a reward."""
        if number < self.closed or self.values[i := number - self.first] is not None:
            return False
        self.values[i], arm = _WITHDRAWN, self.choices[i][0]
        self._withdrawn += 1
        self.pending[arm] -= self._observes[arm]
        if self.unsaved_rewards is not None:
            self.unsaved_rewards.append(number)
        return True

    def _of_key(self, key: str) -> Iterable[int]:
        """The key's decisions that are kept, latest first."""
        number = self._latest.get(key, -1)
        while number >= self.first:
            if (value := self.values[number - self.first]) == value:
                yield number
            number = self._earlier.get(number, -1)

    def remembered(self, key: str, now: float) -> Iterable[tuple[str, int, float]]:
        """The id, arm and probability of the key's decisions whose windows are still running, latest first."""
        for number in self._of_key(key) if key in self._latest else ():
            if number < self.closed or now >= self.times[i := number - self.first] + self._window:
                return
            yield self.ids.id_of(number), *self.choices[i][:2]

    def visits(self, key: str) -> list[Visit]:
        return [self._visit(number) for number in self._of_key(key)]

    def _visit(self, number: int) -> Visit:
        arm, probability, _ = self.choices[i := number - self.first]
        return Visit(self.times[i], self.ids.id_of(number), arm, probability)

    # Rewards

    def by_id(self, decision_id: str) -> int | None:
        """The decision's number, if this ledger made it."""
        return self.ids.number_of(decision_id, self.first, self.next)

    def by_key(self, key: str, time: float | None) -> int | None:
        """The number of the key's last decision, or of its last one by `time`.

        Two clocks differ, so the time may also lie just before its decision, where no earlier one's window covers it.
        """
        later = None
        for number in self._of_key(key):
            made = self.times[number - self.first]
            if time is None or made <= time <= made + self._window:
                return number
            if made <= time:
                return number if later is None else later
            later = number if made < time + CLOCKS_DIFFER else None
        return later

    def credit(self, number: int | None, value: float, time: float | None, now: float) -> Status:
        """Give a decision its reward, which happened at `time`. With no time, it counts if its window is open `now`."""
        status: Status
        if number is None:
            status = "unknown"
        elif (i := number - self.first) < 0:
            status = "expired"
        elif (earlier := self.values[i]) is not None:
            status = "duplicate" if earlier == earlier else "unknown"
        elif not self._observes[arm := (choice := self.choices[i])[0]]:
            status = "ignored"
        elif (
            number < self.closed
            or now > (made := self.times[i]) + self._life
            or (time is not None and time > made + self._window)
        ):
            status = "expired"
        else:
            self.values[i] = value
            self.accepted += 1
            if self.unsaved_rewards is not None:
                self.unsaved_rewards.append(number)
            if not self._counts_at_close:
                self.pending[arm] -= 1
                plain = self.on_outcome is None and not self.details.contexts
                self._queue += (arm, value, made, choice[2], None) if plain else self._outcome(number, value)
            return "accepted"
        self.counts[status] += 1
        return status

    def credit_one_of_several(
        self,
        number: int | None,
        value: float,
        time: float | None,
        now: float,
        metric: str | None,
        event: str | None,
        key: str | None,
    ) -> Status:
        """`credit` for a metric, for a reward that adds to others, or for one with an `event`.

        One that came by its `key` is a repeat if any of that key's decisions has had its event.
        """
        details, status = self.details, self._refusal(number, time, now)
        if number is not None and number >= self.first:
            so_far = self.values[number - self.first]
            if (
                (event is not None and details.has_event(self._of_key(key) if key else [number], metric, event))
                or metric in details.values.get(number, ())
                or (metric is None and not self._sums and so_far is not None and so_far == so_far)
            ):
                status = "duplicate"
        if status is not None:
            self.counts[status] += 1
            return status
        assert number is not None
        if metric is None and self._sums:
            self._reward.admit(value := value + (so_far or 0.0))  # with `clip`, the total is clipped as it closes
        if event is not None:
            details.add_event(number, metric, event)
        if metric is None:
            self.values[number - self.first] = None
            return self.credit(number, value, time, now)
        if (values := details.take_value(number, metric, value)) is not None:
            self._queue += self._of_metrics(number, values)
        self.accepted += 1
        if self.unsaved_rewards is not None:
            self.unsaved_rewards.append(number)
        return "accepted"

    def _refusal(self, number: int | None, time: float | None, now: float) -> Status | None:
        if number is None or ((i := number - self.first) >= 0 and self.values[i] != self.values[i]):
            return "unknown"
        if i >= 0 and not self._observes[self.choices[i][0]]:
            return "ignored"
        late = number < self.closed or now > self.times[i] + self._life
        return "expired" if late or (time is not None and time > self.times[i] + self._window) else None

    def _outcome(self, number: int, value: float, first_time: bool = True) -> tuple[Any, ...]:
        """As the learner's queue takes it."""
        (arm, _, probabilities), context = self.choices[i := number - self.first], self.details.contexts.get(number)
        if self.on_outcome is not None and first_time:
            self.on_outcome(self._visit(number), self.keys[i], context, value)
        return arm, value, self.times[i], probabilities, context

    def _of_metrics(self, number: int, values: list[float]) -> tuple[Any, ...]:
        i = number - self.first
        return self.choices[i][0], math.nan, self.times[i], None, Particulars(None, values)

    # Closing windows

    def expire(self, now: float, heard_until: float) -> None:
        """Close the windows that had run out when every feed was last known to be current, and forget decisions that
        closed a window before that."""
        if self.closed < self.next and self.times[self.closed - self.first] > now + CLOCKS_DIFFER:
            self.times = array("d", (min(time, now) for time in self.times))  # a wrong clock made it
        self._close(self._first_after(self.closed, self.next, heard_until - self._life))
        self._forget(self._first_after(self.first, self.closed, heard_until - self._life - self._window))

    def close_early(self, upto: int) -> None:
        self.counts["early"] += self.values[self.closed - self.first : upto - self.first].count(None)
        self._close(upto)

    def _first_after(self, number: int, end: int, time: float) -> int:
        while number < end and self.times[number - self.first] < time:
            number += 1
        return number

    def _close_oldest(self) -> None:
        """At the cap, the oldest 64th of the open decisions close early, and a quarter as many closed ones stay."""
        upto = self.next - self._max_open + max(1, self._max_open // 64)
        self.close_early(upto)
        self._forget(max(self.first, upto - self._max_open // 4))

    def _close(self, upto: int) -> None:
        if self._counts_at_close or self.details.has_defaults:
            own = min(max(self.inherited.stop, self.closed), upto) if self.inherited else self.closed
            if own > self.closed:
                self._learn_inherited(self._outcomes(self.closed, own))
            self._queue += self._outcomes(own, upto)
        for i in range(self.closed - self.first, upto - self.first):
            arm, value = self.choices[i][0], self.values[i]
            if value != value:
                self._withdrawn -= 1
            elif (value is None or self._counts_at_close) and self._observes[arm]:
                self.pending[arm] -= 1
                self.counts["silent"] += value is None
        self.closed = upto

    def _outcomes(self, start: int, stop: int, first_time: bool = True) -> list[Any]:
        """Those that count as their windows close."""
        items: list[Any] = []
        for number in range(start, stop):
            (arm, _, _), value = self.choices[number - self.first], self.values[number - self.first]
            if value == value and self._observes[arm]:
                if self._counts_at_close and (value := self._reward.default if value is None else value) is not None:
                    items += self._outcome(number, self._reward.admit(value) if self._sums else value, first_time)
                if self.details.has_defaults:
                    items += self._of_metrics(number, self.details.values_at_close(number))
        return items

    def _forget(self, upto: int) -> None:
        if self.inherited and self.inherited.start < self.inherited.stop:
            if self.next - self.inherited.start <= 2 * self._max_open:
                upto = min(upto, self.inherited.start)
            else:  # The server has been away too long to keep them for.
                self.inherited = self.inherited._replace(start=self.inherited.stop)
        size = upto - self.first
        for number, key in enumerate(self.keys[:size], self.first):
            if key is not None:
                if self.earlier_visits is not None and (value := self.values[number - self.first]) == value:
                    self.earlier_visits.add(key, self._visit(number))
                self._earlier.pop(number, None)
                if self._latest[key] == number:
                    del self._latest[key]
        for column in (self.choices, self.times, self.keys, self.values):
            del column[:size]
        self.details.forget(range(self.first, upto))
        self.first = upto

    def go_on_from(self, closed_there: float, count_again: bool = True) -> None:
        """The statistics have been replaced by those of a report in which so many of the agent's decisions had closed.

        The inherited decisions among those never count here; the others that have closed here count again.
        """
        if self.inherited is None:
            return
        start, stop, closed_before = self.inherited
        real = (n for n in range(start, stop) if (value := self.values[n - self.first]) == value)
        upto = next(islice(real, max(0, int(closed_there) - closed_before), None), stop)
        if count_again:
            self._learn_inherited(self._outcomes(upto, min(stop, self.closed), first_time=False))
        self.closed, self.inherited = (
            max(self.closed, upto),
            Inherited(upto, stop, max(int(closed_there), closed_before)),
        )
        self.follow(self._reward, self._observes)

    def begin_run(self, ids: Ids, closed: int) -> None:
        """Go on after earlier runs of the agent, whose decisions have just been added again."""
        self.ids, self.closed, self.newest = ids, closed, None
        self.follow(self._reward, self._observes)
