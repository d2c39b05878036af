"""Answering every refusal with a problem document."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE, FedbanditError, Problem, shown

from ..model.replies import encode
from ..operations.syncing import RateLimited

_CONTENT = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
RESPONSES: dict[int | str, Any] = {status: {"description": "A refusal", "content": _CONTENT} for status in ("4XX", 503)}


def add_handlers(app: FastAPI, routes: Sequence[Any]) -> None:
    @app.exception_handler(FedbanditError)
    async def refused(request: Request, error: FedbanditError) -> Response:
        return _response(request, error if isinstance(error, Problem) else Problem("invalid-input", str(error)))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        causes = (f"{'.'.join(e['loc'])}: {e['msg']}, not {shown(e['input'])}" for e in error.errors())
        return _response(request, Problem("invalid-input", "; ".join(causes)))

    @app.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, _: Exception) -> Response:
        return _response(request, Problem("malformed-body", "the connection closed before the body ended"))

    @app.exception_handler(404)
    @app.exception_handler(405)
    async def no_route(request: Request, _: Exception) -> Response:
        # FastAPI's own 405 names the method of only the first route with this path.
        path = shown(request.scope["path"], 200)
        matching = [route for route in routes if route.matches(request.scope)[0] != Match.NONE]
        if allowed := ", ".join(sorted({method for route in matching for method in route.methods})):
            return _response(request, Problem("method-not-allowed", f"{path} takes {allowed}"), {"allow": allowed})
        return _response(request, Problem("not-found", f"there is no route {path}; /openapi.json lists them"))


def _response(request: Request, problem: Problem, headers: dict[str, str] | None = None) -> Response:
    request.app.state.backend.refusals[problem.kind] += 1
    if problem.status == 401:
        headers = {"www-authenticate": "Bearer"}
    elif problem.status in (429, 503):
        headers = {"retry-after": str(problem.retry_after if isinstance(problem, RateLimited) else 1)}
    return Response(encode(problem.document()), problem.status, headers, PROBLEM_MEDIA_TYPE)
