"""The records that do not fit within `max_open`: a SQLite file beside the state, so that no window closes early.

It is no stored format. The journal has every record too, and each run fills this file anew from that.
"""

import secrets
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

import msgpack

from ..deciding.records import Record
from ..errors import StateError

_SCHEMA = """
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA secure_delete = ON;
CREATE TABLE records (number INTEGER PRIMARY KEY, key TEXT, record BLOB);
CREATE INDEX by_key ON records (key) WHERE key IS NOT NULL;
"""
_READ_AT_ONCE = 4096
_fields_of = attrgetter(*(field.name for field in fields(Record)))


class OverflowFile:
    """Its calls must not overlap. The file exists only once a record has been written. With no path, it is in the
    temporary folder."""

    def __init__(self, path: Path | None) -> None:
        self._path = path or Path(tempfile.gettempdir(), f"fedbandit-{secrets.token_hex(8)}.overflow")
        self._db: sqlite3.Connection | None = None

    def write(self, records: Iterable[tuple[int, Record]]) -> None:
        rows = ((number, record.key, msgpack.packb(_fields_of(record))) for number, record in records)
        with self._using() as db, db:
            db.executemany(
                "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record", rows
            )

    def read(self, start: int, stop: int) -> Iterator[Record]:
        query = "SELECT record FROM records WHERE number >= ? AND number < ? ORDER BY number"
        for first in range(start, stop, _READ_AT_ONCE):
            with self._using() as db:
                rows = db.execute(query, (first, min(first + _READ_AT_ONCE, stop))).fetchall()
            for (packed,) in rows:
                arm, probability, table, time, key, context, *rest = msgpack.unpackb(packed)
                yield Record(arm, probability, _shared(table), time, key, tuple(context), *rest)

    def of_key(self, key: str) -> list[int]:
        with self._using() as db:
            return [n for (n,) in db.execute("SELECT number FROM records WHERE key = ? ORDER BY number DESC", (key,))]

    def drop_before(self, stop: int) -> None:
        with self._using() as db, db:
            db.execute("DELETE FROM records WHERE number < ?", (stop,))

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None
        self._path.unlink(missing_ok=True)

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            self._db = self._db or self._created()
            yield self._db
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot keep open decisions in {self._path}: {error}; is the disk full?") from None

    def _created(self) -> sqlite3.Connection:
        self._path.unlink(missing_ok=True)
        self._path.touch(0o600, exist_ok=False)  # it will hold users' keys
        db = sqlite3.connect(self._path, check_same_thread=False)
        db.executescript(_SCHEMA)
        return db


@lru_cache(64)
def _shared(table: bytes | None) -> bytes | None:
    """The learner knows equal probabilities by their being one object."""
    return table
