"""Counting the bytes that cross each agent's socket.

An ASGI app cannot do that alone: it never sees the framing of a chunked body, the spacing of headers, or the lines that
uvicorn adds to a reply. So `MeteredConnection` stands between the socket and uvicorn.
"""

import asyncio
from functools import partial
from typing import Any

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from fedbandit_protocol.errors import Problem
from fedbandit_protocol.web import HttpConnection

from ..jobs.worker import Worker
from ..operations.transaction import Job, Transaction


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

    uvicorn writes a reply's head and body apart. Here they leave together, which saves a packet.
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


class MeteredConnection(HttpConnection):
    """Each request on it finds the connection's meter in its state. Under TLS the meter sees the plain text."""

    def connection_made(self, transport: Any) -> None:
        self._meter = _Meter(transport)
        self.app_state = self.app_state | {"meter": self._meter}
        super().connection_made(self._meter)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self._meter.up += len(data)
        super().data_received(data)
