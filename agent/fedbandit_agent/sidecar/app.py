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

from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE, FedbanditError, InputError, Problem, shown
from fedbandit_protocol.web import is_from_another_site

from ..errors import Superseded
from ..site.feed_thread import HostedAgent
from .metrics import AgentMetrics
from .ofrep import add_ofrep
from .routes import add_routes
from .serving import AgentsByExperiment, reply

OPEN_PATHS = ("/livez", "/readyz")
"""Where there is a token, every other path needs it."""


def create_app(agents: Sequence[HostedAgent], token: str | None = None) -> FastAPI:
    app = FastAPI(title="fedbandit sidecar", version=version("fedbandit"), docs_url=None, redoc_url=None)
    by_experiment = AgentsByExperiment(agents)
    add_routes(app, by_experiment)
    add_ofrep(app, by_experiment)

    @app.get("/livez")
    @app.head("/livez", include_in_schema=False)
    async def livez() -> Response:
        return reply({"status": "ok"})

    @app.get("/readyz")
    @app.head("/readyz", include_in_schema=False)
    async def readyz(experiment: str | None = None) -> Response:
        """Whether some experiment, or the one named, can be decided and rewarded. A server that is away is no
        reason."""
        why = "this sidecar has no such experiment"
        for agent in (agent for agent in agents if experiment in (None, agent.experiment)):
            try:
                agent.check_ready()
                return reply({"status": "ok"})
            except FedbanditError as error:
                why = str(error)
        raise Problem("unavailable", "no agent is ready; see the log" if token else why)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(AgentMetrics(agents)), media_type=CONTENT_TYPE_LATEST)

    for kind in (FedbanditError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(_AccessCheck, token=token)
    return app


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        kind = "method-not-allowed" if error.status_code == 405 else "not-found"
        response = _refusal(Problem(kind, f"there is no route {request.method} {shown(request.scope['path'])}"))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, Problem):
        return _refusal(error)
    causes = {InputError: "invalid-input", Superseded: "other-writer", ClientDisconnect: "malformed-body"}
    return _refusal(Problem(next((v for k, v in causes.items() if isinstance(error, k)), "unavailable"), str(error)))


def _refusal(problem: Problem) -> Response:
    response = reply(problem.document(), problem.status, PROBLEM_MEDIA_TYPE)
    response.headers.update({401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(problem.status, {}))
    return response


class _AccessCheck:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, (token or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            headers = dict(scope["headers"])
            scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
            given = [headers.get(b"x-api-key", b""), bearer if scheme.lower() == b"bearer" else b""]
            if not self._token:
                if b"origin" in headers and is_from_another_site(Headers(scope=scope)):
                    answer = _refusal(Problem("forbidden", "a web page may not use a sidecar that has no token"))
            elif not any(hmac.compare_digest(each.strip(), self._token) for each in given):
                answer = _refusal(
                    Problem("unauthenticated", "send the sidecar's token as Authorization: Bearer, or as X-API-Key")
                )
        await answer(scope, receive, send)
