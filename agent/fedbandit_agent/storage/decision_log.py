"""The optional local log, as JSON Lines: a line for each decision, and another, with its reward, for each outcome.

It never leaves the site.
"""

import json
import logging
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..deciding.decider import Decision
from ..errors import StateError

log = logging.getLogger("fedbandit")
LOG_FORMAT = 2
MAX_BACKLOG_BYTES = 8 * 2**20
"""While the disk fails, so much waits. Later lines are dropped, and counted."""
_MOST_NOTED = 500_000
_RETRY_SECONDS = 1.0


class Line(NamedTuple):
    time: float
    """When the decision was made, by the wall clock."""
    decision: Decision
    key: str | None
    context: dict[str, Any] | None = None
    reward: float | None = None
    goal: str = "max"


class DecisionLog:
    """The file is opened for each write, so it can be rotated by renaming."""

    def __init__(self, path: Path, experiment: str, agent: str) -> None:
        self._path, self._whose = path, {"format": LOG_FORMAT, "experiment": experiment, "agent": agent}
        self._noted: deque[Line] = deque()
        self._withdrawn: set[str] = set()
        self._backlog, self._retry_at = bytearray(), 0.0
        self.error: StateError | None = None
        self.dropped = 0
        self._append(b"")

    @property
    def waiting(self) -> int:
        return len(self._noted)

    def note(self, line: Line) -> None:
        if len(self._noted) >= _MOST_NOTED:  # as while the state cannot be saved
            self.dropped += 1
        else:
            self._noted.append(line)

    def withdraw(self, decision_id: str) -> None:
        self._withdrawn.add(decision_id)

    def write(self, lines: int) -> None:
        """Write the first so many that wait, or keep them for later."""
        for line in (self._noted.popleft() for _ in range(lines)):
            if line.decision.id in self._withdrawn:
                self._withdrawn.remove(line.decision.id)
            elif self.error is not None and len(self._backlog) >= MAX_BACKLOG_BYTES:
                self.dropped += 1
            else:
                self._backlog += json.dumps(self._document(line)).encode() + b"\n"
        if self._backlog and time.monotonic() >= self._retry_at:
            self._write_backlog()

    def _document(self, line: Line) -> dict[str, Any]:
        return self._whose | {
            "type": "decision" if line.reward is None else "outcome",
            "time": datetime.fromtimestamp(line.time, UTC).isoformat(),
            "id": line.decision.id,
            "key": line.key,
            "arm": line.decision.arm,
            "probability": line.decision.probability,
            **({} if line.context is None else {"context": line.context}),
            **({} if line.reward is None else {"reward": line.reward, "goal": line.goal}),
        }

    def _write_backlog(self) -> None:
        try:
            self._append(self._backlog)
        except StateError as error:
            if self.error is None:
                log.error("%s; decisions go on, and their lines wait or are dropped", error)
            self.error, self._retry_at = error, time.monotonic() + _RETRY_SECONDS
        else:
            self._backlog, self.error = bytearray(), None

    def flush(self) -> None:
        """Raise unless all that `write` was given is on disk."""
        if self._backlog:
            self._write_backlog()
        if self.error is not None:
            raise StateError(str(self.error))

    def _append(self, data: bytes | bytearray) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                size = file.tell()
                if file.write(data) != len(data):
                    file.truncate(size)  # leave no half line
                    raise OSError("no space is left")
        except OSError as error:
            raise StateError(f"cannot write the decision log {self._path}: {error}") from None
