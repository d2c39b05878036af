"""The jobs that issue, find, list and revoke tokens. Only a token's hash is stored."""

import hashlib
import logging
import secrets
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from sqlalchemy import bindparam, select

from fedbandit_protocol.errors import InputError, Problem, shown
from fedbandit_protocol.experiment.parsing import AgentName, Model

from ..storage import store
from ..storage.schema import experiments, revocations, tokens
from .transaction import NO_EXPERIMENT, Transaction

logger = logging.getLogger(__name__)

_ALL = select(
    tokens.c.id, tokens.c.role, experiments.c.name.label("experiment"), tokens.c.agent, tokens.c.created
).select_from(tokens.outerjoin(experiments))
_BY_DIGEST = _ALL.where(tokens.c.digest == bindparam("digest"))


class Grant(NamedTuple):
    """What a token opens."""

    role: str
    experiment: str | None = None
    agent: str | None = None


class TokenRequest(Model):
    """Either `agent`, or the role `enrol` or `read`."""

    agent: AgentName | None = Field(None, description="The name that the token opens")
    role: Literal["agent", "enrol", "read"] = "agent"
    token: str | None = Field(
        None,
        pattern="^fb_[A-Za-z0-9_-]{32}$",
        description="A random token that the caller has made and saved, so that it can ask again after a lost reply",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.agent is None) == (self.role == "agent"):
            raise InputError('give either "agent", or a "role" of "enrol" or "read"')
        return self


def digest_of(token: bytes) -> str:
    """A token is 192 random bits, so a fast hash is enough."""
    return hashlib.sha256(token).hexdigest()


def issue(transaction: Transaction, wanted: TokenRequest, enrolling: bool = False) -> dict[str, Any]:
    """A new token for one experiment, or for all. One who is `enrolling` may only have a name not yet taken."""
    experiment = None if transaction.name == NO_EXPERIMENT else transaction.experiment
    if experiment is None and wanted.role != "read":
        raise InputError('a token for all experiments has the role "read"; ask one experiment for any other')
    connection, name = transaction.connection, experiment and experiment.spec.name
    token = wanted.token or "fb_" + secrets.token_urlsafe(24)
    digest = digest_of(token.encode())
    if known := connection.execute(_BY_DIGEST, {"digest": digest}).first():
        if (known.role, known.experiment, known.agent) != (wanted.role, name, wanted.agent):
            raise InputError("this token is in use for something else; make a new one")
        return {"token": token, **known._asdict()}
    if experiment and wanted.agent is not None:
        member = transaction.member(wanted.agent)
        experiment.check_agent(wanted.agent)
        if enrolling:
            held = select(tokens.c.id).where(tokens.c.experiment == experiment.key, tokens.c.agent == wanted.agent)
            if member.has_reported or connection.execute(held).first():
                raise Problem("name-taken", f"the agent {wanted.agent!r} has a token or a report already")
            experiment.check_room(len(experiment.members) - len(experiment.removed) + (member.version < 0), 1)
            experiment.member_to_change(wanted.agent)  # Its row counts towards the limit, and so bounds the tokens.
    row = {"id": secrets.token_hex(6), "role": wanted.role, "agent": wanted.agent, "created": transaction.now}
    connection.execute(tokens.insert(), row | {"digest": digest, "experiment": experiment and experiment.key})
    logger.info("issued the %s token %s", wanted.role, row["id"])
    return {"token": token, **row, "experiment": name}


def find(transaction: Transaction, digest: str) -> Grant | None:
    row = transaction.connection.execute(_BY_DIGEST, {"digest": digest}).first()
    return None if row is None else Grant(row.role, row.experiment, row.agent)


def of_agents(transaction: Transaction, experiment: str) -> dict[str, Grant]:
    """The grants of an experiment's agents, by digest."""
    query = select(tokens.c.digest, tokens.c.agent).join(experiments)
    query = query.where(experiments.c.name == experiment, tokens.c.role == "agent")
    rows = transaction.connection.execute(query, execution_options={"yield_per": 5000})
    return {digest: Grant("agent", experiment, agent) for digest, agent in rows}


def list_tokens(transaction: Transaction) -> dict[str, Any]:
    """The tokens of the transaction's experiment, or all."""
    rows = _ALL if transaction.name == NO_EXPERIMENT else _ALL.where(tokens.c.experiment == transaction.experiment.key)
    found = transaction.connection.execute(rows.order_by(tokens.c.created, tokens.c.id))
    return {"tokens": [row._asdict() for row in found]}


def revoke(transaction: Transaction, token_id: str) -> None:
    delete = tokens.delete().where(tokens.c.id == token_id)
    if not (token_id.isalnum() and transaction.connection.execute(delete).rowcount):
        # The id is not echoed, as someone may have pasted the token in its place.
        raise Problem("unknown-token", "no token has this id; the list of tokens gives their ids")
    store.announce_revocation(transaction.connection)
    logger.info("revoked the token %s", shown(token_id))


def count_revocations(transaction: Transaction) -> int:
    return int(transaction.connection.execute(select(revocations)).scalar_one())
