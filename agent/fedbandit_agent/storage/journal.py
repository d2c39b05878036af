"""A ledger as it is saved: a short summary, and a journal to which each save adds the new decisions and rewards."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..deciding.chooser import Choice
from ..deciding.decision_ids import Ids
from ..deciding.ledger import Ledger


class Entry(NamedTuple):
    start: int
    """The number of its first decision."""
    distinct_choices: list[Choice]
    places: list[int]
    """Each decision's among `distinct_choices`."""
    keys: list[str | None]
    times: list[float]
    rewarded: list[int]
    values: list[float | None]
    """The numbers of the decisions that have had rewards since the last entry, and those rewards."""
    details: list[Any]
    rewards_taken: int
    """How many of `Ledger.unsaved_rewards` it stands for."""


def summary(ledger: Ledger) -> list[Any]:
    runs = ledger.ids.runs(ledger.next)
    kept = {prefix: [numbers.start, numbers.stop] for prefix, numbers in runs.items() if numbers.stop > ledger.first}
    return [ledger.ids.tag, ledger.first, ledger.closed, ledger.next, kept]


class Journal:
    """It knows how much of a ledger has been saved."""

    def __init__(self) -> None:
        self._saved_until = 0

    def next_entry(self, ledger: Ledger) -> Entry | None:
        """The decisions and rewards that the journal lacks, if any; call `note_saved` once they are on disk."""
        first, unsaved = ledger.first, ledger.unsaved_rewards or []
        start = max(self._saved_until, first)
        if start == ledger.next and not unsaved:
            return None
        rewarded, choices = [number for number in unsaved if number >= first], ledger.choices[start - first :]
        places = {choice: place for place, choice in enumerate(dict.fromkeys(choices))}
        return Entry(
            start=start,
            distinct_choices=[*places],
            places=[*map(places.__getitem__, choices)],
            keys=ledger.keys[start - first :],
            times=ledger.times[start - first :].tolist(),
            rewarded=rewarded,
            values=[ledger.values[number - first] for number in rewarded],
            details=ledger.details.entry(range(start, ledger.next), rewarded),
            rewards_taken=len(unsaved),
        )

    def note_saved(self, ledger: Ledger, entry: Entry) -> None:
        assert ledger.unsaved_rewards is not None
        self._saved_until = entry.start + len(entry.places)
        del ledger.unsaved_rewards[: entry.rewards_taken]

    def restore(self, ledger: Ledger, summary: list[Any], entries: Iterable[list[Any]]) -> bool:
        """Fill an empty ledger with the earlier runs' decisions. False if the entries lack what the summary says."""
        tag, first, closed, end, runs = summary
        ledger.first, ledger.next, ledger.closed = first, first, end  # so that nothing closes while they are read
        once: dict[Any, Choice] = {}
        for entry in map(Entry._make, entries):
            ledger.details.restore(entry.details, first)
            choices = [once.setdefault((arm, p, kept), (arm, p, kept)) for arm, p, kept in entry.distinct_choices]
            made = zip(entry.places, entry.keys, entry.times, strict=True)
            for number, (place, key, time) in enumerate(made, entry.start):
                if number == ledger.next:
                    ledger.add(choices[place], key, time)
            for number, value in zip(entry.rewarded, entry.values, strict=True):
                if first <= number < ledger.next:
                    ledger.values[number - first] = value
        ledger.begin_run(Ids(tag, {prefix: range(*ends) for prefix, ends in runs.items()}, end), closed)
        self._saved_until = end
        return bool(ledger.next == end)
