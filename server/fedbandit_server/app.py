"""The FastAPI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

from fastapi import FastAPI, Request, Response
from starlette.routing import Match

from fedbandit_protocol.errors import Problem, shown

from .. import dashboard
from ..operations.service import Service
from ..operations.worker import Worker
from ..settings import Settings
from . import api, operations
from .access import Authenticator
from .metering import UnsavedTraffic
from .openapi import describe
from .routing import Backend, DeclaredRoute, refuse

_CHORES_EVERY = 0.5
"""Seconds between looks for revoked tokens, and between saves of the traffic that no sync carried along."""


def create_app(service: Service, settings: Settings | None = None) -> FastAPI:
    """The app of one replica. While its lifespan runs, the service belongs to its worker thread."""
    settings = settings or Settings()
    worker = Worker(service, settings.wait)
    app = FastAPI(lifespan=_lifespan, openapi_url=None, redirect_slashes=False)
    # Unlike uvicorn's own root path, this also suits a proxy that leaves the prefix on.
    app.root_path = settings.root_path
    app.state.backend = Backend(settings, worker, Authenticator(worker, settings.admin_token), UnsavedTraffic(worker))
    api.routes.add_to(app)
    operations.routes.add_to(app)
    dashboard.mount(app)
    for status in (404, 405):
        app.add_exception_handler(status, _no_route)
    app.state.describe = cache(partial(describe, app))
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    backend: Backend = app.state.backend
    backend.worker.start()
    stopping = asyncio.Event()
    chores = asyncio.create_task(_do_chores(backend, stopping))
    yield
    stopping.set()
    with suppress(TimeoutError):
        await asyncio.wait_for(chores, 2.0)
    await backend.worker.stop()


async def _do_chores(backend: Backend, stopping: asyncio.Event) -> None:
    last = False
    while not last:
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _CHORES_EVERY)
        last = stopping.is_set()
        await asyncio.gather(backend.authenticator.refresh(), backend.traffic.settle())


async def _no_route(request: Request, _: Exception) -> Response:
    backend, path = request.app.state.backend, shown(request.scope["path"], 200)
    routes = [route for route in request.app.routes if isinstance(route, DeclaredRoute)]
    methods = sorted({route.declaration.method for route in routes if route.matches(request.scope)[0] != Match.NONE})
    if methods and request.method not in methods:
        allowed = ", ".join(methods)
        return refuse(backend, Problem("method-not-allowed", f"{path} takes {allowed}"), {"allow": allowed})
    return refuse(backend, Problem("not-found", f"there is no route {path}; /openapi.json lists them"))
