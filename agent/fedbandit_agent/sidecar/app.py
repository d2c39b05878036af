"""The sidecar's application: its routes, its one token, and its errors as problem documents."""

import hmac
from collections.abc import Sequence
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from fedbandit_protocol.errors import FedbanditError, InputError, Problem, shown
from fedbandit_protocol.web import bearer_token, json_response, problem_response, refusal_without_token

from ..agent import Agent
from ..errors import Superseded
from .agents import Agents, check_ready
from .metrics import AgentMetrics
from .ofrep import add_ofrep
from .routes import add_routes

LISTEN_TOKEN = "FEDBANDIT_LISTEN_TOKEN"
OPEN_PATHS = ("/livez", "/readyz")
"""Where there is a token, every other path needs it."""


def create_app(agents: Sequence[Agent], token: str | None = None, insecure: bool = False) -> FastAPI:
    app = FastAPI(title="fedbandit sidecar", version=version("fedbandit"), docs_url=None, redoc_url=None)
    by_experiment = Agents(agents)
    add_routes(app, by_experiment)
    add_ofrep(app, by_experiment)

    @app.get("/livez")
    @app.head("/livez", include_in_schema=False)
    async def livez() -> Response:
        return json_response({"status": "ok"})

    @app.get("/readyz")
    @app.head("/readyz", include_in_schema=False)
    async def readyz(experiment: str | None = None) -> Response:
        """Whether some experiment, or the one named, can be decided and rewarded. A server that is away is no
        reason."""
        why = "this sidecar has no such experiment"
        for agent in (agent for agent in agents if experiment in (None, agent.experiment)):
            try:
                check_ready(agent)
                return json_response({"status": "ok"})
            except FedbanditError as error:
                why = str(error)
        raise Problem("unavailable", "no agent is ready; see the log" if token else why)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(AgentMetrics(agents)), media_type=CONTENT_TYPE_LATEST)

    for kind in (FedbanditError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(_AccessCheck, token=token, insecure=insecure)
    return app


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        kind = "method-not-allowed" if error.status_code == 405 else "not-found"
        response = problem_response(Problem(kind, f"there is no route {request.method} {shown(request.scope['path'])}"))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, Problem):
        return problem_response(error)
    causes = {InputError: "invalid-input", Superseded: "other-writer", ClientDisconnect: "malformed-body"}
    return problem_response(
        Problem(next((v for k, v in causes.items() if isinstance(error, k)), "unavailable"), str(error))
    )


class _AccessCheck:
    def __init__(self, app: ASGIApp, token: str | None, insecure: bool) -> None:
        self._app, self._token, self._insecure = app, (token or "").encode(), insecure

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            headers = Headers(scope=scope)
            given = [headers.get("x-api-key", "").encode("latin-1").strip(), bearer_token(headers) or b""]
            if not self._token:
                if refusal := refusal_without_token(headers, LISTEN_TOKEN, self._insecure):
                    answer = problem_response(refusal)
            elif not any(hmac.compare_digest(each, self._token) for each in given):
                answer = problem_response(
                    Problem("unauthenticated", "send the sidecar's token as Authorization: Bearer, or as X-API-Key")
                )
        await answer(scope, receive, send)
