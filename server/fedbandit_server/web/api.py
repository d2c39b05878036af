"""The routes under /v1."""

import asyncio
from typing import Any

from fastapi import Response
from pydantic_core import from_json

from fedbandit_protocol.errors import InputError, Problem, shown
from fedbandit_protocol.experiment.limits import MAX_SPEC_BYTES
from fedbandit_protocol.experiment.parsing import parse, parse_json, whole_number_as_text
from fedbandit_protocol.experiment.revisions import Change
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.compact import MEDIA_TYPE
from fedbandit_protocol.messages.report import Report

from ..model.replies import Reply
from ..operations import experiments, status, syncing, tokens
from ..operations.service import NO_EXPERIMENT, Job
from . import documents as doc
from .access import Access
from .routing import Call, Routes, answer

routes = Routes()
_ONE = "/v1/experiments/{name}"
_COMPACT = MEDIA_TYPE.encode()


@routes(
    "POST",
    _ONE + "/agents/{agent:path}/sync",
    Access.AGENT,
    {200: doc.ViewDocument, 202: doc.StillWaiting},
    body=Report,
)
async def sync(call: Call) -> Response:
    """Report in, view out. With `Content-Type: application/msgpack`, both take their compact forms."""
    compact = call.headers.get(b"content-type", b"").lower().startswith(_COMPACT)
    sent = syncing.read_report(await call.body(), compact=compact)
    settings, meter, received = call.backend.settings, call.meter, call.meter.up
    limit = syncing.RateLimit(settings.sync_rate, settings.sync_burst) if settings.sync_rate else None
    job = Job(call.experiment, lambda transaction: syncing.sync(transaction, call.agent or "", sent, limit, received))
    reply: Reply = await call.worker.sync(job)
    meter.up -= received
    meter.down -= reply.charged
    response = Response(reply.body, reply.status)
    response.raw_headers = reply.headers
    return response


@routes("GET", _ONE + "/agents/{agent:path}", Access.AGENT_OR_READER, {200: Report})
async def get_report(call: Call) -> Response:
    """An agent's stored report."""
    return answer(await call.worker.call(call.experiment, status.stored_report, call.agent or ""))


@routes("GET", _ONE + "/spec", Access.AGENT_OR_READER, {200: Briefing}, query=doc.SpecQuery)
async def get_spec(call: Call) -> Response:
    """The experiment's id and spec, or one agent's briefing."""
    return answer(await call.worker.call(call.experiment, status.briefing, call.agent))


@routes("GET", "/v1/experiments", Access.ANY_READER, {200: doc.Summaries})
async def list_experiments(call: Call) -> Response:
    """A summary of each experiment that the token opens."""
    return answer({"experiments": await summaries(call)})


async def summaries(call: Call) -> list[dict[str, Any]]:
    await call.backend.traffic.settle()
    own = call.grant.experiment
    names = [own] if own else await call.worker.call(NO_EXPERIMENT, experiments.names)
    found = await asyncio.gather(*(call.worker.call(name, status.summary) for name in names))
    return [summary for summary in found if summary]


@routes("PUT", _ONE, Access.ADMIN, {200: doc.Identity, 201: doc.Identity}, body=Spec)
async def create_experiment(call: Call) -> Response:
    """Create an experiment from its file's keys. The same again is fine. `name` may be left out."""
    spec = await asyncio.to_thread(_read_spec, await call.body(MAX_SPEC_BYTES), call.experiment)
    created, identity = await call.worker.call(call.experiment, experiments.create, spec)
    return answer(identity, 201 if created else 200)


def _read_spec(body: bytes, name: str) -> Spec:
    try:
        keys = from_json(body)
    except ValueError as error:
        raise Problem("malformed-body", f"Invalid JSON: {error}") from None
    if not isinstance(keys, dict):
        raise InputError("the body must be a JSON object with the experiment file's keys")
    if own := [key for key in ("source", "feeds") if key in keys]:
        raise InputError(f"{own[0]!r} is the site's own, and never goes to the server; leave it out")
    if whole_number_as_text(keys.setdefault("name", name)) != name:
        raise InputError(f"the body names the experiment {shown(keys['name'])}, but the URL names {name!r}")
    return parse(Spec, keys)


@routes("GET", _ONE, Access.READER, {200: doc.Status}, query=doc.StatusQuery)
async def get_experiment(call: Call) -> Response:
    """The spec, the view, the verdict, the agents and the traffic."""
    query = call.query(doc.StatusQuery)
    await call.backend.traffic.settle(call.experiment)
    return answer(await call.worker.call(call.experiment, status.status, query.agents))


@routes("DELETE", _ONE, Access.ADMIN, {204: None})
async def delete_experiment(call: Call) -> Response:
    """Remove an experiment with its reports, history and tokens."""
    await call.backend.traffic.settle(call.experiment)
    await call.worker.call(call.experiment, experiments.delete)
    call.backend.authenticator.forget()
    return Response(status_code=204)


@routes("POST", _ONE + "/revisions", Access.ADMIN, {200: doc.Identity}, body=Change)
async def revise_experiment(call: Call) -> Response:
    """Add or retire arms, admit or remove agents, or finish on an arm."""
    change = await asyncio.to_thread(parse_json, Change, await call.body(MAX_SPEC_BYTES))
    return answer(await call.worker.call(call.experiment, experiments.revise, change))


@routes("GET", _ONE + "/revisions", Access.READER, {200: doc.Revisions})
async def list_revisions(call: Call) -> Response:
    """Each revision, with the change that made it."""
    return answer(await call.worker.call(call.experiment, experiments.list_revisions))


@routes("GET", _ONE + "/history", Access.READER, {200: doc.History}, query=doc.HistoryQuery)
async def get_history(call: Call) -> Response:
    """Decisions, estimates, counts and traffic over time."""
    return answer(await call.worker.call(call.experiment, status.course, call.query(doc.HistoryQuery).arms))


@routes("GET", _ONE + "/sites", Access.READER, {200: doc.Sites}, query=doc.SitesQuery)
async def get_sites(call: Call) -> Response:
    """Each agent's own means and counts."""
    query = call.query(doc.SitesQuery)
    return answer(await call.worker.call(call.experiment, status.sites, query.agents, query.offset, query.arms))


@routes("POST", _ONE + "/tokens", Access.ENROLLER, {200: doc.NewToken}, body=tokens.TokenRequest)
async def create_token(call: Call) -> Response:
    """A token for one agent, for enrolling agents, or for reading this experiment. It is shown only this once."""
    return await _issue(call)


@routes("GET", _ONE + "/tokens", Access.ADMIN, {200: doc.Tokens})
async def list_tokens(call: Call) -> Response:
    """The tokens of one experiment, without their secrets."""
    return answer(await call.worker.call(call.experiment, tokens.list_tokens))


@routes("POST", "/v1/tokens", Access.ADMIN, {200: doc.NewToken}, body=tokens.TokenRequest)
async def create_server_token(call: Call) -> Response:
    """A token for reading all experiments and the metrics. It is shown only this once."""
    return await _issue(call)


@routes("GET", "/v1/tokens", Access.ADMIN, {200: doc.Tokens})
async def list_all_tokens(call: Call) -> Response:
    """All tokens, without their secrets."""
    return answer(await call.worker.call(NO_EXPERIMENT, tokens.list_tokens))


@routes("DELETE", "/v1/tokens/{id}", Access.ADMIN, {204: None})
async def revoke_token(call: Call) -> Response:
    """Revoke a token: here at once, and at other replicas within a second."""
    await call.worker.call(NO_EXPERIMENT, tokens.revoke, call.request.path_params["id"])
    call.backend.authenticator.forget()
    return Response(status_code=204)


async def _issue(call: Call) -> Response:
    wanted, enrolling = parse_json(tokens.TokenRequest, await call.body()), call.grant.role == "enrol"
    if enrolling:
        if wanted.agent is None:
            raise Problem("forbidden", "an enrolment token fetches only agents' tokens")
        call.bill(wanted.agent)
    response = answer(await call.worker.call(call.experiment, tokens.issue, wanted, enrolling))
    response.headers["cache-control"] = "no-store"
    return response
