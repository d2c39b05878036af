"""Live syncs, in a thread of their own, so that no decision waits on the network."""

import logging
import threading
import time
from functools import partial
from typing import Protocol

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.sections import SyncSpec

from ..errors import Superseded, Unreachable
from .client import Backoff
from .connection import Connection
from .watcher import Watcher

log = logging.getLogger("fedbandit")
LAST_SYNC_SECONDS = 5.0


_LONGEST_QUIET = 600.0


class Syncing(Protocol):
    def sync(self) -> None:
        """One attempt."""

    @property
    def has_news(self) -> bool: ...

    @property
    def schedule(self) -> SyncSpec:
        """It is asked for only after a sync has succeeded."""


class SyncThread:
    """Syncs at the start, when asked, and at least every `[sync] interval`; after a failure, until it succeeds.

    With `[sync] watch` it also syncs when the server says so, and skips an interval in which nothing has happened.
    """

    def __init__(self, site: Syncing, link: Connection, experiment: str, agent: str) -> None:
        self._site, self._link = site, link
        self._new_watcher = partial(Watcher, link, experiment, agent, self.ask)
        self._watcher: Watcher | None = None
        self.error: FedbanditError | None = None
        """Why the last attempt failed, if it did."""
        self._first_awaited = False
        """Until then, a refusal is raised to the owner rather than logged."""
        self._changed = threading.Condition()
        self._asked, self._begun, self._done = 1, 0, 0
        """Requests are numbered; a sync answers all that were made before it began."""
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="fedbandit-sync", daemon=True)
        self._thread.start()

    def wait_for_first(self, seconds: float, patient: bool) -> None:
        """Give the first sync so long, to raise whatever the server has against this agent."""
        try:
            self.wait(1, seconds, patient)
        finally:
            self._first_awaited = True

    def ask(self) -> int:
        """Have a sync made soon. Gives the number to `wait` for."""
        with self._changed:
            if self._asked == self._begun:
                self._asked += 1
                self._changed.notify_all()
            return self._asked

    def wait(self, request: int, seconds: float, patient: bool = True) -> bool:
        """Whether a sync has answered the request in time. It raises if the server refuses; it gives up at the first
        failure to reach the server unless `patient`."""

        def settled() -> bool:
            waiting = self.error is None or (patient and isinstance(self.error, Unreachable))
            return self._done >= request or self._stopping or not waiting

        with self._changed:
            self._changed.wait_for(settled, seconds)
            if self._done < request and self.error is not None and not isinstance(self.error, Unreachable):
                raise self.error
            return self._done >= request

    def finish(self, seconds: float) -> bool:
        """Try a last sync for at most so long, and stop. It goes on trying only if the server names a time."""
        request = None
        with self._changed:
            if not isinstance(self.error, Superseded) and self._thread.is_alive():
                if not getattr(self.error, "retry_after", 0):
                    self.error = None  # which ends the pause
                self._asked = request = self._asked + 1
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._done >= request or not getattr(self.error, "retry_after", self.error is None),
                    seconds,
                )
        self.stop()
        return request is not None and self._done >= request

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        while self._thread.is_alive():
            self._link.interrupt()
            self._thread.join(0.05)
        self._watch(False)

    def _watch(self, wanted: bool) -> None:
        if self._watcher and not wanted:
            self._watcher.stop()
        self._watcher = (self._watcher or self._new_watcher()) if wanted else None

    def _may_stay_quiet(self, last_sync: float) -> bool:
        watching = self._watcher is not None and self._watcher.is_working and self._asked == self._done
        return watching and not self._site.has_news and time.monotonic() < last_sync + _LONGEST_QUIET

    def _run(self) -> None:
        backoff, pause, began = Backoff(), 0.0, 0.0
        while True:
            with self._changed:
                if self.error is None:
                    self._changed.wait_for(lambda: self._stopping or self._asked > self._done, pause)
                else:
                    self._changed.wait_for(lambda: self._stopping or self.error is None, pause)
                if self._stopping:
                    return
                if self.error is None and self._may_stay_quiet(began):
                    pause = self._site.schedule.interval
                    continue
                self._begun = request = self._asked
            began, error = time.monotonic(), self._attempt()
            if self._stopping:
                return
            if error is None:
                if backoff.failures and not getattr(self.error, "retry_after", 0):
                    log.info("%s answers again", self._link.address)
                backoff, pause = Backoff(), self._site.schedule.interval - (time.monotonic() - began)
                self._watch(bool(self._site.schedule.watch))
            elif isinstance(error, Unreachable) or (self._first_awaited and not isinstance(error, Superseded)):
                pause = backoff.after(error)
            else:
                pause = 5.0  # whoever waits for the first sync, or next hands in a reward, is told
            with self._changed:
                self.error, self._done = error, request if error is None else self._done
                self._changed.notify_all()
            if isinstance(error, Superseded):
                return

    def _attempt(self) -> FedbanditError | None:
        try:
            self._site.sync()
        except FedbanditError as error:
            return error
        except Exception as error:  # a user's policy may raise anything, and this thread must outlive it
            log.debug("the sync failed", exc_info=True)
            return FedbanditError(f"the sync failed: {error!r}")
        return None
