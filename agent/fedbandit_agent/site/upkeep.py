"""Closing windows and saving, ten times a second. It is apart from the sync thread, which the network may hold up."""

import logging
import threading
import time
from contextlib import suppress

from ..errors import StateError
from .site import Site
from .status import warnings_of

log = logging.getLogger("fedbandit")
UPKEEP_SECONDS = 0.1
_PAUSE_AFTER_FAILURE = 20
"""A failed save is followed by a pause so many times its own length, as what cannot be saved piles up."""


class UpkeepThread:
    def __init__(self, site: Site, stop: threading.Event) -> None:
        self._site, self._stop = site, stop
        self._warned_of: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="fedbandit-upkeep", daemon=True)
        self._thread.start()

    def join(self) -> None:
        """Wait for it to end, once `stop` has been set."""
        self._thread.join()

    def close_windows(self) -> None:
        """Close those that have run out, and log each kind of warning once."""
        self._site.close_windows()
        for kind, warning in warnings_of(self._site).items():
            if kind not in self._warned_of:
                self._warned_of.add(kind)
                log.warning("%s", warning)

    def _run(self) -> None:
        site, logged, pause = self._site, None, 0.0
        while not self._stop.wait(max(pause, UPKEEP_SECONDS)):
            began = time.thread_time()
            with suppress(StateError):  # The overflow's disk has failed, so the save will tell.
                if site.joined:
                    self.close_windows()
            with suppress(StateError):  # It is in `save_error`.
                if site.needs_saving:
                    site.save()
            pause = _PAUSE_AFTER_FAILURE * (time.thread_time() - began) if site.save_error else 0.0
            error = site.save_error or site.superseded
            trouble = str(error) if error else None
            if trouble and trouble != logged:
                log.error("%s; rewards are refused", trouble)
            logged = trouble
