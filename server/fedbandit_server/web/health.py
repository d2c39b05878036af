"""Whether the database takes writes. The answer never takes long, even while the database hangs."""

import asyncio
import time

from fedbandit_protocol.errors import Problem

from ..jobs.worker import Worker

_PATIENCE = 3.0
_KEPT_SECONDS = 0.5
"""The probe needs no token, so however often it is asked for, it writes no more often than this."""


class Health:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._succeeded_at = worker, -_KEPT_SECONDS
        self._probe: asyncio.Future[None] | None = None

    async def check(self) -> None:
        if time.monotonic() < self._succeeded_at + _KEPT_SECONDS and not self._worker.failing:
            return
        if self._probe is None or self._probe.done():
            self._probe = self._worker.probe()
            self._probe.add_done_callback(asyncio.Future.exception)  # nobody may be waiting any more
        try:
            await asyncio.wait_for(asyncio.shield(self._probe), _PATIENCE)
        except TimeoutError:
            raise Problem("unavailable", "the database does not answer") from None
        self._succeeded_at = time.monotonic()
