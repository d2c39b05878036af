"""The decisions that a ledger keeps, found by number, by id or by key."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from fedbandit_protocol.context.features import Given

_TAG_DIGITS = 8


@dataclass(slots=True)
class Record:
    """One decision, with all that has been handed in for it."""

    arm: int
    probability: float
    probabilities: bytes | None
    """Every arm's, `packed`, if a statistic needs them."""
    time: float
    key: str | None = None
    context: Given = ()
    reward: float | None = None
    """With `combine = "sum"`, the total so far."""
    metrics: dict[str, float] | None = None
    events: bytes = b""
    """The digests of the events that it has had, one after the other."""
    withdrawn: bool = False
    """Whether it is as if it had not been made, since nobody was told of it."""
    switches: Sequence[float] = ()
    """When its key was served an earlier decision in its place, when this one again, and so on in turn."""
    rewarded_at: float | None = None
    """When it last took a value by its key."""
    came_late: bool = False
    """Whether a reward has been counted as too late for it, in this run."""

    def is_served(self, time: float | None) -> bool:
        """Whether no earlier decision had taken its place by that time, or by now."""
        return sum(time is None or each <= time for each in self.switches) % 2 == 0


class Overflow(Protocol):
    """Where the oldest records wait, when there are too many for memory. Its calls may raise `StateError`."""

    def write(self, records: Iterable[tuple[int, Record]]) -> None: ...

    def read(self, start: int, stop: int) -> Iterator[Record]: ...

    def of_key(self, key: str) -> list[int]: ...

    def drop_before(self, stop: int) -> None: ...


class Records:
    """Decisions are numbered in order, and those from `first` up to `end` are kept: the newest in memory, and perhaps
    the others in an overflow. To change a record, get it by its number.

    A decision's id is a prefix and its number. Half of the prefix is the `tag` of these records, and half marks this
    run of the agent, as a crash may leave numbers to be used again.
    """

    def __init__(
        self,
        overflow: Overflow | None = None,
        first: int = 0,
        tag: str | None = None,
        earlier_runs: dict[str, range] | None = None,
    ) -> None:
        self.overflow = overflow
        self.first = self.first_in_memory = self.end = first
        self.tag = tag or secrets.token_hex(_TAG_DIGITS // 2)
        self._prefix = f"{self.tag}{secrets.token_hex(_TAG_DIGITS // 2)}-"
        self._earlier_runs = earlier_runs or {}
        self._run_start = max((numbers.stop for numbers in self._earlier_runs.values()), default=first)
        self._records: list[Record] = []
        self._fetched: dict[int, Record] = {}
        """Those of the overflow that have been got by their numbers, and may have been changed."""
        self._latest_of_key: dict[str, int] = {}
        self._previous_of_key: dict[int, int] = {}
        """For a decision whose key has had an earlier one, that one's number."""

    def __getitem__(self, number: int) -> Record:
        if number >= self.first_in_memory:
            return self._records[number - self.first_in_memory]
        if number not in self._fetched:
            self._fetched[number] = next(self.between(number, number + 1))
        return self._fetched[number]

    def replace(self, number: int, record: Record) -> None:
        """With a later state of the same decision."""
        if number >= self.first_in_memory:
            self._records[number - self.first_in_memory] = record
        else:
            self._fetched[number] = record

    def between(self, start: int, stop: int) -> Iterator[Record]:
        if self.overflow and start < self.first_in_memory:
            for number, record in enumerate(self.overflow.read(start, min(stop, self.first_in_memory)), start):
                yield self._fetched.get(number, record)
        places = range(max(start - self.first_in_memory, 0), stop - self.first_in_memory)
        yield from map(self._records.__getitem__, places)

    def append(self, record: Record) -> int:
        """Keep the record, and give its number."""
        number, self.end = self.end, self.end + 1
        self._records.append(record)
        if record.key is not None:
            if record.key in self._latest_of_key:
                self._previous_of_key[number] = self._latest_of_key[record.key]
            self._latest_of_key[record.key] = number
        return number

    def move_out(self, stop: int = 0) -> None:
        """Put the records before `stop` into the overflow, and with them those that have been fetched from it."""
        if self.overflow and (self._fetched or stop > self.first_in_memory):
            moving = enumerate(self.between(self.first_in_memory, stop), self.first_in_memory)
            self.overflow.write([*self._fetched.items(), *moving])
            self._fetched = {}
            self._free_memory_before(stop)

    def drop_before(self, stop: int) -> None:
        if self.overflow and self.first < self.first_in_memory:
            self.overflow.drop_before(stop)
            self._fetched = {number: record for number, record in self._fetched.items() if number >= stop}
        self._free_memory_before(stop)
        self.first = stop

    def _free_memory_before(self, stop: int) -> None:
        for number, record in enumerate(self.between(self.first_in_memory, stop), self.first_in_memory):
            if record.key is not None:
                self._previous_of_key.pop(number, None)
                if self._latest_of_key[record.key] == number:
                    del self._latest_of_key[record.key]
        del self._records[: max(stop - self.first_in_memory, 0)]
        self.first_in_memory = max(stop, self.first_in_memory)

    def of_key(self, key: str, since: int = 0) -> Iterator[int]:
        """The numbers of the key's decisions from that one on, latest first, but for withdrawn ones."""
        number = self._latest_of_key.get(key, -1)
        while number >= max(self.first_in_memory, since):
            if not self[number].withdrawn:
                yield number
            number = self._previous_of_key.get(number, -1)
        if self.overflow and max(self.first, since) < self.first_in_memory:
            yield from (
                number for number in self.overflow.of_key(key) if number >= since and not self[number].withdrawn
            )

    # Ids

    def runs(self) -> dict[str, range]:
        """By their prefixes, the numbers of the runs that made the kept decisions."""
        runs = self._earlier_runs | {self._prefix: range(self._run_start, self.end)}
        return {prefix: numbers for prefix, numbers in runs.items() if numbers.stop > self.first}

    def id_of(self, number: int) -> str:
        if number >= self._run_start:
            return f"{self._prefix}{number}"
        return next(f"{prefix}{number}" for prefix, numbers in self._earlier_runs.items() if number in numbers)

    def number_of(self, decision_id: str) -> int | None:
        """The number of a decision that is kept or has been dropped; None for an id that was never given out here."""
        run, _, digits = decision_id.partition("-")
        if not (digits.isdecimal() and len(digits) < 20):
            return None
        number, prefix = int(digits), run + "-"
        if prefix == self._prefix:
            return number if self._run_start <= number < self.end else None
        was_dropped = number < self.first and run[:_TAG_DIGITS] == self.tag
        return number if was_dropped or number in self._earlier_runs.get(prefix, ()) else None
