"""The sidecar's own routes: decisions, rewards and status."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import Field

from fedbandit_protocol.errors import InputError, Problem
from fedbandit_protocol.experiment.parsing import Model, parse, read_json
from fedbandit_protocol.web import json_response, read_body

from ..agent import Agent
from ..rewards import Reward, RewardEvent
from .agents import Agents, DecisionRequest

MAX_ITEMS = 10_000
"""The decisions or rewards in one request."""


class DrainRequest(Model):
    wait: float | None = Field(None, ge=0, le=1e9)


async def json_body(request: Request) -> Any:
    """An empty body is `{}`."""
    body = await read_body(request)
    if not body and "upgrade" in request.headers and request.headers.get("content-length") != "0":
        raise Problem("malformed-body", "the body was skipped for the header Upgrade; send the request without that")
    return read_json(body or b"{}")


def documented_body(schema: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI entry of a body that its route reads with `json_body`."""
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def _one_or_a_list(model: type[Model]) -> dict[str, Any]:
    one = model.model_json_schema()
    return documented_body({"anyOf": [one, {"type": "array", "items": one}]})


def _items(body: Any, what: str) -> list[Any]:
    items = body if isinstance(body, list) else [body]
    if len(items) > MAX_ITEMS:
        raise InputError(f"a request takes at most {MAX_ITEMS:,} {what}, not {len(items):,}")
    return items


def _reward_or_fault(item: object) -> Reward | InputError:
    try:
        return parse(RewardEvent, item).as_reward()
    except InputError as fault:
        return fault


def _with_warning(agent: Agent, result: dict[str, Any]) -> dict[str, Any]:
    """A single result, which says so while the agent's syncs are refused."""
    return result | {"warning": str(agent.syncs.refusal)} if agent.syncs.refusal else result


def add_routes(app: FastAPI, agents: Agents) -> None:
    @app.post("/v1/decisions", openapi_extra=_one_or_a_list(DecisionRequest))
    async def decide(request: Request, experiment: str | None = None) -> Response:
        """Choose an arm, or one for each item of a list: `{"id", "arm", "probability"}`. With state, the decisions are
        on disk before the reply. If one item is at fault, none is decided."""
        agent, body = agents.find(experiment), await json_body(request)
        items = _items(body, "decisions")
        requests = (
            [parse(DecisionRequest, item, i) for i, item in enumerate(items)]
            if items is body
            else [parse(DecisionRequest, body)]
        )
        results = [
            {"id": d.id, "arm": d.arm, "probability": d.probability} for d in await agents.decide(agent, requests)
        ]
        return json_response(results if items is body else _with_warning(agent, results[0]))

    @app.post("/v1/rewards", openapi_extra=_one_or_a_list(RewardEvent))
    async def reward(request: Request, experiment: str | None = None) -> Response:
        """Hand in a reward, or a list of them: `{"status"}` for each. With state, they are on disk before the reply."""
        agent, body = agents.find(experiment), await json_body(request)
        rewards = [_reward_or_fault(item) for item in _items(body, "rewards")]
        statuses = agent.site.reward_many(rewards)
        if not isinstance(body, list) and isinstance(statuses[0], InputError):
            raise statuses[0]
        await agents.saved(agent)
        results = [
            {"status": "invalid", "detail": str(s)} if isinstance(s, InputError) else {"status": s} for s in statuses
        ]
        return json_response(results if isinstance(body, list) else _with_warning(agent, results[0]))

    @app.post("/v1/drain")
    async def drain(request: Request, experiment: str | None = None) -> Response:
        """Before the sidecar stops for good: make no new decisions, and report the open ones once they have closed.

        The body may give `wait`: the seconds after which they close early. Without `experiment`, all are drained.
        """
        seconds = parse(DrainRequest, await json_body(request)).wait
        chosen = [agents.find(experiment)] if experiment else [agent for agent in agents if agent.site.joined]
        threads = ThreadPoolExecutor(len(chosen) + 1)  # of its own, or saves would wait for a thread
        ends = [asyncio.wrap_future(threads.submit(each.drain_and_count, seconds)) for each in chosen]
        threads.shutdown(wait=False)
        try:
            found = await asyncio.gather(*ends)
        except asyncio.CancelledError:
            raise Problem("unavailable", "the sidecar was stopped while it drained") from None
        return json_response({each.experiment: result._asdict() for each, result in zip(chosen, found, strict=True)})

    @app.get("/v1/status")
    async def status(experiment: str | None = None) -> Response:
        """The agent's own tally, open decisions, syncs, feeds and any trouble."""
        return json_response(agents.find(experiment).status())
