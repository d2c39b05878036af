"""The routes under /v1, and their schema.

A body is read by `read_body` and not as a FastAPI parameter, which would be read before the token is checked, and only
if its Content-Type says JSON, which that of `curl -d` does not.
"""

import asyncio
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import FedbanditError, InputError, Problem, shown
from fedbandit_protocol.experiment.limits import LONGEST_WATCH, MAX_AGENTS, MAX_ARMS, MAX_SPEC_BYTES
from fedbandit_protocol.experiment.parsing import parse, parse_json, read_json, whole_number_as_text
from fedbandit_protocol.experiment.revisions import Change
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.experiment.times import point_in_time
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.compact import MEDIA_TYPE
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.web import json_response, read_body

from ..operations import experiments, status, syncing, tables, tokens
from ..operations.tokens import Grant, TokenRequest
from ..operations.transaction import NO_EXPERIMENT, Job
from . import documents as doc
from . import problems
from .access import Access
from .dependencies import ADMIN, AGENT, AGENT_OR_READER, ANY_READER, ENROLLER, READER, BackendDep, authorize
from .reading import for_reader

router = APIRouter()
_ONE = "/v1/experiments/{name}"
_Time = Annotated[str | None, Query(description="Seconds since 1970, an RFC 3339 time, or how long ago, such as 24h")]
_NO_STORE = {"cache-control": "no-store"}


def _body(model: type[BaseModel]) -> dict[str, Any]:
    """The schema's entry for a route's body."""
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}
    return {"requestBody": {"required": True, "content": content}}


@router.post(
    _ONE + "/agents/{agent:path}/sync",
    dependencies=[AGENT],
    response_model=doc.ViewDocument,
    responses={202: {"model": doc.StillWaiting}},
    openapi_extra=_body(Report),
)
async def sync(request: Request, backend: BackendDep, name: str, agent: str) -> Response:
    """Report in, view out. With `Content-Type: application/msgpack`, both take their compact forms."""
    compact = request.headers.get("content-type", "").lower().startswith(MEDIA_TYPE)
    body, settings = await read_body(request, MAX_SPEC_BYTES), backend.settings
    limit = syncing.RateLimit(settings.sync_rate, settings.sync_burst) if settings.sync_rate else None
    meter = request.scope["state"].get("meter")
    received = meter.up if meter else 0
    job = Job(
        name, lambda t: syncing.sync(t, agent, syncing.read_report(body, compact=compact), limit, received), [agent]
    )
    reply = await backend.worker.sync(job)
    if meter:  # What the job has committed must not be counted again.
        meter.up -= received
        meter.down -= reply.counted
    # A compact view goes without a Content-Type, to save its bytes.
    media_type = None if compact and reply.status == 200 else "application/json"
    return Response(reply.body, reply.status, media_type=media_type)


def sync_short_cut(app: ASGIApp) -> ASGIApp:
    """A middleware that calls `sync` itself, past FastAPI's router and dependencies.

    Those would double the server's CPU for a live sync.
    """
    [route] = [route for route in router.routes if getattr(route, "endpoint", None) is sync]

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        match, found = route.matches(scope)
        if match is not Match.FULL:
            return await app(scope, receive, send)
        request = Request({**scope, **found}, receive)
        try:
            await authorize(request, Access.AGENT)
            response = await sync(request, request.app.state.backend, **request.path_params)
        except (FedbanditError, ClientDisconnect) as error:
            response = await problems.refuse(request, error)
        return await response(scope, receive, send)

    return call


@router.get(_ONE + "/agents/{agent:path}", dependencies=[AGENT_OR_READER], response_model=Report)
async def get_report(backend: BackendDep, name: str, agent: str) -> Response:
    """An agent's stored report."""
    return json_response(await backend.worker.submit(Job(name, partial(status.stored_report, agent=agent), [agent])))


@router.get(_ONE + "/spec", dependencies=[AGENT_OR_READER], response_model=Briefing)
async def get_spec(
    request: Request, backend: BackendDep, name: str, agent: str | None = None, release: str | None = None
) -> Response:
    """The experiment's id and spec; or with `agent` and its `release`, that agent's briefing."""
    if release is None and "user-agent" in request.headers:  # A user's own client. Our first release sent neither.
        release = RELEASE
    job = Job(name, partial(status.briefing, agent=agent, release=release), [agent] if agent else [])
    return json_response(await backend.worker.submit(job))


@router.get(_ONE + "/watch", response_class=PlainTextResponse, responses={204: {}})
async def watch(
    backend: BackendDep,
    grant: Annotated[Grant, AGENT_OR_READER],
    name: str,
    agent: str | None = None,
    seen: Annotated[str, Query(max_length=64, description="The last answer")] = "",
    wait: Annotated[float, Query(ge=0)] = LONGEST_WATCH,
) -> Response:
    """A short text as soon as there is a reason to sync that `seen` does not cover; or after `wait` seconds, 204."""
    if agent is not None and grant.role != "read":
        backend.traffic.note_presence(name, agent)
    state = await backend.watchers.wait(name, seen, min(wait, LONGEST_WATCH))
    return Response(status_code=204) if state == seen else PlainTextResponse(state)


@router.get("/v1/experiments", response_model=doc.Summaries)
async def list_experiments(request: Request, backend: BackendDep, grant: Annotated[Grant, ANY_READER]) -> Response:
    """A summary of each experiment that the token opens."""
    return for_reader(request, {"experiments": await backend.summaries(grant.experiment)})


@router.put(
    _ONE,
    dependencies=[ADMIN],
    response_model=doc.Identity,
    responses={201: {"model": doc.Identity}},
    openapi_extra=_body(Spec),
)
async def create_experiment(request: Request, backend: BackendDep, name: str) -> Response:
    """Create an experiment from its file's keys. The same again is fine. `name` may be left out."""
    spec = await asyncio.to_thread(_parse_spec, await read_body(request, MAX_SPEC_BYTES), name)
    created, identity = await backend.worker.call(name, experiments.create, spec)
    return json_response(identity, 201 if created else 200)


def _parse_spec(body: bytes, name: str) -> Spec:
    keys = read_json(body)
    if not isinstance(keys, dict):
        raise InputError("the body must be a JSON object with the experiment file's keys")
    if own := [key for key in ("source", "feeds") if key in keys]:
        raise InputError(f"{own[0]!r} is the site's own, and never goes to the server; leave it out")
    if whole_number_as_text(keys.setdefault("name", name)) != name:
        raise InputError(f"the body names the experiment {shown(keys['name'])}, but the URL names {name!r}")
    return parse(Spec, keys)


@router.get(_ONE, dependencies=[READER], response_model=doc.Status)
async def get_experiment(
    request: Request,
    backend: BackendDep,
    name: str,
    agents: Annotated[int | None, Query(ge=0, le=MAX_AGENTS)] = None,
    since: _Time = None,
    until: _Time = None,
    find: Annotated[str, Query(max_length=200, description="List only the agents whose names hold this")] = "",
) -> Response:
    """The spec, the view, the verdict, the traffic, at most `agents` of the agents, and a period's figures."""
    await backend.traffic.save(name)
    return for_reader(
        request,
        await backend.worker.call(name, lambda t: status.status(t, agents, *_period(t.now, since, until), find)),
    )


def _period(now: float, since: str | None, until: str | None) -> tuple[float | None, float | None]:
    start, end = (None if text is None else point_in_time(text, now) for text in (since, until))
    if start is not None and end is not None and start > end:
        raise InputError("`since` is later than `until`")
    return start, end


@router.delete(_ONE, dependencies=[ADMIN], status_code=204, response_class=Response)
async def delete_experiment(backend: BackendDep, name: str) -> None:
    """Remove an experiment with its reports, history and tokens."""
    await backend.traffic.save(name)
    await backend.worker.call(name, experiments.delete)
    backend.authenticator.forget()


@router.post(_ONE + "/revisions", dependencies=[ADMIN], response_model=doc.Identity, openapi_extra=_body(Change))
async def revise_experiment(request: Request, backend: BackendDep, name: str) -> Response:
    """Add, pause or retire arms; admit, remove or fold agents; change settings; finish on an arm, or reopen."""
    change = await asyncio.to_thread(parse_json, Change, await read_body(request, MAX_SPEC_BYTES))
    revised = await backend.worker.call(name, experiments.revise, change)
    await backend.watchers.look()
    return json_response(revised)


@router.get(_ONE + "/revisions", dependencies=[READER], response_model=doc.Revisions)
async def list_revisions(backend: BackendDep, name: str) -> Response:
    """Each revision, with the change that made it."""
    return json_response(await backend.worker.call(name, experiments.list_revisions))


@router.get(_ONE + "/events", dependencies=[READER], response_model=doc.Events)
async def list_events(request: Request, backend: BackendDep, name: str) -> Response:
    """The latest events, oldest first."""
    return for_reader(request, await backend.worker.call(name, status.current_events))


@router.get(_ONE + "/history", dependencies=[READER], response_model=doc.History)
async def get_history(
    request: Request,
    backend: BackendDep,
    name: str,
    arms: Annotated[int, Query(ge=1, le=MAX_ARMS)] = MAX_ARMS,
    since: _Time = None,
    until: _Time = None,
    arm: Annotated[tuple[str, ...], Query(max_length=100, description="Count these arms among the best")] = (),
) -> Response:
    """Decisions, estimates, counts and traffic over time, for the best `arms` arms."""
    await backend.traffic.save(name)
    return for_reader(
        request,
        await backend.worker.call(name, lambda t: tables.get_history(t, arms, *_period(t.now, since, until), arm)),
    )


@router.get(_ONE + "/sites", dependencies=[READER], response_model=doc.Sites)
async def get_sites(
    request: Request,
    backend: BackendDep,
    name: str,
    agents: Annotated[int, Query(ge=1, le=1000, description="Give this many sites, in order of name")] = 100,
    offset: Annotated[int, Query(ge=0, le=MAX_AGENTS, description="Skip this many sites first")] = 0,
    arms: Annotated[int, Query(ge=1, le=1000, description="Give the best this many arms")] = 100,
    arm_offset: Annotated[int, Query(ge=0, le=MAX_ARMS, description="Skip this many arms first")] = 0,
    preferences: Annotated[
        bool, Query(description="Say which sites do better with another arm than the leader, and put those first")
    ] = False,
) -> Response:
    """Each site's own means and counts."""
    job = tables.sites_by_preference if preferences else tables.sites
    return for_reader(request, await backend.worker.call(name, job, agents, offset, arms, arm_offset))


@router.post(_ONE + "/tokens", response_model=doc.NewToken, openapi_extra=_body(TokenRequest))
async def create_token(request: Request, backend: BackendDep, grant: Annotated[Grant, ENROLLER], name: str) -> Response:
    """A token for one agent, for enrolling agents, or for reading this experiment. It is shown only this once."""
    wanted, enrolling = parse_json(TokenRequest, await read_body(request)), grant.role == "enrol"
    if enrolling:
        if wanted.agent is None:
            raise Problem("forbidden", "an enrolment token fetches only agents' tokens")
        backend.traffic.count(request, name, wanted.agent)
    return json_response(await backend.worker.call(name, tokens.issue, wanted, enrolling), headers=_NO_STORE)


@router.get(_ONE + "/tokens", dependencies=[ADMIN], response_model=doc.Tokens)
async def list_tokens(backend: BackendDep, name: str) -> Response:
    """The tokens of one experiment, without their secrets."""
    return json_response(await backend.worker.call(name, tokens.list_tokens))


@router.post("/v1/tokens", dependencies=[ADMIN], response_model=doc.NewToken, openapi_extra=_body(TokenRequest))
async def create_server_token(request: Request, backend: BackendDep) -> Response:
    """A token for reading all experiments and the metrics. It is shown only this once."""
    wanted = parse_json(TokenRequest, await read_body(request))
    return json_response(await backend.worker.call(NO_EXPERIMENT, tokens.issue, wanted), headers=_NO_STORE)


@router.get("/v1/tokens", dependencies=[ADMIN], response_model=doc.Tokens)
async def list_all_tokens(backend: BackendDep) -> Response:
    """All tokens, without their secrets."""
    return json_response(await backend.worker.call(NO_EXPERIMENT, tokens.list_tokens))


@router.delete("/v1/tokens/{id}", dependencies=[ADMIN], status_code=204, response_class=Response)
async def revoke_token(backend: BackendDep, id: str) -> None:
    """Revoke a token: here at once, and at other replicas within a second."""
    await backend.worker.call(NO_EXPERIMENT, tokens.revoke, id)
    backend.authenticator.forget()


@router.get("/openapi.json", dependencies=[ANY_READER])
async def get_schema(request: Request) -> Response:
    """This schema."""
    schema = request.app.openapi()
    shapes = schema["components"]["schemas"]
    for model in (Change, TokenRequest, doc.ProblemDocument):  # FastAPI finds only those that some route answers with.
        shapes[model.__name__] = model.model_json_schema()
    shapes["Spec"]["required"] = [key for key in shapes["Spec"]["required"] if key != "name"]  # The URL gives it.
    return json_response(schema)
