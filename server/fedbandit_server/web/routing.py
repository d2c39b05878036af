"""Declaring a route with its access, its inputs and its documents, and reading a request within the limits.

FastAPI's own parsing and dependencies would cost more than the rest of a sync, so a handler gets a `Call` and asks it
for what it needs.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from fedbandit_protocol.errors import PROBLEM_MEDIA_TYPE, FedbanditError, Problem
from fedbandit_protocol.experiment.limits import MAX_BODY_BYTES
from fedbandit_protocol.experiment.parsing import check_agent_name, check_experiment_name, parse

from ..model.replies import encode
from ..operations.syncing import RateLimited
from ..operations.tokens import Grant
from ..operations.worker import Worker
from ..settings import Settings
from .access import Access, Authenticator, allows
from .metering import METER, Meter, UnsavedTraffic

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Backend:
    """What the routes of one app share."""

    settings: Settings
    worker: Worker
    authenticator: Authenticator
    traffic: UnsavedTraffic
    refusals: dict[str, int] = field(default_factory=dict)


class Call:
    """A request that has been let in."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.backend: Backend = request.app.state.backend
        self.worker = self.backend.worker
        self.headers: dict[bytes, bytes] = dict(request.scope["headers"])
        self.meter: Meter = request.scope.get(METER) or Meter()
        self.grant = Grant("nobody")
        self.experiment: str = request.path_params.get("name", "")
        self.agent: str | None = request.path_params.get("agent")

    async def admit(self, access: Access) -> None:
        if access is Access.PUBLIC:
            return
        if access is Access.AGENT_OR_READER and self.agent is None:
            self.agent = self.request.query_params.get("agent")
        self.grant = await self.backend.authenticator.identify(self.headers)
        if not allows(access, self.grant, self.experiment, self.agent):
            raise Problem("forbidden", f"this {self.grant.role} token does not open this route")
        if self.experiment:
            check_experiment_name(self.experiment)
        if self.agent is not None:
            check_agent_name(self.agent)
            if self.grant.role != "read":
                self.bill(self.agent)

    def bill(self, agent: str) -> None:
        """Count this request and its answer as the agent's traffic."""
        self.meter.payer = self.backend.traffic, self.experiment, agent

    async def body(self, limit: int = MAX_BODY_BYTES) -> bytes:
        chunks: list[bytes] = []
        size, more = 0, True
        declared = int(self.headers.get(b"content-length", 0))
        while max(size, declared) <= limit:
            if not more:
                return b"".join(chunks).removeprefix(b"\xef\xbb\xbf")
            message = await self.request.receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size, more = size + len(chunks[-1]), message.get("more_body", False)
        raise Problem("body-too-large", f"this route takes at most {limit // 2**20} MiB")

    def query(self, model: type[M]) -> M:
        return parse(model, dict(self.request.query_params), "query")


Handler = Callable[[Call], Awaitable[Response]]


@dataclass(frozen=True)
class Declaration:
    """A route. Its name and description in the schema are the handler's."""

    method: str
    path: str
    access: Access
    handler: Handler
    answers: Mapping[int, type[BaseModel] | str | None]
    """By status: the document's model, a media type, or None for no body."""
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None


class DeclaredRoute(APIRoute):
    declaration: Declaration

    def get_route_handler(self) -> Any:
        return self.endpoint


class Routes(list[Declaration]):
    """Routes, collected by a decorator and then added to an app."""

    def __call__(
        self,
        method: str,
        path: str,
        access: Access,
        answers: Mapping[int, type[BaseModel] | str | None],
        *,
        body: type[BaseModel] | None = None,
        query: type[BaseModel] | None = None,
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Declaration(method, path, access, handler, answers, body, query))
            return handler

        return declare

    def add_to(self, app: FastAPI) -> None:
        for declaration in self:
            route = DeclaredRoute(declaration.path, _endpoint(declaration), methods=[declaration.method])
            route.declaration = declaration
            app.router.routes.append(route)


def answer(document: object, status: int = 200) -> Response:
    return Response(encode(document), status, media_type="application/json")


def refuse(backend: Backend, problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    backend.refusals[problem.kind] = backend.refusals.get(problem.kind, 0) + 1
    if problem.status == 401:
        headers = {"www-authenticate": "Bearer"}
    elif problem.status in (429, 503):
        headers = {"retry-after": str(problem.retry_after if isinstance(problem, RateLimited) else 1)}
    return Response(encode(problem.document()), problem.status, headers, PROBLEM_MEDIA_TYPE)


def _endpoint(declaration: Declaration) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        call = Call(request)
        try:
            await call.admit(declaration.access)
            return await declaration.handler(call)
        except Problem as problem:
            return refuse(call.backend, problem)
        except FedbanditError as error:
            return refuse(call.backend, Problem("invalid-input", str(error)))
        except ClientDisconnect:
            return refuse(call.backend, Problem("malformed-body", "the connection closed before the body ended"))

    return endpoint
