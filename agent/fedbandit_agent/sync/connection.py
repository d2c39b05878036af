"""The connection to the server.

It uses httpcore, the core of httpx: httpx would add 8 MB to an agent's 56, and take about twice the CPU for a request.
Two short cuts are marked below. Together they save about a quarter of the CPU of a sync in `benchmarks.lockstep`,
whose meetings a second that CPU sets.
"""

import contextlib
import logging
import re
import socket
import ssl
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpcore

from fedbandit_protocol.errors import FedbanditError, InputError

from ..addresses import extra_headers, is_loopback, proxy_for, server_url, tls_context
from ..errors import Unreachable

log = logging.getLogger("fedbandit")
_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 55.0
"""Less than servers and load balancers keep an idle connection for."""
_READ_HEADERS = (b"retry-after", b"location", b"content-encoding")
_MOST_UNPACKED = 2**28
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)
"""OpenSSL's codes for it. With any other, such as a wrong name or date, `--ca` would not help."""
_FAILURES = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.RemoteProtocolError, httpcore.ProxyError)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those that matter, by their names in lower case."""


class Connection:
    """One kept-alive connection, which sends no needless header and counts its bytes (under TLS, the plaintext).

    It serves one thread at a time, but for `interrupt`. `headers` are for a gateway that wants some.
    """

    def __init__(
        self,
        server: str,
        token: str | None = None,
        ca: str | Path | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        url = server_url(server)
        if token is not None and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InputError("a token is printable ASCII, without spaces around it")
        self.address, self.token = url.geturl(), token or None
        self._ca, self._headers = ca, extra_headers(headers)
        self.bytes_up = self.bytes_down = 0
        self.others: list[Connection] = []
        """Those that `another` has made. Their bytes are the agent's too."""
        self.has_been_trusted = False
        """From then on, a certificate that is not trusted is an outage, and no fault in the settings."""
        if token and url.scheme == "http" and not is_loopback(url.hostname or ""):
            log.warning("the token will cross the network in clear to %s; use https", self.address)
        self._url, self._backend = url, _CountingBackend(self)
        self._pool = httpcore.ConnectionPool(
            ssl_context=tls_context(ca) if url.scheme == "https" else None,
            proxy=proxy_for(url),
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self._backend,
        )
        # Short cut: the pool only makes the connection, and requests skip its queue and its parsing of URLs.
        self._http = self._pool.create_connection(httpcore.URL(self.address).origin)

    def another(self) -> "Connection":
        """To the same server, for another thread."""
        self.others.append(other := Connection(self.address, None, self._ca, self._headers))
        other.has_been_trusted = True
        return other

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> Reply:
        """`path` is quoted already. `seconds` is the longest wait for any part of the exchange.

        It follows one redirect, but never to another host, which would be shown the token.
        """
        reply = self._request(method, self._url.path + path, body, media_type, seconds)
        if reply.status in (307, 308):
            with contextlib.suppress(ValueError):
                moved = urlsplit(urljoin(self.address + path, reply.headers.get("location", "")))
                if moved[:2] == self._url[:2] and re.fullmatch(
                    "[!-~]+", target := moved._replace(scheme="", netloc="").geturl()
                ):
                    return self._request(method, target, body, media_type, seconds)
        return reply

    def _request(self, method: str, target: str, body: bytes | None, media_type: str, seconds: float) -> Reply:
        base = self._url
        url = httpcore.URL(scheme=base.scheme, host=base.hostname or "", port=base.port, target=target)
        headers: dict[Any, Any] = {"Host": base.netloc, **self._headers}
        if body is not None:
            headers |= {"Content-Type": media_type, "Content-Length": str(len(body))}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        timeouts = {"connect": min(seconds, _CONNECT_SECONDS), "read": seconds}
        request = httpcore.Request(method, url, headers=headers, content=body, extensions={"timeout": timeouts})
        if not self._http.is_available() or self._http.has_expired():
            self._http.close()
            self._http = self._pool.create_connection(url.origin)
        try:
            with contextlib.closing(self._http.handle_request(request)) as response:
                content = response.read()
            found = {k.decode().lower(): v.decode("latin-1") for k, v in response.headers if k.lower() in _READ_HEADERS}
            if content and found.get("content-encoding") == "gzip":
                content = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, _MOST_UNPACKED)
        except (*_FAILURES, zlib.error) as error:
            raise self._explained(error) from None
        self.has_been_trusted = True
        return Reply(response.status, content, found)

    def _explained(self, error: Exception) -> FedbanditError:
        if isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
            advice = "; name its authority with --ca" * (self._ca is None and cause.verify_code in _UNKNOWN_AUTHORITY)
            kind = Unreachable if self.has_been_trusted else FedbanditError
            return kind(f"the certificate of {self.address} is not trusted{advice} ({error})")
        if isinstance(error, httpcore.ProxyError):
            why = f"the proxy answered {error}"
        elif not isinstance(error, httpcore.RemoteProtocolError):
            why = str(error)
        elif b"HTTP/".startswith(self._backend.stream.first_bytes):
            why = "the connection closed before a whole reply came"
        else:
            why = "what answers there does not speak HTTP"
        return Unreachable(f"cannot reach {self.address}: {why}")

    def interrupt(self) -> None:
        """From another thread: make a request that is waiting for its reply fail now."""
        if sock := self._backend.stream.get_extra_info("socket"):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # beneath TLS, whose state is the other thread's

    def close(self) -> None:
        self._http.close()


class _CountingBackend(httpcore.SyncBackend):
    """Opens the connections of a link. `stream` is the newest."""

    def __init__(self, link: Connection) -> None:
        self._link = link
        self.stream = _CountingStream(httpcore.NetworkStream(), link)

    def connect_tcp(self, *args: Any, **options: Any) -> httpcore.NetworkStream:
        self.stream = _CountingStream(super().connect_tcp(*args, **options), self._link)
        return self.stream


class _CountingStream(httpcore.NetworkStream):
    def __init__(self, inner: httpcore.NetworkStream, link: Connection) -> None:
        self._inner, self._link = inner, link
        self.first_bytes = self._unsent = b""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        unsent, self._unsent = self._unsent, b""
        # A server that refuses a body may hang up before it has all come, and its reason is still there to read.
        with contextlib.suppress(httpcore.WriteError):
            self._inner.write(unsent, timeout)
            self._link.bytes_up += len(unsent)
        data = self._inner.read(max_bytes, timeout)
        self._link.bytes_down += len(data)
        self.first_bytes = self.first_bytes or data[:5]
        return data

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Short cut: it waits for the next `read`, so that a request's head and body wake the server once."""
        self._unsent += buffer

    def start_tls(self, *args: Any, **options: Any) -> httpcore.NetworkStream:
        self._inner = self._inner.start_tls(*args, **options)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)

    def close(self) -> None:
        self._inner.close()
