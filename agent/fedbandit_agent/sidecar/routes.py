"""The sidecar's own routes: decisions, rewards and status."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import Field

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Model, Text, parse

from ..events import Key, RewardEvent
from .serving import AgentsByExperiment, documented_body, read_json, reply

MAX_REWARDS = 10_000
"""In one request."""


class DecisionRequest(Model):
    key: Key | None = Field(None, description="Whom it is for; within its window, a key gets the same decision")
    arms: Annotated[list[Text], Field(max_length=MAX_ARMS, fail_fast=True)] | None = Field(
        None, description="The only arms that may be chosen"
    )


class DrainRequest(Model):
    wait: float | None = Field(None, ge=0, le=1e9)


def add_routes(app: FastAPI, agents: AgentsByExperiment) -> None:
    one = RewardEvent.model_json_schema()

    @app.post("/v1/decisions", openapi_extra=documented_body(DecisionRequest.model_json_schema()))
    async def decide(request: Request, experiment: str | None = None) -> Response:
        """Choose an arm: `{"id", "arm", "probability"}`. With state, the decision is on disk before the reply."""
        served, asked = agents.find(experiment), parse(DecisionRequest, await read_json(request))
        [decision] = await served.decide([partial(served.agent.site.decide, asked.key, asked.arms)])
        return reply({"id": decision.id, "arm": decision.arm, "probability": decision.probability} | served.remarks())

    @app.post("/v1/rewards", openapi_extra=documented_body({"anyOf": [one, {"type": "array", "items": one}]}))
    async def reward(request: Request, experiment: str | None = None) -> Response:
        """Hand in a reward, or a list of them: `{"status"}` for each. With state, they are on disk before the reply."""
        served, body = agents.find(experiment), await read_json(request)
        items = body if isinstance(body, list) else [body]
        if len(items) > MAX_REWARDS:
            raise InputError(f"a request takes at most {MAX_REWARDS:,} rewards, not {len(items):,}")
        events: list[RewardEvent | None] = []
        faults: dict[int, dict[str, Any]] = {}
        for i, item in enumerate(items):
            try:
                event = parse(RewardEvent, item)
                served.agent.site.experiment.spec.reward.admit(event.value)
                events.append(event)
            except InputError as error:
                events.append(None)
                faults[i] = {"detail": str(error)}
        statuses = served.agent.site.take(events)
        results = [{"status": status} | faults.get(i, {}) for i, status in enumerate(statuses)]
        if items is not body and faults:
            raise InputError(faults[0]["detail"])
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
