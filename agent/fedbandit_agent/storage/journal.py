"""A ledger as it is saved: a short summary, and a journal to which each save adds the records that are new or changed.

An entry of the journal is [tables, rows]. A row is a record's number, the place of its probabilities among the tables,
and its other fields. Of several rows with one number, the last holds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from ..deciding.ledger import Ledger
from ..deciding.records import Record, Records

_saved_fields = attrgetter(*(field.name for field in fields(Record) if field.name != "came_late"))


class Entry(NamedTuple):
    tables: list[bytes | None]
    rows: list[tuple[Any, ...]]


def summary(ledger: Ledger) -> list[Any]:
    records = ledger.records
    runs = {prefix: [numbers.start, numbers.stop] for prefix, numbers in records.runs().items()}
    return [records.tag, records.first, ledger.first_open, records.end, runs]


class Journal:
    """It knows which of a ledger's records are not on disk as they are now."""

    def __init__(self) -> None:
        self._saved_until = 0
        self._changed: set[int] = set()

    def next_entry(self, ledger: Ledger) -> Entry | None:
        """The records that the journal lacks, if any. Call `note_saved` once they are on disk."""
        assert ledger.changed is not None
        records = ledger.records
        self._changed, ledger.changed = self._changed | ledger.changed, set()
        changed = [number for number in self._changed if records.first <= number < self._saved_until]
        places: dict[bytes | None, int] = {}
        rows = []
        for number in (*changed, *range(max(self._saved_until, records.first), records.end)):
            arm, probability, table, *rest = _saved_fields(records[number])
            rows.append((number, places.setdefault(table, len(places)), arm, probability, *rest))
        return Entry(list(places), rows) if rows else None

    def note_saved(self, until: int) -> None:
        """`until` is where the records ended when `next_entry` was called."""
        self._saved_until, self._changed = until, set()

    def restore(self, ledger: Ledger, summary: list[Any], entries: Iterable[list[Any]]) -> bool:
        """Give the ledger the decisions of earlier runs. False if the entries lack some that the summary names."""
        tag, first, closed, end, runs = summary
        records = Records(ledger.records.overflow, first, tag, {prefix: range(*ends) for prefix, ends in runs.items()})
        self._saved_until = end
        ledger.restore(records, closed, _records_of(entries))
        return bool(records.end == end)


def _records_of(entries: Iterable[list[Any]]) -> Iterator[tuple[int, Record]]:
    for tables, rows in entries:
        for number, table, arm, probability, time, key, context, *rest in rows:
            yield number, Record(arm, probability, tables[table], time, key, tuple(context), *rest)
