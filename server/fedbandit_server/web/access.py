"""Who may use a route."""

import enum
import hmac
from collections import Counter

from starlette.datastructures import Headers

from fedbandit_protocol.errors import Problem
from fedbandit_protocol.web import bearer_token, refusal_without_token

from ..jobs.worker import Worker
from ..operations import tokens
from ..operations.tokens import Grant
from ..operations.transaction import NO_EXPERIMENT
from ..settings import ADMIN_TOKEN, Settings

ADMIN = Grant("admin")
_FEW_LOOK_UPS, _READ_FOR_ONE_LOOK_UP = 100, 20
"""To look one token up costs more than a sync. After so many, and more as more are known, an experiment's are all read
at once."""


class Access(enum.Enum):
    """Which tokens open a route, besides the admin's."""

    ADMIN = "admin"
    ANY_READER = "any-reader"
    """Any read token; the route shows only the experiments that it opens."""
    READER = "reader"
    """A read token for the route's experiment, or for all."""
    AGENT = "agent"
    """The token of the agent that the route names."""
    AGENT_OR_READER = "agent-or-reader"
    ENROLLER = "enroller"
    """An enrolment token for the route's experiment."""


def allows(access: Access, grant: Grant, experiment: str | None, agent: str | None) -> bool:
    if grant.role == "read":
        own = grant.experiment in (None, experiment)
        return access is Access.ANY_READER or (own and access in (Access.READER, Access.AGENT_OR_READER))
    if grant.role == "agent":
        own = (grant.experiment, grant.agent) == (experiment, agent)
        return own and access in (Access.AGENT, Access.AGENT_OR_READER)
    if grant.role == "enrol":
        return access is Access.ENROLLER and grant.experiment == experiment
    return grant is ADMIN


class Authenticator:
    """Finds out what a request's token opens. It remembers good tokens until any token is revoked."""

    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker, self._insecure, admin_token = worker, settings.insecure, settings.admin_token
        self._admin = None if admin_token is None else tokens.digest_of(admin_token.encode())
        self._grants: dict[str, Grant] = {}
        self._look_ups: Counter[str] = Counter()
        self._revocations: int | None = None

    async def identify(self, headers: Headers) -> Grant:
        if self._admin is None:
            if refusal := refusal_without_token(headers, ADMIN_TOKEN, self._insecure):
                raise refusal
            return ADMIN
        if (token := bearer_token(headers)) is None:
            how = "sent as `Authorization: Bearer TOKEN`; a command takes it from --token or FEDBANDIT_TOKEN"
            raise Problem("unauthenticated", f"this server needs a token, {how}")
        digest = tokens.digest_of(token)
        if hmac.compare_digest(digest, self._admin):
            return ADMIN
        if (grant := self._grants.get(digest)) is None:
            grant = await self._look_up(digest)
        return grant

    async def _look_up(self, digest: str) -> Grant:
        grants = self._grants  # If they are forgotten in the meantime, so are these.
        if (grant := await self._worker.call(NO_EXPERIMENT, tokens.find, digest)) is None:
            raise Problem("unauthenticated", "the token is not known here; it may have been revoked")
        if digest not in grants and (experiment := grant.experiment):
            self._look_ups[experiment] += 1
            if self._look_ups[experiment] > _FEW_LOOK_UPS + len(grants) / _READ_FOR_ONE_LOOK_UP:
                del self._look_ups[experiment]
                grants |= await self._worker.call(NO_EXPERIMENT, tokens.of_agents, experiment)
        grants[digest] = grant
        return grant

    def forget(self) -> None:
        self._grants = {}

    async def refresh(self) -> None:
        """Learn of revocations at other replicas."""
        if not self._grants:
            return
        try:
            count = await self._worker.call(NO_EXPERIMENT, tokens.count_revocations)
        except Problem:
            count = None
        if count is None or count != self._revocations:
            self.forget()
        self._revocations = count
