"""Load at a set rate, as a fleet makes it: a request comes when it is due, however many others still wait."""

import random
import re
import selectors
import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_PATIENCE = 60.0


class Answers(NamedTuple):
    bodies: list[bytes]
    """In the order of the requests."""
    waits: list[float]
    repeated: int
    """Requests that went to another server, as theirs had died."""


class _Exchange(NamedTuple):
    number: int
    port: int
    began: float
    received: bytearray


def http_request(method: str, path: str, token: str, body: bytes = b"", media_type: str = "") -> bytes:
    """With the headers that an agent sends."""
    content = f"Content-Type: {media_type}\r\nContent-Length: {len(body)}\r\n" if body else ""
    return (
        f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{content}Authorization: Bearer {token}\r\n\r\n".encode() + body
    )


def whole_reply(received: bytes | bytearray) -> tuple[int, bytes] | None:
    """Its status and body, once all has come."""
    head, ended, body = bytes(received).partition(b"\r\n\r\n")
    length = int(found[1]) if (found := _LENGTH.search(head)) else 0
    return (int(head[9:12]), body) if ended and len(body) >= length else None


class Balancer:
    """Like a load balancer, it gives each request to any of the servers on loopback, and keeps its connections."""

    def __init__(self, ports: Sequence[int], most_open: int = 1000) -> None:
        self._ports, self._most_open, self._random = list(ports), most_open, random.Random(0)
        self._idle: dict[int, list[socket.socket]] = defaultdict(list)
        self._selector = selectors.DefaultSelector()

    def __enter__(self) -> "Balancer":
        return self

    def __exit__(self, *_: object) -> None:
        for connection in [key.fileobj for key in self._selector.get_map().values()]:
            connection.close()
        self._selector.close()

    def play(self, requests: Sequence[bytes], rate: float, halfway: Callable[[], object] | None = None) -> Answers:
        """Send them at random times, so many a second. Any answer but 200 is an error."""
        self._unsent, self._open = deque(range(len(requests))), {}
        bodies, waits, sent, due = [b""] * len(requests), [], 0, time.perf_counter()
        while len(waits) < len(requests):
            while self._may_send() and due <= time.perf_counter():
                number = self._unsent.popleft()
                self._send(number, requests[number])
                due, sent = due + self._random.expovariate(rate), sent + 1
                if halfway and sent == len(requests) // 2:
                    halfway()
            ready = self._selector.select(max(0.0, due - time.perf_counter()) if self._may_send() else _PATIENCE)
            assert ready or self._may_send(), f"no answer for {_PATIENCE} s"
            for key, _ in ready:
                if answered := self._receive(key.fileobj, key.data):
                    exchange, bodies[answered[0].number] = answered
                    waits.append(time.perf_counter() - exchange.began)
        return Answers(bodies, waits, sent - len(requests))

    def _may_send(self) -> bool:
        return bool(self._unsent) and len(self._open) < self._most_open

    def _send(self, number: int, request: bytes) -> None:
        port = self._random.choice(self._ports)
        try:
            if not self._idle[port]:
                self._idle[port].append(new := socket.create_connection(("127.0.0.1", port), _PATIENCE))
                self._selector.register(new, selectors.EVENT_READ, port)
            self._idle[port][-1].sendall(request)
        except OSError:
            self._ports.remove(port)
            self._unsent.appendleft(number)
        else:
            self._open[self._idle[port].pop()] = _Exchange(number, port, time.perf_counter(), bytearray())

    def _receive(self, connection: socket.socket, port: int) -> tuple[_Exchange, bytes] | None:
        try:
            data = connection.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            self._selector.unregister(connection)
            connection.close()
            if connection in self._open:
                self._unsent.appendleft(self._open.pop(connection).number)
            else:
                self._idle[port].remove(connection)
            return None
        self._open[connection].received.extend(data)
        if (reply := whole_reply(self._open[connection].received)) is None:
            return None
        assert reply[0] == 200, reply
        self._idle[port].append(connection)
        return self._open.pop(connection), reply[1]
