"""What the sidecar's routes share: finding a request's agent, reading its body, and waiting for the disk."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json

from fedbandit_protocol.errors import FedbanditError, InputError, Problem, listed, shown, suggestion
from fedbandit_protocol.experiment import parsing
from fedbandit_protocol.experiment.limits import MAX_BODY_BYTES

from ..deciding.ledger import Decision
from ..site.feed_thread import HostedAgent

Wish = tuple[str | None, Sequence[str] | None, Mapping[str, Any] | None]
"""A decision's key, arms and context."""


class ServedAgent:
    """One agent. Requests that wait for the disk at the same time share one save: with a save for each,
    `benchmarks.sidecar` makes a seventh of the decisions.
    """

    def __init__(self, agent: HostedAgent) -> None:
        self.agent, self._saving = agent, asyncio.Lock()
        self._next_save: asyncio.Task[None] | None = None

    async def decide(self, requests: Iterable[Wish]) -> list[Decision]:
        """Make the decisions and save them. If that fails, nobody hears of them, so they have not been made."""
        site, decisions = self.agent.site, []
        ledger = site.experiment.ledger
        if site.saver.error:
            raise Problem("unavailable", str(site.saver.error))
        first_new = ledger.next
        try:
            for key, arms, context in requests:
                decisions.append(site.decide(key, arms, context))
            await self.saved()
        except FedbanditError:
            for decision in decisions:  # A returning key's was made before, and has been told.
                if (number := ledger.by_id(decision.id)) is not None and number >= first_new:
                    site.withdraw(decision)
            raise
        return decisions

    def remarks(self) -> dict[str, str]:
        """What a reply adds while the server refuses this agent's reports."""
        return {"warning": refusal} if (refusal := self.agent.refusal) else {}

    async def saved(self) -> None:
        """Wait for a save that begins after this call."""
        if self.agent.durable:
            self._next_save = self._next_save or asyncio.create_task(self._save())
            await asyncio.shield(self._next_save)

    async def _save(self) -> None:
        async with self._saving:
            self._next_save = None
            try:
                await asyncio.to_thread(self.agent.site.flush)
            except FedbanditError as error:
                raise Problem("unavailable", str(error)) from None


class AgentsByExperiment:
    def __init__(self, agents: Sequence[HostedAgent]) -> None:
        self.served = {agent.experiment: ServedAgent(agent) for agent in agents}

    def find(self, experiment: str | None) -> ServedAgent:
        if experiment is None and len(self.served) > 1:
            raise InputError(f"add ?experiment=NAME, one of {listed(list(self.served))}")
        served = next(iter(self.served.values())) if experiment is None else self.served.get(experiment)
        if served is None:
            advice = suggestion(experiment or "", self.served)
            raise Problem("unknown-experiment", f"this sidecar has no experiment {shown(experiment)}{advice}")
        if not served.agent.site.joined:
            served.agent.check_ready()
        return served


async def read_json(request: Request) -> Any:
    """The body, whatever its stated type, as `curl -d` states the wrong one. An empty body is `{}`.

    FastAPI's own reading would refuse both, and has no limit on a body's size.
    """
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Problem("body-too-large", f"a body takes at most {MAX_BODY_BYTES:,} bytes")
    if not body and "upgrade" in request.headers and request.headers.get("content-length") != "0":
        raise Problem("malformed-body", "the body was skipped for the header Upgrade; send the request without that")
    return parsing.read_json(body.removeprefix(BOM_UTF8) or b"{}")


def reply(document: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(to_json(document), status, media_type=media_type)


def documented_body(schema: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI entry of a body that its route reads with `read_json`."""
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}
