"""HTTP, for the whole agent: a counted connection to the server, and plain fetches for the `http` source."""

import contextlib
import ipaddress
import logging
import socket
import ssl
import time
import urllib.request
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import httpx

from fedbandit_protocol.errors import FedbanditError, InputError, shown

log = logging.getLogger("fedbandit")
MAX_FETCHED = 2**20
_CONNECT_SECONDS = 5.0
_NEW_STREAM = ("connect_tcp.complete", "start_tls.complete")


class Unreachable(FedbanditError):
    """No usable answer came. The request may or may not have taken effect, and trying again may help."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    retry_after: str = ""


class Link(Protocol):
    """The way to a server. Tests put lossy ones in place of `Connection`."""

    address: str
    token: str | None
    bytes_up: int
    bytes_down: int

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> Reply: ...

    def interrupt(self) -> None:
        """From another thread: make a request that is waiting for its reply fail now."""

    def close(self) -> None: ...


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Connection:
    """One kept-alive connection, which sends no needless header and counts its bytes (under TLS, the plaintext)."""

    def __init__(self, server: str, token: str | None = None, ca: str | Path | None = None) -> None:
        self._url = url = _server_url(server)
        if token is not None and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InputError("a token is printable ASCII, without spaces around it")
        self.address, self.token = str(url).rstrip("/"), token or None
        self.bytes_up = self.bytes_down = 0
        self._socket: socket.socket | None = None
        remote = not is_loopback(url.host)
        if token and remote and url.scheme == "http":
            log.warning("the token will cross the network in clear to %s; use https", self.address)
        proxied = remote and not urllib.request.proxy_bypass(url.host)
        self._transport = httpx.HTTPTransport(
            # Loading the system's authorities takes time and memory, so plain HTTP gets a context that trusts none.
            verify=_authorities(ca) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=urllib.request.getproxies().get(url.scheme) if proxied else None,
            limits=httpx.Limits(keepalive_expiry=55),
        )
        self._prepared = lru_cache(32)(self._prepare)

    def _prepare(
        self, method: str, path: str, size: int | None, media_type: str, seconds: float, token: str | None
    ) -> httpx.Request:
        """All but the body. Making it costs a quarter of a sync, so it is kept for the next of its size."""
        headers = [] if size is None else [("Content-Type", media_type), ("Content-Length", str(size))]
        if token:
            headers.append(("Authorization", f"Bearer {token}"))
        timeout = {"connect": min(seconds, _CONNECT_SECONDS), "read": seconds, "write": seconds}
        extensions = {"timeout": timeout, "trace": self._watch}
        return httpx.Request(method, self.address + path, headers=headers, extensions=extensions)

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> Reply:
        request = self._prepared(method, path, None if body is None else len(body), media_type, seconds, self.token)
        request.stream = httpx.ByteStream(body or b"")
        try:
            response = self._transport.handle_request(request)
            wait = response.headers.get("retry-after", "") if response.status_code >= 400 else ""
            return Reply(response.status_code, response.read(), wait)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise FedbanditError(
                    f"the certificate of {self.address} is not trusted; name its authority with --ca ({error})"
                ) from None
            raise Unreachable(f"cannot reach {self.address}: {str(error) or type(error).__name__}") from None

    def _watch(self, event: str, info: dict[str, Any]) -> None:
        """httpx's trace hook, which hands over each new stream."""
        if not event.endswith(_NEW_STREAM):
            return
        stream = info["return_value"]
        read, write = stream.read, stream.write

        def counted_read(max_bytes: int, timeout: float | None = None) -> bytes:
            data: bytes = read(max_bytes, timeout)
            self.bytes_down += len(data)
            return data

        def counted_write(buffer: bytes, timeout: float | None = None) -> None:
            write(buffer, timeout)
            self.bytes_up += len(buffer)

        stream.read, stream.write = counted_read, counted_write
        self._socket = stream.get_extra_info("socket")

    def interrupt(self) -> None:
        if self._socket is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._transport.close()


def _web_url(text: str) -> httpx.URL:
    """The URL, or an empty one if it is not one that HTTP could reach."""
    try:
        url = httpx.URL(text)
        url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        return httpx.URL()
    return url if url.scheme in ("http", "https") and 0 < (url.port or 80) < 2**16 else httpx.URL()


def _server_url(server: str) -> httpx.URL:
    url = _web_url(server.strip())
    if url.userinfo:
        raise InputError("the server's address cannot hold a login; give a token")
    if not url.host or url.query:
        raise InputError(f"the server's address must be like http://127.0.0.1:8000, not {shown(server)}")
    return url.copy_with(fragment=None)


def _authorities(ca: str | Path | None) -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context() if ca is None else ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"cannot read the CA certificate {ca}: {error}") from None


@dataclass(frozen=True, slots=True)
class Fetched:
    status: int
    body: bytes
    seconds: float


def check_url(text: str) -> str:
    if not _web_url(text).host:
        raise InputError(f"a URL is written like https://example.com/ping, not {shown(text)}")
    return text


class Fetcher:
    """Timed GET requests to a site's own URLs. It follows no redirect, and keeps a body's first `MAX_FETCHED` bytes.

    Each has a new connection: a kept one would make the URL that was asked last look faster than the others.
    """

    def __init__(self, timeout: float, headers: dict[str, str], ca: Path | None = None) -> None:
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise InputError(f"the header {name} must be printable ASCII, without spaces around it")
        self._timeout = timeout
        self._headers = httpx.Headers({"User-Agent": "fedbandit", "Accept-Encoding": "identity"})
        self._headers.update(headers)
        direct = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
        self._client = httpx.Client(
            verify=_authorities(ca), timeout=timeout, limits=httpx.Limits(max_keepalive_connections=0), mounts=direct
        )

    def get(self, url: str) -> Fetched:
        """The timeout is for the whole exchange, however slowly the reply drips."""
        start, body = time.perf_counter(), b""

        def left() -> float:
            if (seconds := start + self._timeout - time.perf_counter()) <= 0:
                raise httpx.ReadTimeout("")
            return seconds

        def hurry(event: str, info: dict[str, Any]) -> None:
            if event.endswith(_NEW_STREAM):
                read = info["return_value"].read
                info["return_value"].read = lambda max_bytes, timeout=None: read(max_bytes, left())

        self._client.cookies.clear()
        try:
            with self._client.stream("GET", url, headers=self._headers, extensions={"trace": hurry}) as response:
                for part in response.iter_raw():
                    body += part[: MAX_FETCHED - len(body)]
            return Fetched(response.status_code, body, self._timeout - left())
        except httpx.TimeoutException:
            raise Unreachable(f"no whole reply within {self._timeout:g} s") from None
        except httpx.HTTPError as error:
            raise Unreachable(str(error) or type(error).__name__) from None

    def close(self) -> None:
        self._client.close()
