"""Waiting, on a connection of its own, for the server to say that there is a reason to sync."""

import re
import threading
import time
from collections.abc import Callable
from urllib.parse import urlencode

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.limits import LONGEST_WATCH

from ..errors import Unreachable
from .client import REPLY_SECONDS, Backoff, route, send
from .connection import Connection

_LONGEST_WAIT, _SHORTEST_WAIT = LONGEST_WATCH, 5
_STATE = re.compile("[A-Za-z0-9._-]{1,64}")


class Watcher:
    """It runs until `stop`. Its failures are only the sync thread's to tell of."""

    def __init__(self, link: Connection, experiment: str, agent: str, on_news: Callable[[], object]) -> None:
        self._main, self._link = link, link.another()
        self._path, self._agent, self._on_news = route(experiment, "watch"), agent, on_news
        self.is_working = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fedbandit-watch", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        while self._thread.is_alive():
            self._link.interrupt()
            self._thread.join(0.05)
        self._link.close()

    def _run(self) -> None:
        seen, wait, backoff, pause = "", _LONGEST_WAIT, Backoff(quiet=True), 0.0
        while not self._stop.wait(pause):
            query = {"agent": self._agent, "seen": seen} | ({} if wait == _LONGEST_WAIT else {"wait": str(wait)})
            self._link.token, began = self._main.token, time.monotonic()
            try:
                reply = send(self._link, "GET", f"{self._path}?{urlencode(query)}", None, seconds=wait + REPLY_SECONDS)
            except FedbanditError as error:
                asked = error.retry_after if isinstance(error, Unreachable) else 0.0
                self.is_working, pause = (
                    False,
                    min(backoff.after(error), asked + (1.0 if backoff.failures < 30 else 5.0)),
                )
                if _SHORTEST_WAIT < (held := time.monotonic() - began) < wait:
                    wait = max(_SHORTEST_WAIT, int(0.8 * held))  # a proxy may have less patience than that
                continue
            self.is_working, backoff, pause = True, Backoff(quiet=True), max(0.0, began + 0.2 - time.monotonic())
            if reply.status_code == 204:
                wait = min(_LONGEST_WAIT, wait + 2)
            elif _STATE.fullmatch(state := reply.content.decode("ascii", "replace")) and state != seen:
                seen = state
                self._on_news()
            else:  # A gateway's page is no news, and must not set off five syncs a second.
                self.is_working, pause = False, _SHORTEST_WAIT
