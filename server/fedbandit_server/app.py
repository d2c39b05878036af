"""The FastAPI app: the API, the routes for monitoring and the dashboard, joined to one worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI

from fedbandit_protocol.errors import Problem

from . import dashboard
from .jobs.service import Service
from .jobs.worker import Worker
from .operations import experiments, upkeep
from .operations.transaction import NO_EXPERIMENT
from .settings import Settings
from .web import api, monitoring, problems
from .web.access import Authenticator
from .web.dependencies import Backend
from .web.health import Health
from .web.metering import UnsavedTraffic
from .web.watching import Watchers
from .web.webhook import Webhook

ROUTERS = (api.router, monitoring.router, dashboard.router)
_UPKEEP_EVERY = 0.5
"""Seconds between saves of the traffic, and between looks for revoked tokens and for news to tell watchers."""


def create_app(service: Service, settings: Settings | None = None, webhook: Webhook | None = None) -> FastAPI:
    """The app of one replica. While its lifespan runs, the service belongs to its worker thread."""
    settings = settings or Settings()
    app = FastAPI(
        title="fedbandit",
        version=version("fedbandit"),
        lifespan=_lifespan,
        servers=[{"url": settings.root_path}] if settings.root_path else None,
        redirect_slashes=False,
        openapi_url=None,  # FastAPI's own route for the schema takes no token, and its /docs page loads from a CDN.
        responses=problems.RESPONSES,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.root_path = settings.root_path  # Unlike uvicorn's own, this also suits a proxy that leaves the prefix on.
    worker = Worker(service, settings.wait)
    tokens, traffic = Authenticator(worker, settings), UnsavedTraffic(worker)
    app.state.backend = Backend(settings, worker, tokens, traffic, Watchers(worker), Health(worker))
    app.state.webhook = webhook
    app.add_middleware(api.sync_short_cut)
    for router in ROUTERS:
        app.include_router(router)
    # A path prefix without its last slash, which the page then adds.
    app.add_api_route("", dashboard.get_dashboard, include_in_schema=False)
    problems.add_handlers(app, [route for router in ROUTERS for route in router.routes])
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    backend: Backend = app.state.backend
    backend.worker.start()
    tasks = [asyncio.create_task(_upkeep(backend)), asyncio.create_task(_review_when_idle(backend.worker))]
    if app.state.webhook:
        tasks.append(asyncio.create_task(_notify(backend.worker, app.state.webhook)))
    yield
    for task in tasks:
        task.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(backend.traffic.save(), 2.0)
    await backend.worker.stop()


async def _upkeep(backend: Backend) -> None:
    while True:
        await asyncio.sleep(_UPKEEP_EVERY)
        await asyncio.gather(backend.authenticator.refresh(), backend.traffic.save(), backend.watchers.look())


async def _review_when_idle(worker: Worker) -> None:
    """An arm is tried again, and an absence is noticed, also while nobody syncs."""
    while True:
        await asyncio.sleep(_UPKEEP_EVERY)
        for name in worker.with_reviews_overdue():
            with suppress(Problem):
                await worker.call(name, upkeep.review_if_overdue)


async def _notify(worker: Worker, webhook: Webhook) -> None:
    """It first reads all experiments, as one whose agents never come back must be heard of too."""
    with suppress(Problem):
        for name in await worker.call(NO_EXPERIMENT, experiments.names):
            await worker.call(name, upkeep.review_if_overdue)
    await webhook.send_events(worker)
