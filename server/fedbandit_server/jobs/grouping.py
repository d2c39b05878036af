"""Gathering jobs into groups, since a commit and a view cost as much as five syncs, however many share them."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..operations.transaction import Job

Entry = tuple[Job, asyncio.Future[Any]]
_MEETING_DELAY = 0.01
_FULL_GROUP = 64
_STEP, _MOST_STEPS = 0.05, 12
"""A group grows until a step of so many seconds brings no more. Groups thus fill at 80 syncs a second for a replica."""


class Grouper:
    """Each way to add a job gives the future of its result. Whenever one job is sent on, all that wait go with it."""

    def __init__(self, send: Callable[[list[Entry]], None]) -> None:
        self._send = send
        self._pending: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._last_sent: list[asyncio.Future[Any]] = []

    def at_once(self, job: Job) -> asyncio.Future[Any]:
        if self._timer or not self._pending:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            asyncio.get_running_loop().call_soon(self._flush)  # after the other requests that are ready
        return self._add(job)

    def shortly(self, job: Job) -> asyncio.Future[Any]:
        """For a report that would have to wait for its meeting anyway, and so may as well share a commit."""
        if not self._pending:
            self._timer = asyncio.get_running_loop().call_later(_MEETING_DELAY, self._flush)
        return self._add(job)

    def while_more_come(self, job: Job) -> asyncio.Future[Any]:
        """For a large fleet's live sync, which no decision waits for. One that comes alone is not held up."""
        has_company = len(self._last_sent) > 1 or not all(future.done() for future in self._last_sent)
        if not has_company or len(self._pending) + 1 >= _FULL_GROUP:
            return self.at_once(job)
        if not self._pending:
            self._wait_for_more(1, _MOST_STEPS)
        return self._add(job)

    def _wait_for_more(self, known: int, steps: int) -> None:
        def look() -> None:
            if steps > 1 and len(self._pending) > known:
                self._wait_for_more(len(self._pending), steps - 1)
            else:
                self._flush()

        self._timer = asyncio.get_running_loop().call_later(_STEP, look)

    def _add(self, job: Job) -> asyncio.Future[Any]:
        self._pending.append((job, future := asyncio.get_running_loop().create_future()))
        return future

    def _flush(self) -> None:
        pending, self._pending, self._timer = self._pending, [], None
        self._last_sent = [future for _, future in pending]
        self._send(pending)
