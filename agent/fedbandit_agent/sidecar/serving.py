"""What the sidecar's routes share: finding a request's agent, reading its body, and waiting for the disk."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from pydantic_core import from_json, to_json

from fedbandit_protocol.errors import FedbanditError, InputError, Problem, listed, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_BODY_BYTES

from ..running.hosted import HostedAgent


class Served:
    """One agent. Requests that wait for the disk at the same time share one save."""

    def __init__(self, agent: HostedAgent) -> None:
        self.agent, self._durable = agent, agent.durable
        self._waiting: list[asyncio.Future[None]] = []
        self._saver: asyncio.Task[None] | None = None

    async def saved(self) -> None:
        if self._durable:
            self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            if self._saver is None or self._saver.done():
                self._saver = asyncio.create_task(self._save())
            await waiter

    async def _save(self) -> None:
        while self._waiting:
            waiting, self._waiting, failure = self._waiting, [], None
            try:
                await asyncio.to_thread(self.agent.flush)
            except FedbanditError as error:
                failure = str(error)
            for waiter in (waiter for waiter in waiting if not waiter.done()):
                if failure is None:
                    waiter.set_result(None)
                else:
                    waiter.set_exception(Problem("unavailable", failure))


class Roster:
    """The sidecar's agents, by experiment."""

    def __init__(self, agents: Sequence[HostedAgent]) -> None:
        self.served = {agent.experiment: Served(agent) for agent in agents}

    def find(self, experiment: str | None) -> Served:
        if experiment is None and len(self.served) > 1:
            raise InputError(f"add ?experiment=NAME, one of {listed(list(self.served))}")
        served = next(iter(self.served.values())) if experiment is None else self.served.get(experiment)
        if served is None:
            advice = suggestion(experiment or "", self.served)
            raise Problem("unknown-experiment", f"this sidecar has no experiment {shown(experiment)}{advice}")
        if not served.agent.joined:
            served.agent.check_ready()
        return served

    def of(self, request: Request) -> Served:
        return self.find(request.query_params.get("experiment") if request.scope["query_string"] else None)


async def read_json(request: Request) -> Any:
    """The body, whatever its stated type, as `curl -d` states the wrong one. An empty body is `{}`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Problem("body-too-large", f"a body takes at most {MAX_BODY_BYTES:,} bytes")
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except ValueError as error:
        raise Problem("malformed-body", f"the body is not JSON: {error}") from None


def reply(document: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(to_json(document), status, media_type=media_type)


def described(schema: dict[str, Any], experiment: bool = True) -> dict[str, Any]:
    """The OpenAPI entries of a route that reads its own body, if `schema` is not empty, and its own query."""
    query = [{"name": "experiment", "in": "query", "schema": {"type": "string"}}]
    body = {"requestBody": {"content": {"application/json": {"schema": schema}}}}
    return (body if schema else {}) | ({"parameters": query} if experiment else {})
