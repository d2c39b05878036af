"""Live syncs, in a thread of their own, so that no decision waits on the network."""

import logging
import threading
import time

from fedbandit_protocol.errors import FedbanditError

from ..errors import Superseded, Unreachable
from ..sync.client import Backoff
from ..sync.watcher import Watcher
from .site import Site
from .syncer import Syncer

log = logging.getLogger("fedbandit")
LAST_SYNC_SECONDS = 5.0
_LONGEST_QUIET = 600.0


class SyncThread:
    """Syncs at the start, when asked, and at least every `[sync] interval`; after a failure, until it succeeds.

    With `[sync] watch` it also syncs when the server says so, and skips an interval in which nothing has happened.
    """

    def __init__(self, site: Site) -> None:
        self._site, self._syncer, self._link = site, Syncer(site), site.setup.link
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

    @property
    def refusal(self) -> FedbanditError | None:
        """The last attempt's error, unless that was an outage, which passes by itself."""
        return None if isinstance(self.error, Unreachable) else self.error

    @property
    def _asked_to_wait(self) -> bool:
        """Whether the server has answered the last attempt with a time at which to try again."""
        return isinstance(self.error, Unreachable) and self.error.retry_after > 0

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

    def ask_if_due(self) -> None:
        """Call it after whatever may have made a sync fall due at the site."""
        if self._site.sync_is_due:
            self._site.sync_is_due = False
            self.ask()

    def wait(self, request: int, seconds: float, patient: bool = True) -> bool:
        """Whether a sync has answered the request in time. It raises if the server refuses; it gives up at the first
        failure to reach the server unless `patient`."""

        def settled() -> bool:
            return self._done >= request or self._stopping or (self.refusal if patient else self.error) is not None

        with self._changed:
            self._changed.wait_for(settled, seconds)
            if self._done < request and self.refusal:
                raise self.refusal
            return self._done >= request

    def finish(self, seconds: float) -> bool:
        """Try a last sync for at most so long, and stop. It goes on trying only if the server names a time."""
        request = None
        with self._changed:
            if not isinstance(self.error, Superseded) and self._thread.is_alive():
                if not self._asked_to_wait:
                    self.error = None  # which ends the pause
                self._asked = request = self._asked + 1
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._done >= request or (self.error is not None and not self._asked_to_wait),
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
            self._watcher = None
        elif wanted and not self._watcher:
            self._watcher = Watcher(self._link, self._site.setup.experiment, self._site.setup.name, self.ask)

    def _may_stay_quiet(self, last_sync: float) -> bool:
        watching = self._watcher is not None and self._watcher.is_working and self._asked == self._done
        return watching and not self._syncer.has_news and time.monotonic() < last_sync + _LONGEST_QUIET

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
                    pause = self._site.experiment.spec.sync.interval
                    continue
                self._begun = request = self._asked
            began, error = time.monotonic(), self._attempt()
            if self._stopping:
                return
            if error is None:
                if backoff.failures and not self._asked_to_wait:
                    log.info("%s answers again", self._link.address)
                backoff, pause = Backoff(), self._site.experiment.spec.sync.interval - (time.monotonic() - began)
                self._watch(bool(self._site.experiment.spec.sync.watch))
            elif isinstance(error, Unreachable) or (self._first_awaited and not isinstance(error, Superseded)):
                pause = backoff.after(error)
            else:
                pause = 5.0  # whoever waits for the first sync, or next hands in a reward, is told
            with self._changed:
                self.error, self._done = error, request if error is None else self._done
                self._changed.notify_all()
            if isinstance(error, Superseded):
                return
            self.ask_if_due()

    def _attempt(self) -> FedbanditError | None:
        try:
            self._syncer.sync()
        except FedbanditError as error:
            return error
        except Exception as error:  # a user's policy may raise anything, and this thread must outlive it
            log.debug("the sync failed", exc_info=True)
            return FedbanditError(f"the sync failed: {error!r}")
        return None
