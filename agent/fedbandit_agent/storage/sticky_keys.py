"""The decisions of sticky keys that have left the ledger: a SQLite file beside the state, so that memory is bounded.

It has a write-ahead log and two connections, so that a decision's look-up never waits for a save.
"""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..deciding.sticky import Visit
from ..errors import StateError

KEYS_FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA user_version = {KEYS_FORMAT};
CREATE TABLE IF NOT EXISTS visits (
    hash INTEGER, time REAL, id TEXT, arm INTEGER, probability REAL, PRIMARY KEY (hash, arm)
) WITHOUT ROWID;
"""
_SWEPT = 200
"""A write looks for expired rows among this many, and among twice as many as it adds."""
Unsaved = dict[str, tuple[Visit, ...]]


class StickyKeys:
    """With no path, it is in a temporary folder. Call `write` from one thread at a time, and the rest under one
    lock."""

    def __init__(self, path: Path | None) -> None:
        self._open, self._unsaved, self._swept_to = ExitStack(), Unsaved(), -1
        with self._blamed(path):
            self.path = (
                path or Path(self._open.enter_context(tempfile.TemporaryDirectory(prefix="fedbandit-"))) / "keys"
            )
            self.path.touch(0o600)
            self._writer, self._reader = (
                self._open.enter_context(closing(sqlite3.connect(self.path, check_same_thread=False))) for _ in range(2)
            )
            if (version := self._writer.execute("PRAGMA user_version").fetchone()[0]) > KEYS_FORMAT:
                raise StateError(f"{path} has format {version}, from a newer fedbandit; this one reads {KEYS_FORMAT}")
            self._writer.executescript(_SCHEMA)

    def add(self, key: str, visit: Visit) -> None:
        self._unsaved[key] = (*self._unsaved.get(key, ()), visit)

    def of(self, key: str) -> Sequence[Visit]:
        with self._blamed(self.path):
            rows = self._reader.execute("SELECT time, id, arm, probability FROM visits WHERE hash = ?", (_number(key),))
            return [*map(Visit._make, rows), *self._unsaved.get(key, ())]

    def unsaved(self) -> Unsaved:
        return dict(self._unsaved)

    def write(self, visits: Unsaved, expired_before: float) -> None:
        """Then call `written`."""
        rows = sorted((_number(key), *visit) for key, each in visits.items() for visit in each)
        with self._blamed(self.path), self._writer as db:
            db.executemany("INSERT OR REPLACE INTO visits VALUES (?, ?, ?, ?, ?)", rows)
            next_ones = "SELECT hash FROM visits WHERE hash > ? ORDER BY hash LIMIT ?"
            [(last,)] = db.execute(f"SELECT max(hash) FROM ({next_ones})", (self._swept_to, _SWEPT + 2 * len(rows)))
            db.execute(
                "DELETE FROM visits WHERE hash > ? AND hash <= ? AND time < ?", (self._swept_to, last, expired_before)
            )
        self._swept_to = -1 if last is None else last

    def written(self, visits: Unsaved) -> None:
        self._unsaved = {key: each for key, each in self._unsaved.items() if visits.get(key) is not each}

    def close(self) -> None:
        self._open.close()

    @staticmethod
    @contextmanager
    def _blamed(path: Path | None) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot keep sticky keys in {path or 'a temporary folder'}: {error}") from None


def _number(key: str) -> int:
    return int(key[:16], 16) >> 1
