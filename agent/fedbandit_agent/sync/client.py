"""The server's routes as calls. A refusal raises `Problem`; whatever is worth trying again raises `Unreachable`."""

import json
import logging
import random
from collections.abc import Callable
from threading import Event
from typing import Any, TypeVar
from urllib.parse import quote

from fedbandit_protocol.errors import FedbanditError, Problem

from ..errors import Stopped, Unreachable
from .connection import Connection, Reply

log = logging.getLogger("fedbandit")
_T = TypeVar("_T")
JSON = "application/json"
REPLY_SECONDS = 15.0


def route(experiment: str, *parts: str) -> str:
    """The path of an experiment, or of something within it."""
    return "/v1/experiments/" + "/".join(quote(part, safe="", errors="replace") for part in (experiment, *parts))


def send(
    link: Connection, method: str, path: str, body: bytes | None, media_type: str = JSON, seconds: float = REPLY_SECONDS
) -> Reply:
    reply = link.request(method, path, body, media_type, seconds)
    if reply.status < 300:
        return reply
    try:
        document = json.loads(reply.body)
    except ValueError:
        document = None
    is_problem = isinstance(document, dict) and "type" in document
    problem = Problem.from_document(document, reply.status) if is_problem else None
    if reply.status >= 500 or reply.status in (408, 429):
        wait = min(float(reply.retry_after), 3600) if reply.retry_after.isdecimal() else 0.0
        raise Unreachable(f"{link.address} answered {reply.status}" + (f": {problem}" if problem else ""), wait)
    raise problem or _not_our_server(link, reply)


def call(link: Connection, method: str, path: str, document: object = None, seconds: float = REPLY_SECONDS) -> Any:
    """A request and its reply in JSON."""
    reply = send(link, method, path, None if document is None else json.dumps(document).encode(), JSON, seconds)
    try:
        return json.loads(reply.body or b"null")
    except ValueError:
        raise _not_our_server(link, reply) from None


def _not_our_server(link: Connection, reply: Reply) -> FedbanditError:
    return FedbanditError(f"{link.address} answered {reply.status}, but not as a fedbandit server does")


class Backoff:
    """Pauses that double up to five seconds, with jitter, so that a fleet does not return in one wave."""

    def __init__(self) -> None:
        self.failures = 0

    def after(self, error: FedbanditError) -> float:
        """The seconds to wait after a failure. Only the first of a series is logged."""
        asked = error.retry_after if isinstance(error, Unreachable) else 0.0
        if not self.failures:
            log.log(logging.DEBUG if asked else logging.WARNING, "%s; trying again", error)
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
