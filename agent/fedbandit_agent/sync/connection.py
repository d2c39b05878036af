"""The connection to the server.

The standard library connects, and httptools parses replies. A general client takes over ten times the CPU for one small
exchange, which is a third of all that a lockstep agent does.
"""

import contextlib
import http.client
import logging
import socket
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import httptools

from fedbandit_protocol.errors import FedbanditError, InputError

from ..addresses import PORTS, authorities, is_loopback, proxy_for, server_url
from ..errors import Unreachable

log = logging.getLogger("fedbandit")
_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 55.0
"""Less than servers and load balancers keep an idle connection for."""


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


class Connection:
    """One kept-alive connection, which sends no needless header and counts its bytes (under TLS, the plaintext).

    It serves one thread at a time, but for `interrupt`.
    """

    def __init__(self, server: str, token: str | None = None, ca: str | Path | None = None) -> None:
        url = server_url(server)
        if token is not None and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise InputError("a token is printable ASCII, without spaces around it")
        self.address, self.token = url.geturl(), token or None
        self.bytes_up = self.bytes_down = 0
        self._idle_until = 0.0
        host, port = url.hostname or "", url.port or PORTS[url.scheme]
        if token and url.scheme == "http" and not is_loopback(host):
            log.warning("the token will cross the network in clear to %s; use https", self.address)
        proxy, login = proxy_for(url)
        first_hop = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        self._root, self._headers = url.path, f"Host: {url.netloc}\r\n"
        self._line: http.client.HTTPConnection
        if url.scheme == "https":
            self._line = http.client.HTTPSConnection(*first_hop, context=authorities(ca))
            if proxy:
                self._line.set_tunnel(host, port, login)
        else:
            self._line = http.client.HTTPConnection(*first_hop)
            if proxy:
                self._root = self.address
                self._headers += "".join(f"{name}: {value}\r\n" for name, value in login.items())

    def request(self, method: str, path: str, body: bytes | None, media_type: str, seconds: float) -> Reply:
        """`path` is quoted already. `seconds` is the longest wait for any part of the exchange."""
        head = f"{method} {self._root}{path} HTTP/1.1\r\n{self._headers}"
        if body is not None:
            head += f"Content-Type: {media_type}\r\nContent-Length: {len(body)}\r\n"
        if self.token:
            head += f"Authorization: Bearer {self.token}\r\n"
        try:
            return self._exchange(self._socket(seconds), head.encode() + b"\r\n" + (body or b""))
        except ssl.SSLCertVerificationError as error:
            raise FedbanditError(
                f"the certificate of {self.address} is not trusted; name its authority with --ca ({error})"
            ) from None
        except OSError as error:
            raise Unreachable(f"cannot reach {self.address}: {error}") from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, http.client.HTTPException):
            raise Unreachable(f"cannot reach {self.address}: what answers there does not speak HTTP") from None
        finally:
            if not self._idle_until:
                self.close()

    def _socket(self, seconds: float) -> socket.socket:
        line, reusable, self._idle_until = self._line, time.monotonic() < self._idle_until, 0.0
        if not (reusable and line.sock and _is_quiet(line.sock)):
            line.close()
            line.timeout = min(seconds, _CONNECT_SECONDS)
            line.connect()
        sock: socket.socket = line.sock
        sock.settimeout(seconds)
        return sock

    def _exchange(self, sock: socket.socket, message: bytes) -> Reply:
        unsent, answer = memoryview(message), _Answer()
        # A server that refuses a body may hang up before it has all come, and its reason is still there to read.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            while unsent:
                sent = sock.send(unsent)
                self.bytes_up, unsent = self.bytes_up + sent, unsent[sent:]
        while answer.reply is None:
            data = sock.recv(65536)
            self.bytes_down += len(data)
            answer.feed(data)
        if answer.keep_alive and not unsent:
            self._idle_until = time.monotonic() + _IDLE_SECONDS
        return answer.reply

    def interrupt(self) -> None:
        if (sock := self._line.sock) is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def close(self) -> None:
        self._line.close()


def _is_quiet(sock: socket.socket) -> bool:
    """Whether an idle connection has nothing to read, as one that the server has closed does."""
    sock.setblocking(False)
    try:
        socket.socket.recv(sock, 1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class _Answer:
    """One reply as it comes in. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.reply: Reply | None = None
        self.keep_alive = False
        self._status = 0
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        """No data means that the server has closed the connection, which ends a body whose length is not stated."""
        if data:
            self._parser.feed_data(data)
        elif self._status >= 200 and not self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            self.on_message_complete()
        else:
            raise ConnectionError("the connection closed before a whole reply came")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._status, self.keep_alive = self._parser.get_status_code(), self._parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self._status >= 200:
            wait = self._headers.get(b"retry-after", b"").decode("latin-1")
            self.reply = Reply(self._status, b"".join(self._parts), wait)
