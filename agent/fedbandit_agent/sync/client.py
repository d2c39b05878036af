"""The server's routes as calls. A refusal raises `Problem`; whatever is worth trying again raises `Unreachable`."""

import json
import logging
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from fedbandit_protocol.errors import FedbanditError, Problem, shown

from ..errors import Stopped, Unreachable
from .connection import Connection

log = logging.getLogger("fedbandit")
_T = TypeVar("_T")
JSON = "application/json"
REPLY_SECONDS = 15.0


def route(experiment: str, *parts: str) -> str:
    """The path of an experiment, or of something within it."""
    return "/v1/experiments/" + "/".join(quote(part, safe="", errors="replace") for part in (experiment, *parts))


def send(
    link: Connection, method: str, path: str, body: bytes | None, media_type: str = JSON, seconds: float = REPLY_SECONDS
) -> httpx.Response:
    """The one rule for which refusals are final: only the server's own, below 500 and other than 429. Any other
    answer, such as a proxy's, is an outage."""
    reply = link.request(method, path, body, media_type, seconds)
    if reply.status_code < 300:
        return reply
    try:
        problem = Problem.from_document(reply.json(), reply.status_code)
    except ValueError:
        problem = None
    if problem is None:
        raise _not_our_server(link, reply)
    if reply.status_code >= 500 or reply.status_code == 429:
        raise Unreachable(f"{link.address} answered {reply.status_code}: {problem}", _seconds_to_wait(reply))
    raise problem


def _seconds_to_wait(reply: httpx.Response) -> float:
    """`Retry-After` gives seconds or a date."""
    text = reply.headers.get("retry-after", "")
    try:
        seconds = float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), 3600.0)


def call(link: Connection, method: str, path: str, document: object = None, seconds: float = REPLY_SECONDS) -> Any:
    """A request and its reply in JSON."""
    reply = send(link, method, path, None if document is None else json.dumps(document).encode(), JSON, seconds)
    try:
        return reply.json() if reply.content else None
    except ValueError:
        raise _not_our_server(link, reply) from None


def _not_our_server(link: Connection, reply: httpx.Response) -> Unreachable:
    elsewhere = f"; it redirects to {shown(reply.headers['location'], 200)}" if "location" in reply.headers else ""
    message = f"{link.address} answered {reply.status_code}, but not as a fedbandit server does{elsewhere}"
    return Unreachable(message, _seconds_to_wait(reply))


class Backoff:
    """Pauses that double up to five seconds, with jitter, so that a fleet does not return in one wave."""

    def __init__(self, quiet: bool = False) -> None:
        self.failures, self._quiet = 0, quiet

    def after(self, error: FedbanditError) -> float:
        """The seconds to wait after a failure. Only the first of a series is logged."""
        asked = error.retry_after if isinstance(error, Unreachable) else 0.0
        if not self.failures:
            log.log(logging.DEBUG if asked or self._quiet else logging.WARNING, "%s; trying again", error)
        self.failures += 1
        return asked + min(5.0, 0.05 * 2.0 ** min(self.failures, 10)) * random.uniform(0.5, 1.0)


def patiently(attempt: Callable[[], _T], stop: Event) -> _T:
    """The attempt's result, however long the server is away."""
    backoff = Backoff()
    while not stop.is_set():
        try:
            return attempt()
        except Unreachable as error:
            if not stop.is_set():
                stop.wait(backoff.after(error))
    raise Stopped
