"""The agents that wait to hear of a revision, or of another site's surprise.

One query for all of them tells a replica what any replica has done, so a waiting agent costs only its connection.
"""

import asyncio
from contextlib import suppress

from fedbandit_protocol.errors import Problem

from ..jobs.worker import Worker
from ..operations import upkeep
from ..operations.transaction import NO_EXPERIMENT
from ..storage import store

_GONE = "gone"


class Watchers:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._waiting: dict[str, dict[asyncio.Future[str], str]] = {}
        """By experiment, each waiter with the state that it has seen."""

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    async def wait(self, experiment: str, seen: str, seconds: float) -> str:
        """The experiment's state as soon as it is not the one `seen`, or else that one after so long."""
        future: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(experiment, {})
        waiting[future] = seen
        try:
            async with asyncio.timeout(0 if self._worker.releasing else seconds):
                return await future
        except TimeoutError:
            return seen
        finally:
            del waiting[future]
            if not waiting:
                del self._waiting[experiment]

    async def look(self) -> None:
        for name in self._worker.with_notices_due():
            with suppress(Problem):
                await self._worker.call(name, upkeep.tell_of_surprises)
        if names := list(self._waiting):
            with suppress(Problem):
                states = await self._worker.call(NO_EXPERIMENT, lambda t: store.watched_states(t.connection, names))
                for name in names:
                    for future, seen in self._waiting.get(name, {}).items():
                        if (state := states.get(name, _GONE)) != seen and not future.done():
                            future.set_result(state)

    def release(self) -> None:
        for waiting in self._waiting.values():
            for future, seen in waiting.items():
                if not future.done():
                    future.set_result(seen)
