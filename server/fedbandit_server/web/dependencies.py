"""What FastAPI hands to the routes: the backend, and the check of a request's token."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from fedbandit_protocol.errors import Problem
from fedbandit_protocol.experiment.parsing import check_agent_name, check_experiment_name

from ..jobs.worker import Worker
from ..operations import experiments, status
from ..operations.tokens import Grant
from ..operations.transaction import NO_EXPERIMENT
from ..settings import Settings
from .access import Access, Authenticator, allows
from .health import Health
from .metering import UnsavedTraffic
from .watching import Watchers


@dataclass(frozen=True)
class Backend:
    """What the routes of one app share."""

    settings: Settings
    worker: Worker
    authenticator: Authenticator
    traffic: UnsavedTraffic
    watchers: Watchers
    health: Health
    refusals: Counter[str] = field(default_factory=Counter)

    async def summaries(self, only: str | None = None) -> list[dict[str, Any]]:
        """The summary of each experiment, or of only one."""
        await self.traffic.save()
        names = [only] if only else await self.worker.call(NO_EXPERIMENT, experiments.names)
        found = await asyncio.gather(*(self.worker.call(name, status.summary) for name in names))
        return [summary for summary in found if summary]


async def authorize(request: Request, access: Access) -> Grant:
    """Refuse a request whose token does not open the route, and only then one whose URL holds a bad name."""
    experiment, agent = request.path_params.get("name", NO_EXPERIMENT), request.path_params.get("agent")
    if access is Access.AGENT_OR_READER and agent is None:
        agent = request.query_params.get("agent")
    backend: Backend = request.app.state.backend
    grant = await backend.authenticator.identify(request.headers)
    if not allows(access, grant, experiment, agent):
        raise Problem("forbidden", f"this {grant.role} token does not open this route")
    if experiment:
        check_experiment_name(experiment)
    if agent is not None:
        check_agent_name(agent)
        if grant.role != "read":
            backend.traffic.count(request, experiment, agent)
    return grant


async def _backend(request: Request) -> Any:
    return request.app.state.backend


_BEARER = Depends(HTTPBearer(scheme_name="token", auto_error=False))
"""It only puts the scheme in the schema: a server without an admin's token needs none."""


async def _grant(request: Request, needed: SecurityScopes, _: object = _BEARER) -> Grant:
    return await authorize(request, Access(needed.scope_str))


BackendDep = Annotated[Backend, Depends(_backend)]
ADMIN = Security(_grant, scopes=[Access.ADMIN.value])
ANY_READER = Security(_grant, scopes=[Access.ANY_READER.value])
READER = Security(_grant, scopes=[Access.READER.value])
AGENT = Security(_grant, scopes=[Access.AGENT.value])
AGENT_OR_READER = Security(_grant, scopes=[Access.AGENT_OR_READER.value])
ENROLLER = Security(_grant, scopes=[Access.ENROLLER.value])
