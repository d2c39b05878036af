"""Replies for readers, who ask again and again: compressed, and empty where nothing has changed."""

import hashlib
from typing import Any

from fastapi import Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from starlette.types import Receive, Scope, Send

from fedbandit_protocol.experiment.parsing import encode


class _GzipResponse(Response):
    """As the app's middleware, gzip would add to the cost of every sync."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await GZipMiddleware(super().__call__, compresslevel=5)(scope, receive, send)


def for_reader(request: Request, document: dict[str, Any]) -> Response:
    """A document's `time` is no change. A reply with no body gives it in a header."""
    time = document.get("time")
    body = encode(document if time is None else document | {"time": None})
    headers = {"etag": f'W/"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(None, 304, headers | ({} if time is None else {"fedbandit-time": str(time)}))
    return _GzipResponse(body if time is None else encode(document), 200, headers, "application/json")
