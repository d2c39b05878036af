"""The `jsonl` feed: a file that another program appends to, followed through rotation and truncation."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any, Literal

from pydantic import PrivateAttr

from fedbandit_protocol.errors import InputError

from ..base import Feed, FilePath, Inbox
from ..intake import POLL_SECONDS, Intake
from .cursor import Cursor, Mark

LINGER_SECONDS = 10.0
"""A rotated file is followed until it has been still for this long, as its writer may not have moved on yet."""
_File = tuple[Path, os.stat_result]


class Jsonl(Feed):
    path: FilePath
    start: Literal["beginning", "end"] = "beginning"

    _file: Path = PrivateAttr()

    def prepare(self, folder: Path) -> None:
        self._file = (folder / self.path).absolute()
        if os.path.exists(self._file) and not os.path.isfile(self._file):
            raise InputError(f"the feed's path {self._file} is not a regular file", "path")

    def address(self) -> str:
        return self.path

    def likeness(self, address: str) -> int:
        return "://" not in address and Path(address).name == self._file.name

    def follow(self, inbox: Inbox, stop: Event) -> None:
        intake = Intake(self, inbox, stop)
        intake.run_with_retries(lambda: _Follower(self._file, intake).run(inbox.position(), self.start == "end"))


class _Follower:
    """The position is a mark for each file being read, and the time of the last change that has been read."""

    def __init__(self, path: Path, intake: Intake) -> None:
        self._path, self._intake = path, intake
        self._rotated: list[Cursor] = []
        self._live: Cursor | None = None
        self._read_until = 0
        self._saved: object = None
        name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
        self._rotated_name = re.compile(rf"{name}[-._][-._:T0-9]+|{stem}(\.[0-9]+|[-._][0-9]{{4}}[-._:T0-9]+){suffix}")

    def run(self, position: Any, from_end: bool) -> None:
        try:
            if position is None:
                self._begin(from_end)
            else:
                self._resume(position)
            while not self._intake.stop.is_set():
                began = time.monotonic()
                self._notice_rotation()
                if not self._read():
                    self._intake.trouble(None if self._live else f"waiting for {self._path} to appear")
                    self._intake.caught_up(began)
                    self._intake.stop.wait(POLL_SECONDS)
        finally:
            for cursor in self._cursors():
                cursor.close()

    def _cursors(self) -> list[Cursor]:
        """Oldest first."""
        return [*self._rotated, self._live] if self._live else list(self._rotated)

    def _begin(self, from_end: bool) -> None:
        """Files that were rotated before the feed first ran are history."""
        self._read_until = max((status.st_mtime_ns for _, status in self._rotated_files()), default=0)
        self._live = Cursor.open(self._path)
        if self._live and from_end:
            self._live.skip_to_end()

    def _resume(self, position: Any) -> None:
        self._saved, self._read_until = position, position["read_until"]
        for mark in map(Mark.from_document, position["files"]):
            self._keep(self._find(mark, self._path))

    def _keep(self, cursor: Cursor | None) -> None:
        if cursor and cursor.is_at(self._path):
            self._live = cursor
        elif cursor:
            self._rotated.append(cursor)

    def _find(self, mark: Mark, *places: Path) -> Cursor | None:
        """The marked file under whatever name it has now; or else a copy of it, at one of `places` or rotated."""
        same = [path for path, status in self._neighbours() if status.st_ino == mark.inode]
        copies = [*places, *(path for path, _ in reversed(self._rotated_files()))] if mark.offset else []
        for path in (*same, *copies):
            if any(cursor.is_at(path) for cursor in self._cursors()):
                continue
            if cursor := Cursor.open(path):
                if cursor.resume(mark, copy=path not in (*same, *places)):
                    return cursor
                cursor.close()
        if mark.offset:
            self._intake.inbox.warn("it was truncated or replaced and has no readable copy: any unread lines are lost")
        return None

    def _notice_rotation(self) -> None:
        """Notice a rotation or a truncation."""
        live = self._live
        if live and not live.intact():
            self._live = None
            live.close()
            self._keep(self._find(live.mark))
        elif live and not live.is_at(self._path):
            self._live = None
            self._rotated.append(live)
        if self._live is None:
            self._live = self._open_live()
        if self._live is None or self._live.mark.offset == 0:
            self._open_unread_rotated()

    def _open_live(self) -> Cursor | None:
        live = Cursor.open(self._path)
        for old in self._rotated if live else []:
            # A file may be moved back, or be replaced by a longer copy of itself, as editors and rsync do.
            if live and (old.is_at(self._path) or (old.deleted() and old.mark.offset)) and live.resume(old.mark):
                self._rotated.remove(old)
                old.close()
                break
        return live

    def _open_unread_rotated(self) -> None:
        """Files that were both written and rotated since the last look."""
        for path, status in self._rotated_files():
            known = self._cursors()
            if status.st_mtime_ns <= self._read_until or any(cursor.is_at(path) for cursor in known):
                continue
            if cursor := Cursor.open(path):
                if self._live and cursor.begins_like(self._live):  # it is being copied, and is not truncated yet
                    cursor.close()
                else:
                    self._rotated = sorted([*self._rotated, cursor], key=Cursor.changed_at)

    def _read(self) -> bool:
        """Take a batch from the oldest file that has news. False if there was none."""
        lines: list[bytes] = []
        moved = False
        for cursor in self._cursors():
            before = cursor.mark
            ended = cursor is not self._live and time.monotonic() > cursor.active_at + LINGER_SECONDS
            lines = cursor.lines(last=ended)
            if (moved := cursor.mark != before) or cursor is not self._live:
                self._read_until = max(self._read_until, cursor.changed_at())
            if moved:
                break
            if ended:
                self._rotated.remove(cursor)
                cursor.close()
        position: Any = {
            "format": 1,
            "files": [cursor.mark.document() for cursor in self._cursors()],
            "read_until": self._read_until,
        }
        if position != self._saved:
            self._intake.take(lines, position)
            self._saved = position
        return moved

    def _neighbours(self) -> list[_File]:
        folders = {self._path.parent, Path(os.path.realpath(self._path)).parent}
        return _files(path for folder in folders for path in folder.glob("*"))

    def _rotated_files(self) -> list[_File]:
        """Those named as rotation names them: x.jsonl.1, x.jsonl-20300131, x.1.jsonl, x-2030-01-31.jsonl."""
        return _files(path for path in self._path.parent.glob("*") if self._rotated_name.fullmatch(path.name))


def _files(paths: Iterable[Path]) -> list[_File]:
    """Those that are still there, oldest first."""
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda file: file[1].st_mtime_ns)
