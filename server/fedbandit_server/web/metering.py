"""Counting the bytes that cross each agent's socket.

An ASGI app cannot do that alone: it never sees the framing of a chunked body, the spacing of headers, or the lines that
uvicorn adds to a reply. So `MeteredConnection` stands between the socket and uvicorn, as an asyncio protocol.
"""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import httptools
from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from fedbandit_protocol.errors import Problem
from fedbandit_protocol.web import without_upgrade

from ..jobs.worker import Worker
from ..operations.transaction import Job, Transaction

MAX_HEAD_BYTES = 64 * 2**10
"""A request's line and headers. uvicorn sets no limit on them."""
_HEAD_TOO_LARGE = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThe request's headers are too large."


class UnsavedTraffic:
    """Bytes that are not in the database yet, by experiment and agent."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._seen: dict[str, set[str]] = {}
        self._unsaved: dict[str, dict[str, tuple[int, int]]] = {}

    def count(self, request: Request, experiment: str, agent: str) -> None:
        """Once the request has been answered, count its bytes as the agent's."""
        request.state.count_traffic = partial(self._add, experiment, agent)

    def note_presence(self, experiment: str, agent: str) -> None:
        self._seen.setdefault(experiment, set()).add(agent)
        self._add(experiment, agent, 0, 0)

    def _add(self, experiment: str, agent: str, up: int, down: int) -> None:
        agents = self._unsaved.setdefault(experiment, {})
        earlier_up, earlier_down = agents.get(agent, (0, 0))
        agents[agent] = earlier_up + up, earlier_down + down

    async def save(self, experiment: str | None = None) -> None:
        """Save one experiment's traffic, or all. While the database is away it is kept for later."""
        await asyncio.gather(*(self._save(name) for name in self._unsaved if experiment in (None, name)))

    async def _save(self, experiment: str) -> None:
        if traffic := self._unsaved.pop(experiment, None):
            seen = self._seen.pop(experiment, set())
            try:
                await self._worker.submit(Job(experiment, partial(_add_traffic, traffic=traffic, seen=seen), traffic))
            except Problem:
                for agent, (up, down) in traffic.items():
                    self._add(experiment, agent, up, down)


def _add_traffic(transaction: Transaction, traffic: dict[str, tuple[int, int]], seen: set[str]) -> None:
    if experiment := transaction.found:
        for agent, (up, down) in traffic.items():
            name = transaction.member(experiment.counted_as(agent)).name
            experiment.add_traffic(name, up, down)
            if name in seen:
                experiment.member_to_change(name).last_seen = transaction.now


def metered(app: ASGIApp) -> ASGIApp:
    """A middleware that empties the meter after each request, into an agent's traffic if a route has asked for that."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        finally:
            if meter := scope["state"].get("meter"):
                if (meter.up or meter.down) and (count_traffic := scope["state"].get("count_traffic")):
                    count_traffic(meter.up, meter.down)
                meter.up = meter.down = 0

    return call


class _Meter:
    """A transport that counts the bytes since its connection's last request ended.

    uvicorn writes a reply's head and body apart. Here they leave together, which saves a packet (`benchmarks.link`).
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._unsent: list[bytes] = []
        self.up = self.down = 0

    def write(self, data: bytes) -> None:
        self.down += len(data)
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._send)
        self._unsent.append(data)

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self._transport.is_closing():
            self._transport.write(b"".join(unsent))

    def close(self) -> None:
        self._send()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class MeteredConnection(asyncio.Protocol):
    """Passes a connection on to uvicorn, with a meter and a limit on headers. Under TLS it sees the plain text."""

    def __init__(self, app_state: dict[str, Any], **arguments: Any) -> None:
        self._state = dict(app_state)  # uvicorn copies it into the scope of each request on this connection.
        self._http = AutoHTTPProtocol(**arguments | {"app_state": self._state})
        self._parser = httptools.HttpRequestParser(self)  # It only tells where a head begins and ends.
        self._head_bytes: int | None = 0

    def connection_made(self, transport: Any) -> None:
        self._meter = self._state["meter"] = _Meter(transport)
        self._http.connection_made(self._meter)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self._meter.up += len(data := without_upgrade(data))
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        with suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):  # uvicorn answers these.
            self._parser.feed_data(data)
        self._http.data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self._meter.is_closing():
            self._meter.write(_HEAD_TOO_LARGE)
            self._meter.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = None

    def on_message_complete(self) -> None:
        self._head_bytes = 0

    def connection_lost(self, error: Exception | None) -> None:
        self._http.connection_lost(error)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
