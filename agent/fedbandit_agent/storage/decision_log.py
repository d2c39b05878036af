"""The optional local log of every decision with its probability, as JSON Lines. It never leaves the site."""

import json
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

from ..errors import StateError
from ..learning.ledger import Decision

LOG_FORMAT = 1
_UNWRITTEN = 1_000_000
"""While the disk fails, at most so many lines wait, and then the oldest are dropped."""


class DecisionLog:
    """The file is opened for each write, so it can be rotated by renaming."""

    def __init__(self, path: Path, experiment: str, agent: str) -> None:
        self._path, self._whose = path, {"format": LOG_FORMAT, "experiment": experiment, "agent": agent}
        self._noted: deque[tuple[float, str, str | None, str, float]] = deque(maxlen=_UNWRITTEN)
        self._append(b"")

    def note(self, time: float, decision: Decision, key: str | None) -> None:
        self._noted.append((time, decision.id, key, decision.arm, decision.probability))

    def write(self) -> None:
        noted = [self._noted.popleft() for _ in range(len(self._noted))]
        lines = (
            self._whose
            | {"time": datetime.fromtimestamp(time, UTC).isoformat(), "id": decision_id, "key": key}
            | {"arm": arm, "probability": probability}
            for time, decision_id, key, arm, probability in noted
        )
        try:
            if noted:
                self._append("".join(json.dumps(line) + "\n" for line in lines).encode())
        except StateError:
            self._noted.extendleft(reversed(noted))
            raise

    def _append(self, data: bytes) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                size = file.tell()
                if file.write(data) != len(data):
                    file.truncate(size)  # leave no half line
                    raise OSError("no space is left")
        except OSError as error:
            raise StateError(f"cannot write the decision log {self._path}: {error}") from None
