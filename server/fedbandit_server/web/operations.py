"""The routes for those who operate the server: probes, metrics and the schema."""

import asyncio

from fastapi import Response

from fedbandit_protocol.errors import Problem

from ..operations import tokens
from ..operations.service import NO_EXPERIMENT
from . import metrics
from .access import Access
from .api import summaries
from .documents import Probe
from .routing import Call, Routes, answer

routes = Routes()
_PROBE_WAIT = 3.0


@routes("GET", "/livez", Access.PUBLIC, {200: Probe})
async def livez(call: Call) -> Response:
    """Whether the process answers."""
    return answer({"status": "ok"})


@routes("GET", "/readyz", Access.PUBLIC, {200: Probe})
async def readyz(call: Call) -> Response:
    """Whether the server can use its database, and is not shutting down."""
    if call.worker.releasing:
        raise Problem("unavailable", "the server is shutting down")
    try:
        await asyncio.wait_for(call.worker.call(NO_EXPERIMENT, tokens.count_revocations), _PROBE_WAIT)
    except TimeoutError:
        raise Problem("unavailable", "the database does not answer") from None
    return answer({"status": "ok"})


@routes("GET", "/metrics", Access.READER, {200: "text/plain"})
async def get_metrics(call: Call) -> Response:
    """Metrics for Prometheus. Without a database, only those of this process."""
    try:
        found = await summaries(call)
    except Problem:
        found = None
    return Response(metrics.render(found, call.backend), media_type=metrics.MEDIA_TYPE)


@routes("GET", "/openapi.json", Access.ANY_READER, {200: "application/json"})
async def get_schema(call: Call) -> Response:
    """This schema."""
    return answer(call.request.app.state.describe())
