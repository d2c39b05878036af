"""The HTTP plumbing that the server and the sidecar share: connections, bodies, tokens, replies and refusals."""

import gc
import re
from collections.abc import Mapping
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .errors import PROBLEM_MEDIA_TYPE, Problem, shown
from .experiment.limits import MAX_BODY_BYTES
from .experiment.parsing import encode

MAX_HEAD_BYTES = 64 * 2**10
"""A request's line and headers. uvicorn sets no limit on them."""
_HEAD_TOO_LARGE = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThe request's headers are too large."
_UPGRADE = re.compile(rb"(?i)\r\nupgrade:")
_LOOPBACK = re.compile(r"(?i)(([\w-]+\.)*localhost\.?|127(\.\d{1,3}){3}|\[::1])(:\d+)?")
_KEEP_ALIVE = 75
"""Seconds: longer than the 60 after which common load balancers drop an idle connection themselves."""
_NEW_OBJECTS = 20_000
"""So many come between two looks for garbage. At Python's 700, requests that wait for the disk outlive several, and so
set off full ones, which go over every agent or open decision."""


class HttpConnection(HttpToolsProtocol):
    """uvicorn's, with a limit on a request's head, and deaf to the header `Upgrade`.

    Java's HttpClient and `curl --http2` offer to upgrade to HTTP/2, and uvicorn's parser would then skip the body. The
    header's bytes cannot occur in a body of ours.
    """

    _head_bytes: int | None = 0
    """How much of the head has come; None within a body."""

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(_UPGRADE.sub(b"\r\nignored:", data))
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(_HEAD_TOO_LARGE)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


def http_server(app: ASGIApp, http: type[HttpConnection] = HttpConnection, **options: Any) -> uvicorn.Server:
    """A server that logs no request and sends no needless header. It also tunes this process's garbage collector."""
    gc.set_threshold(_NEW_OBJECTS)
    quiet: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False, "proxy_headers": False}
    return uvicorn.Server(uvicorn.Config(app, http=http, ws="none", timeout_keep_alive=_KEEP_ALIVE, **quiet, **options))


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """The body, whatever its stated type, as `curl -d` states the wrong one. FastAPI's own reading has no limit."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body).removeprefix(b"\xef\xbb\xbf")
    raise Problem("body-too-large", f"this route takes at most {limit // 2**20} MiB")


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Returned as a dict, a document would be validated anew, and have defaults filled in."""
    return Response(encode(document), status, headers, "application/json")


def problem_response(problem: Problem) -> Response:
    headers = {"www-authenticate": "Bearer"} if problem.status == 401 else {}
    headers |= {"retry-after": str(problem.retry_after)} if problem.retry_after else {}
    return Response(encode(problem.document()), problem.status, headers, PROBLEM_MEDIA_TYPE)


def bearer_token(headers: Mapping[str, str]) -> bytes | None:
    scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else None


def refusal_without_token(headers: Mapping[str, str], token_variable: str, any_host: bool) -> Problem | None:
    """With no token to lack, any web page could have its visitor's browser use a process on loopback: directly, or
    under a name of the page's own that it points there. Headers' names are in lower case."""
    if not (any_host or _LOOPBACK.fullmatch(host := headers.get("host", "localhost"))):
        cure = f"set {token_variable}, or pass --insecure if the network is trusted"
        return Problem(
            "forbidden", f"with no token, only names such as localhost are served, not {shown(host)}; {cure}"
        )
    if _is_from_another_site(headers):
        return Problem("forbidden", "with no token, another site's pages are not served")
    return None


def _is_from_another_site(headers: Mapping[str, str]) -> bool:
    if (origin := headers.get("origin")) is None:
        return False
    if (relation := headers.get("sec-fetch-site")) in ("cross-site", "same-site"):
        return True
    # Behind a proxy that rewrites `Host`, only the browser's own word can tell.
    return relation != "same-origin" and origin.partition("://")[2].lower() != headers.get("host", "").lower()
