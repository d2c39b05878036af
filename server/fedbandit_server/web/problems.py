"""Answering every refusal with a problem document."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE, FedbanditError, Problem, shown
from fedbandit_protocol.web import problem_response

_CONTENT = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
RESPONSES: dict[int | str, Any] = {status: {"description": "A refusal", "content": _CONTENT} for status in ("4XX", 503)}


def add_handlers(app: FastAPI, routes: Sequence[Any]) -> None:
    for error in (FedbanditError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error, refuse)
    for status in (404, 405):
        app.add_exception_handler(status, partial(_no_route, routes))


async def refuse(request: Request, error: Exception) -> Response:
    problem = _as_problem(error)
    request.app.state.backend.refusals[problem.kind] += 1
    return problem_response(problem)


def _as_problem(error: Exception) -> Problem:
    if isinstance(error, ClientDisconnect):
        return Problem("malformed-body", "the connection closed before the body ended")
    if isinstance(error, RequestValidationError):
        causes = (f"{'.'.join(cause['loc'])}: {cause['msg']}, not {shown(cause['input'])}" for cause in error.errors())
        return Problem("invalid-input", "; ".join(causes))
    return error if isinstance(error, Problem) else Problem("invalid-input", str(error))


async def _no_route(routes: Sequence[Any], request: Request, _: Exception) -> Response:
    """FastAPI's own 405 would name the method of only the first route with this path."""
    path = shown(request.scope["path"], 200)
    matching = [route for route in routes if route.matches(request.scope)[0] is not Match.NONE]
    if not matching:
        return await refuse(request, Problem("not-found", f"there is no route {path}; /openapi.json lists them"))
    allowed = ", ".join(sorted({method for route in matching for method in route.methods}))
    response = await refuse(request, Problem("method-not-allowed", f"{path} takes {allowed}"))
    response.headers["allow"] = allowed
    return response
