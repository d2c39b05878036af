"""The connection to the server: an `httpx.Client`, over a transport that counts its bytes."""

import contextlib
import logging
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

import httpcore
import httpx

from fedbandit_protocol.errors import FedbanditError, InputError

from ..addresses import extra_headers, is_loopback, proxy_for, server_url, tls_context
from ..errors import Unreachable

log = logging.getLogger("fedbandit")
_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 55.0
"""Less than servers and load balancers keep an idle connection for."""
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)
"""OpenSSL's codes for it. With any other, such as a wrong name or date, `--ca` would not help."""
_FAILURES = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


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
        self.others: list[Connection] = []
        """Those that `another` has made. Their bytes are the agent's too."""
        self.has_been_trusted = False
        """From then on, a certificate that is not trusted is an outage, and no fault in the settings."""
        if token and url.scheme == "http" and not is_loopback(url.hostname or ""):
            log.warning("the token will cross the network in clear to %s; use https", self.address)
        self._transport = _CountingTransport(url, ca)
        self._client = httpx.Client(transport=self._transport, trust_env=False)

    @property
    def bytes_up(self) -> int:
        return self._transport.network.bytes_up

    @property
    def bytes_down(self) -> int:
        return self._transport.network.bytes_down

    def another(self) -> "Connection":
        """To the same server, for another thread."""
        self.others.append(other := Connection(self.address, None, self._ca, self._headers))
        other.has_been_trusted = True
        return other

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> httpx.Response:
        """`path` is quoted already. `seconds` is the longest wait for any part of the exchange.

        It follows one redirect that keeps the method, but never to another origin, which would be shown the body and
        a gateway's headers.
        """
        headers = self._headers | ({} if body is None else {"Content-Type": media_type})
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        timeouts = {"connect": min(seconds, _CONNECT_SECONDS), "read": seconds}
        try:
            # A request that the client has not built has none of its default headers, and no cookies.
            request = httpx.Request(
                method, self.address + path, headers=headers, content=body, extensions={"timeout": timeouts}
            )
            reply = self._client.send(request)
            moved = reply.next_request if reply.status_code in (307, 308) else None
            if moved and (moved.url.scheme, moved.url.netloc) == (request.url.scheme, request.url.netloc):
                reply = self._client.send(moved)
        except (*_FAILURES, httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._explained(error) from None
        self.has_been_trusted = True
        return reply

    def _explained(self, error: Exception) -> FedbanditError:
        if isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
            advice = "; name its authority with --ca" * (self._ca is None and cause.verify_code in _UNKNOWN_AUTHORITY)
            kind = Unreachable if self.has_been_trusted else FedbanditError
            return kind(f"the certificate of {self.address} is not trusted{advice} ({error})")
        if isinstance(error, httpcore.ProxyError):
            why = f"the proxy answered {error}"
        elif not isinstance(error, httpcore.RemoteProtocolError):
            why = str(error)
        elif b"HTTP/".startswith(self._transport.network.first_bytes):
            why = "the connection closed before a whole reply came"
        else:
            why = "what answers there does not speak HTTP"
        return Unreachable(f"cannot reach {self.address}: {why}")

    def interrupt(self) -> None:
        """From another thread: make a request that is waiting for its reply fail now."""
        if sock := self._transport.network.stream.get_extra_info("socket"):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # beneath TLS, whose state is the other thread's

    def close(self) -> None:
        self._client.close()


class _CountingTransport(httpx.BaseTransport):
    """httpx's own transport is this same pool, but takes no `network_backend`."""

    def __init__(self, url: SplitResult, ca: str | Path | None) -> None:
        self.network, proxy = _CountingNetwork(), proxy_for(url)
        self._pool = httpcore.ConnectionPool(
            ssl_context=tls_context(ca) if url.scheme == "https" else None,
            proxy=httpcore.Proxy(str(proxy.url), proxy.raw_auth) if proxy else None,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self.network,
        )

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        reply = self._pool.request(
            request.method,
            str(request.url),
            headers=request.headers.raw,
            content=request.read() or None,
            extensions=request.extensions,
        )
        return httpx.Response(reply.status, headers=reply.headers, stream=httpx.ByteStream(reply.content))

    def close(self) -> None:
        self._pool.close()


class _CountingNetwork(httpcore.SyncBackend):
    def __init__(self) -> None:
        self.bytes_up = self.bytes_down = 0
        self.stream = httpcore.NetworkStream()
        """The newest connection."""
        self.first_bytes = b""
        """The first few that came through it."""

    def connect_tcp(self, *args: Any, **options: Any) -> httpcore.NetworkStream:
        self.stream, self.first_bytes = _CountingStream(super().connect_tcp(*args, **options), self), b""
        return self.stream


class _CountingStream(httpcore.NetworkStream):
    """What is written waits for the next read, so that a request's head and body leave in one packet."""

    def __init__(self, inner: httpcore.NetworkStream, network: _CountingNetwork) -> None:
        self._inner, self._network, self._unsent = inner, network, b""

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent += buffer

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        unsent, self._unsent = self._unsent, b""
        # A server that refuses a body may hang up before it has all come, and its reason is still there to read.
        with contextlib.suppress(httpcore.WriteError):
            self._inner.write(unsent, timeout)
            self._network.bytes_up += len(unsent)
        data = self._inner.read(max_bytes, timeout)
        self._network.bytes_down += len(data)
        self._network.first_bytes = self._network.first_bytes or data[:5]
        return data

    def start_tls(self, *args: Any, **options: Any) -> httpcore.NetworkStream:
        self._inner = self._inner.start_tls(*args, **options)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)

    def close(self) -> None:
        self._inner.close()
