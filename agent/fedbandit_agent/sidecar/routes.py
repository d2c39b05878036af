"""The sidecar's own routes: decisions, rewards and status."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import Field

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Model, Text, parse

from ..events import MAX_KEY, Key, RewardEvent
from .serving import AgentsByExperiment, Wish, documented_body, read_json, reply

MAX_ITEMS = 10_000
"""The decisions or rewards in one request."""


class DecisionRequest(Model):
    key: Key | None = Field(None, description="Whom it is for; within its window, a key gets the same decision")
    arms: Annotated[list[Text], Field(max_length=MAX_ARMS, fail_fast=True)] | None = Field(
        None, description="The only arms that may be chosen"
    )
    context: dict[str, Any] | None = Field(None, description="The visitor's features, as [context] declares them")


class DrainRequest(Model):
    wait: float | None = Field(None, ge=0, le=1e9)


def _one_or_a_list(model: type[Model]) -> dict[str, Any]:
    one = model.model_json_schema()
    return documented_body({"anyOf": [one, {"type": "array", "items": one}]})


def _items(body: Any, what: str) -> list[Any]:
    items = body if isinstance(body, list) else [body]
    if len(items) > MAX_ITEMS:
        raise InputError(f"a request takes at most {MAX_ITEMS:,} {what}, not {len(items):,}")
    return items


def _wish(item: Any, place: int | None) -> Wish:
    """Short cut: most items have only a key, and the model would take a quarter of a list's time to find that out
    (`benchmarks.sidecar`)."""
    if type(item) is dict and len(item) == 1 and type(key := item.get("key")) is str and 0 < len(key) <= MAX_KEY:
        return key, None, None
    asked = parse(DecisionRequest, item, *() if place is None else (place,))
    return asked.key, asked.arms, asked.context


def add_routes(app: FastAPI, agents: AgentsByExperiment) -> None:
    @app.post("/v1/decisions", openapi_extra=_one_or_a_list(DecisionRequest))
    async def decide(request: Request, experiment: str | None = None) -> Response:
        """Choose an arm, or one for each item of a list: `{"id", "arm", "probability"}`. With state, the decisions are
        on disk before the reply. If one item is at fault, none is decided."""
        served, body = agents.find(experiment), await read_json(request)
        items = _items(body, "decisions")
        decisions = await served.decide([_wish(item, i if items is body else None) for i, item in enumerate(items)])
        results = [{"id": each.id, "arm": each.arm, "probability": each.probability} for each in decisions]
        return reply(results if items is body else results[0] | served.remarks())

    @app.post("/v1/rewards", openapi_extra=_one_or_a_list(RewardEvent))
    async def reward(request: Request, experiment: str | None = None) -> Response:
        """Hand in a reward, or a list of them: `{"status"}` for each. With state, they are on disk before the reply."""
        served, body = agents.find(experiment), await read_json(request)
        items = _items(body, "rewards")
        events: list[RewardEvent | None] = []
        faults: dict[int, str] = {}
        for i, item in enumerate(items):
            try:
                events.append(parse(RewardEvent, item))
            except InputError as error:
                events.append(None)
                faults[i] = str(error)
        statuses = served.agent.site.take(events, faults=faults)
        results = [
            {"status": status} | ({"detail": faults[i]} if i in faults else {}) for i, status in enumerate(statuses)
        ]
        if items is not body and faults:
            raise InputError(faults[0])
        await served.saved()
        return reply(results if items is body else results[0] | served.remarks())

    @app.post("/v1/drain")
    async def drain(request: Request, experiment: str | None = None) -> Response:
        """Before the sidecar stops for good: make no new decisions, and report the open ones once they have closed.

        The body may give `wait`: the seconds after which they close early. Without `experiment`, all are drained.
        """
        seconds = parse(DrainRequest, await read_json(request)).wait
        chosen = [agents.find(experiment)] if experiment else [s for s in agents.served.values() if s.agent.site.joined]
        threads = ThreadPoolExecutor(len(chosen) + 1)  # of its own, or saves would wait for a thread
        ends = [asyncio.wrap_future(threads.submit(each.agent.live.drain, seconds)) for each in chosen]
        threads.shutdown(wait=False)
        found = await asyncio.gather(*ends)
        return reply({each.agent.experiment: result for each, result in zip(chosen, found, strict=True)})

    @app.get("/v1/status")
    async def status(experiment: str | None = None) -> Response:
        """The agent's own tally, open decisions, syncs, feeds and any trouble."""
        return reply(agents.find(experiment).agent.status())
