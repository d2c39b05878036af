"""The shapes of queries and answers. Answers are built as plain data; tests hold them to these models."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_ARMS
from fedbandit_protocol.experiment.parsing import AgentName, Model
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS

Row = list[float | None]


class _Query(Model):
    model_config = ConfigDict(strict=False, extra="ignore")


class SpecQuery(_Query):
    agent: AgentName | None = Field(None, description="Give this agent's briefing")


class StatusQuery(_Query):
    agents: int | None = Field(None, ge=0, le=MAX_AGENTS, description="List at most this many agents")


class HistoryQuery(_Query):
    arms: int = Field(MAX_ARMS, ge=1, le=MAX_ARMS, description="Give the best this many arms")


class SitesQuery(_Query):
    agents: int = Field(100, ge=1, le=1000, description="Give this many agents, in the order of their names")
    offset: int = Field(0, ge=0, le=MAX_AGENTS, description="Skip this many agents first")
    arms: int = Field(100, ge=1, le=1000, description="Give the best this many arms")


class ProblemDocument(Model):
    """RFC 9457. Each cause has its own `type`."""

    type: str
    title: str
    status: int
    detail: str


class Probe(Model):
    status: Literal["ok"]


_ARRAYS: dict[str, Any] = {name: (Row | None, Field(None, description=f.meaning)) for name, f in FIELDS.items()}
ViewDocument: type[BaseModel] = create_model(
    "View", __base__=Model, agents=int, **_ARRAYS, extras=(dict[str, Row] | None, None), revision=int
)


class StillWaiting(Model):
    """The report is stored and its meeting is open: send it again."""

    waiting_for: list[str]


class Identity(Model):
    id: str
    spec: Spec


class AgentTraffic(Model):
    syncs: int
    bytes_up: int
    bytes_down: int


class Traffic(AgentTraffic):
    measured: bool


class Meeting(Model):
    closed: int | None
    waiting_for: list[str]


class AgentStatus(Model):
    name: str
    seq: int | None
    decisions: float
    last_sync: float | None
    absent: bool
    removed: bool
    traffic: AgentTraffic


class _Standing(Model):
    id: str
    leader: str | None
    winner: str | None
    message: str
    decisions: float
    traffic: Traffic
    meeting: Meeting | None


class Status(_Standing):
    spec: Spec
    view: ViewDocument
    intervals: list[Row]
    warnings: list[str]
    statistics: dict[str, dict[str, Row]]
    agents: list[AgentStatus]
    agent_count: int
    absent_count: int
    time: float


class Summary(_Standing):
    name: str
    policy: str
    mode: str
    revision: int
    finished: str | None
    arms: int
    agents: int
    absent: int
    last_sync: float | None


class Summaries(Model):
    experiments: list[Summary]


class Revision(Model):
    revision: int
    time: float
    change: dict[str, Any] | None


class Revisions(Model):
    revisions: list[Revision]


class Point(AgentTraffic):
    time: float
    decisions: float
    rewards: float = Field(description="Of all arms, also those that are left out")
    agents: int
    estimates: Row
    counts: Row


class History(Model):
    arms: list[str]
    points: list[Point]


class Sites(Model):
    arms: list[str]
    agents: list[str]
    agent_count: int
    counts: list[Row]
    means: list[Row]


class TokenEntry(Model):
    id: str
    role: str
    experiment: str | None
    agent: str | None
    created: float


class NewToken(TokenEntry):
    token: str


class Tokens(Model):
    tokens: list[TokenEntry]
