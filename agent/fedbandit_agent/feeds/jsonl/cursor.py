"""A place in a growing file. The file is known by what it holds, since names and inodes are both used again."""

import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from ..intake import MAX_MESSAGE

_CHUNK = 2**17
_SAMPLE = 256


class Mark(NamedTuple):
    inode: int
    offset: int = 0
    head: bytes = b""
    """The first bytes that were read; `tail` is the last."""
    tail: bytes = b""
    overlong: bool = False
    """Whether the offset is within a line that was set aside for its length."""

    def document(self) -> list[Any]:
        return [self.inode, self.offset, self.head.hex(), self.tail.hex(), self.overlong]

    @classmethod
    def from_document(cls, document: list[Any]) -> Self:
        inode, offset, head, tail, overlong = document
        return cls(inode, offset, bytes.fromhex(head), bytes.fromhex(tail), overlong)


class Cursor:
    """It keeps the file open, and so can finish one that has been renamed or deleted."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.mark = Mark(self._status().st_ino)
        self.active_at = time.monotonic()

    @classmethod
    def open(cls, path: Path) -> Self | None:
        try:
            return cls(path.open("rb", buffering=0))
        except FileNotFoundError:
            return None

    def close(self) -> None:
        self._file.close()

    def _status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def _bytes(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self._status())
        except FileNotFoundError:
            return False

    def deleted(self) -> bool:
        return self._status().st_nlink == 0

    def changed_at(self) -> int:
        return self._status().st_mtime_ns

    def begins_like(self, other: "Cursor") -> bool:
        return other._bytes(0, _SAMPLE).startswith(self._bytes(0, _SAMPLE))

    def _holds(self, mark: Mark) -> bool:
        ends = self._bytes(0, len(mark.head)), self._bytes(mark.offset - len(mark.tail), len(mark.tail))
        return ends == (mark.head, mark.tail)

    def intact(self) -> bool:
        """False once the file has been truncated, even if it has grown again."""
        return self._holds(self.mark)

    def resume(self, mark: Mark, copy: bool = False) -> bool:
        """Go to the mark, if this is the marked file. A `copy` may be from before the mark, and so hold no news."""
        if self._holds(mark):
            self.mark = mark._replace(inode=self.mark.inode)
            return True
        size = self._status().st_size
        if copy and 0 < size < mark.offset and mark.head.startswith(self._bytes(0, len(mark.head))):
            self._go_to(size)
            return True
        return False

    def skip_to_end(self) -> None:
        start = max(0, self._status().st_size - MAX_MESSAGE)
        self._go_to(start + _newlines(self._bytes(start, MAX_MESSAGE)).rfind(b"\n") + 1)

    def _go_to(self, offset: int) -> None:
        sample = min(offset, _SAMPLE)
        self.mark = Mark(self.mark.inode, offset, self._bytes(0, sample), self._bytes(offset - sample, sample))

    def lines(self, last: bool) -> list[bytes]:
        """The next lines that are not blank. One without an end waits, unless it is whole JSON or the `last`."""
        mark = self.mark
        data = self._bytes(mark.offset, _CHUNK)
        if len(data) == _CHUNK and b"\n" not in _newlines(data):
            data = self._bytes(mark.offset, MAX_MESSAGE + 1)
        if not data or not self.intact():
            return []
        # A writer that does not append leaves a hole of zeros in a file that was truncated under it.
        *lines, rest = _newlines(data).lstrip(b"\0").split(b"\n")
        overlong = not lines and (mark.overlong or len(rest) > MAX_MESSAGE)
        if overlong or _is_complete_json(rest) or (last and not lines):
            lines.append(rest)
        elif rest:
            data = data[: -len(rest)]
        if data:
            head, tail = mark.head + data[: _SAMPLE - len(mark.head)], (mark.tail + data[-_SAMPLE:])[-_SAMPLE:]
            self.mark = Mark(mark.inode, mark.offset + len(data), head, tail, overlong)
            self.active_at = time.monotonic()
        return [line for line in lines[mark.overlong :] if line.strip()]


def _newlines(data: bytes) -> bytes:
    """A line may also end in CR. Blank lines are passed over, so CR LF may count as two."""
    return data.replace(b"\r", b"\n")


def _is_complete_json(line: bytes) -> bool:
    """Whether it is an object or a list, which no further bytes could lengthen."""
    try:
        return line.rstrip().endswith((b"}", b"]")) and json.loads(line) is not None
    except (ValueError, RecursionError):
        return False
