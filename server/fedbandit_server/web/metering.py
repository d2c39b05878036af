"""Counting the bytes that cross each agent's socket."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fedbandit_protocol.errors import Problem

from ..operations.service import Transaction
from ..operations.worker import Worker

MAX_HEAD_BYTES = 64 * 2**10
"""A request's line and headers."""
METER = "fedbandit.meter"
"""The key of a request's `Meter` in its scope."""


class UnsavedTraffic:
    """Bytes that are not in the database yet, by experiment and agent."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._open: dict[str, dict[str, list[int]]] = {}

    def add(self, experiment: str, agent: str, up: int, down: int) -> None:
        bill = self._open.setdefault(experiment, {}).setdefault(agent, [0, 0])
        bill[0] += up
        bill[1] += down

    async def settle(self, experiment: str | None = None) -> None:
        """Save one experiment's traffic, or all. While the database is away they stay open."""
        await asyncio.gather(*(self._settle(name) for name in self._open if experiment in (None, name)))

    async def _settle(self, experiment: str) -> None:
        if traffic := self._open.pop(experiment, None):
            with suppress(Problem):
                return await self._worker.call(experiment, _charge, traffic)
            for agent, (up, down) in traffic.items():
                self.add(experiment, agent, up, down)
        return None


def _charge(transaction: Transaction, traffic: dict[str, list[int]]) -> None:
    if transaction.found:
        for agent, (up, down) in traffic.items():
            transaction.found.charge(agent, up, down)


@dataclass(slots=True)
class Meter:
    """A connection's bytes that nobody has been charged for, and who is to pay when the request ends."""

    up: int = 0
    down: int = 0
    payer: tuple[UnsavedTraffic, str, str] | None = None

    def close_request(self) -> None:
        if self.payer and (self.up or self.down):
            traffic, experiment, agent = self.payer
            traffic.add(experiment, agent, self.up, self.down)
        self.up, self.down, self.payer = 0, 0, None


class _CountingTransport:
    """It also holds a success's head back for its body, which saves a system call and a packet."""

    def __init__(self, transport: asyncio.Transport, meter: Meter) -> None:
        self._transport = transport
        self._meter = meter
        self._held = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        self._meter.down += len(data)
        self._held += data
        if not data.startswith(b"HTTP/1.1 200"):
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class MeteredProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a meter on each connection and a limit on headers. Under TLS it sees the plain text."""

    def connection_made(self, transport: Any) -> None:
        self._meter = Meter()
        self._head: int | None = 0
        self._app, self.app = self.app, self._metered
        self._counting = _CountingTransport(transport, self._meter)
        super().connection_made(cast(asyncio.Transport, self._counting))

    def data_received(self, data: bytes) -> None:
        self._meter.up += len(data)
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if self._head is not None and self._head > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head = 0
        super().on_message_complete()

    async def _metered(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[METER] = self._meter
        try:
            await self._app(scope, receive, send)
        finally:
            self._counting.flush()
            self._meter.close_request()
