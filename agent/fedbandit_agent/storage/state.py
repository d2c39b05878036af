"""An agent's state on disk: for each experiment, one SQLite file of named facts and a journal of decisions.

Damage must never pass for a fresh start or an earlier moment. So a file appears only once it is whole, every row
carries a checksum, one row lists the others, and there is no write-ahead log, whose damaged tail SQLite would drop.
"""

import hashlib
import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgpack

from ..errors import StateError
from .migrations import migrated

STATE_FORMAT = 3
_APPLICATION = 0x66624167  # "fbAg"
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {STATE_FORMAT};
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE journal (id INTEGER PRIMARY KEY, upto INTEGER NOT NULL, value BLOB NOT NULL);
"""
_CONTENTS = "contents"

_folders: dict[Path, tuple[sqlite3.Connection, set[str]]] = {}
"""The folders that this process has locked, each with the experiments that use it."""
_folders_lock = threading.Lock()


def file_stem(name: str) -> str:
    """A file name that any system accepts, and that differs for different names."""
    digest = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
    return f"{re.sub('[^A-Za-z0-9]+', '-', name)[:40].strip('-') or 'x'}-{digest}"


class State:
    """Its calls must not overlap, but may come from any thread. `is_default` if no user has named its folder."""

    def __init__(self, folder: Path, experiment: str, is_default: bool = False) -> None:
        self.folder, self._experiment, self.is_default = folder.resolve(), experiment, is_default
        self.path = self.folder / f"{file_stem(experiment)}.state"
        self.facts: dict[str, Any] = {}
        """The facts as they were found."""
        self._db: sqlite3.Connection | None = None
        self._names: list[str] = []
        self._entries = self._kept_from = 0
        with self._reading():
            self._lock_folder()
        try:
            with self._reading():
                if not self.path.exists():
                    self._create()
                self._open()
        except BaseException:
            self.close()
            raise

    def journal(self) -> Iterator[Any]:
        """The entries that are still kept, oldest first."""
        assert self._db
        with self._reading():
            expected = None
            for number, value in self._db.execute("SELECT id, value FROM journal ORDER BY id"):
                if number != (expected or number):
                    raise ValueError("a journal entry is missing")
                expected = number + 1
                yield _unsealed(value)
            if expected not in (None, self._entries + 1):
                raise ValueError("the journal's end is missing")

    def commit(self, facts: Mapping[str, Any], entry: Any = None, upto: int = 0, kept_from: int = 0) -> None:
        """Save facts and a journal entry, all or nothing. The entry is about decisions numbered below `upto`; entries
        about none from `kept_from` on are dropped."""
        assert self._db
        names, entries = sorted({*self._names, *facts}), self._entries + (entry is not None)
        rows = [(name, _sealed(value)) for name, value in (*facts.items(), (_CONTENTS, [names, entries]))]
        try:
            with self._db:
                self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)
                if kept_from > self._kept_from:
                    self._db.execute(
                        "DELETE FROM journal WHERE id < "
                        "coalesce((SELECT id FROM journal WHERE upto > ? ORDER BY id LIMIT 1), ?)",
                        (kept_from, self._entries + 1),
                    )
                if entry is not None:
                    self._db.execute("INSERT OR REPLACE INTO journal VALUES (?, ?, ?)", (entries, upto, _sealed(entry)))
        except sqlite3.Error as error:
            raise StateError(f"cannot save the state in {self.path}: {error}; is the disk full?") from None
        self._names, self._entries, self._kept_from = names, entries, kept_from

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        with _folders_lock:
            lock, users = _folders[self.folder]
            users.remove(self._experiment)
            if not users:
                del _folders[self.folder]
                lock.close()

    def exchange(self, old_id: str, new_id: str) -> Path:
        """Once it is closed: put its files into a folder of their own, which is given, and bring back any that were put
        aside in that way for the experiment with the new id."""
        aside, earlier = (self.folder / "earlier" / file_stem(each) for each in (old_id, new_id))
        with self._reading():
            aside.mkdir(parents=True, exist_ok=True)
            for source, target in ((self.folder, aside), (earlier, self.folder)):
                for path in sorted(source.glob(f"{self.path.stem}.*")):
                    path.replace(target / path.name)
        return aside

    def damaged(self, why: object) -> StateError:
        return StateError(
            f"the state file {self.path} is damaged ({why}). Move it away to carry on from this agent's last report "
            "on the server, without the rewards and open decisions that came after it"
        )

    def _lock_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with _folders_lock:
            if self.folder not in _folders:
                lock = sqlite3.connect(self.folder / "lock", timeout=1, check_same_thread=False)
                try:
                    lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                except sqlite3.Error:
                    lock.close()
                    raise
                _folders[self.folder] = lock, set()
            users = _folders[self.folder][1]
            if self._experiment in users:
                raise StateError(f"the state folder {self.folder} is in use by another agent")
            users.add(self._experiment)

    def _create(self) -> None:
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)  # it will hold users' keys, and perhaps a token
        with closing(sqlite3.connect(draft)) as db, db:
            db.executescript("PRAGMA journal_mode = OFF;" + _SCHEMA)
            db.execute("INSERT INTO facts VALUES (?, ?)", (_CONTENTS, _sealed([[], 0])))
        os.replace(draft, self.path)

    def _open(self) -> None:
        self._db = db = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        [(application, version)] = db.execute("SELECT * FROM pragma_application_id, pragma_user_version")
        if application != _APPLICATION:
            raise ValueError("it is empty, or not an agent's state")
        if version > STATE_FORMAT:
            raise StateError(f"{self.path} has format {version}, from a newer fedbandit; this one reads {STATE_FORMAT}")
        if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise ValueError("its pages do not fit together")
        self.facts = {name: _unsealed(value) for name, value in db.execute("SELECT name, value FROM facts")}
        self._names, self._entries = self.facts.pop(_CONTENTS, ([_CONTENTS], 0))
        if set(self._names) != self.facts.keys():
            raise ValueError("a part is missing")
        if version < STATE_FORMAT:
            self.facts, entry = migrated(version, self.facts, self.journal())
            db.executescript(f"BEGIN; DELETE FROM facts; DELETE FROM journal; PRAGMA user_version = {STATE_FORMAT}")
            self._names = []
            self.commit(self.facts, entry, self.facts["ledger"][3] if entry else 0)  # in that same transaction

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, ValueError, TypeError) as error:
            cause = getattr(error, "sqlite_errorname", "")
            if cause.startswith("SQLITE_BUSY"):
                raise StateError(f"the state folder {self.folder} is in use by another process") from None
            if isinstance(error, OSError) or re.match("SQLITE_(FULL|IOERR|CANTOPEN|READONLY)", cause):
                raise StateError(f"cannot keep state in {self.folder}: {error}") from None
            raise self.damaged(error) from None


def _sealed(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed + zlib.crc32(packed).to_bytes(4)


def _unsealed(sealed: bytes) -> Any:
    if zlib.crc32(sealed[:-4]).to_bytes(4) != sealed[-4:]:
        raise ValueError("a checksum does not match")
    return msgpack.unpackb(sealed[:-4])
