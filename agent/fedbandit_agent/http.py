"""HTTP, for the whole agent: a counted connection to the server, and plain fetches for the `http` source."""

import contextlib
import ipaddress
import logging
import socket
import ssl
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import httpx

from fedbandit_protocol.errors import FedbanditError, InputError, shown

log = logging.getLogger("fedbandit")
_CONNECT_SECONDS = 5.0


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
        self._targets: dict[str, httpx.URL] = {}

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> Reply:
        headers = [] if body is None else [("Content-Type", media_type)]
        if self.token:
            headers.append(("Authorization", f"Bearer {self.token}"))
        if path not in self._targets:
            self._targets[path] = httpx.URL(self.address + path)
        timeout = {"connect": min(seconds, _CONNECT_SECONDS), "read": seconds, "write": seconds}
        extensions = {"timeout": timeout, "trace": self._watch}
        try:
            request = httpx.Request(method, self._targets[path], headers=headers, content=body, extensions=extensions)
            response = self._transport.handle_request(request)
            return Reply(response.status_code, response.read(), response.headers.get("retry-after", ""))
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise FedbanditError(
                    f"the certificate of {self.address} is not trusted; name its authority with --ca ({error})"
                ) from None
            raise Unreachable(f"cannot reach {self.address}: {str(error) or type(error).__name__}") from None

    def _watch(self, event: str, info: dict[str, Any]) -> None:
        """httpx's trace hook, which hands over each new stream."""
        if not event.endswith(("connect_tcp.complete", "start_tls.complete")):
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


def _server_url(server: str) -> httpx.URL:
    try:
        url = httpx.URL(server.strip())
        url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.userinfo:
        raise InputError("the server's address cannot hold a login; give a token")
    if url.scheme not in ("http", "https") or not url.host or url.query or not 0 < (url.port or 80) < 2**16:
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


class Fetcher:
    """Timed GET requests to a site's own URLs."""

    def __init__(self, timeout: float) -> None:
        self._client = httpx.Client(timeout=timeout)

    def get(self, url: str) -> Fetched:
        start = time.perf_counter()
        try:
            response = self._client.get(url)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unreachable(str(error) or type(error).__name__) from None
        return Fetched(response.status_code, response.content, time.perf_counter() - start)

    def close(self) -> None:
        self._client.close()
