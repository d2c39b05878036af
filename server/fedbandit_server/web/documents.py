"""The shapes of answers, for the schema. Tests hold the answers, which are built as plain data, to these models."""

from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from fedbandit_protocol.experiment.parsing import Model
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import FIELDS
from fedbandit_protocol.verdict.advice import Outcome
from fedbandit_protocol.verdict.events import EventType

Row = list[float | None]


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
    "View",
    __base__=Model,
    agents=int,
    **_ARRAYS,
    extras=(dict[str, Row] | None, None),
    revision=int,
    restarts=(int | None, None),
    statistics=(dict[str, dict[str, Row]] | None, None),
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


class SiteStatus(Model):
    name: str
    agent_count: int
    absent_count: int
    decisions: float
    last_sync: float | None
    traffic: AgentTraffic


class AgentStatus(Model):
    name: str
    site: str
    seq: int | None
    decisions: float
    last_sync: float | None
    version: str | None = Field(description="Its release, if it is an agent of ours")
    revision: int | None = Field(description="The one that its last report followed, if it says")
    absent: bool
    removed: bool
    traffic: AgentTraffic


class Relative(Model):
    value: float
    low: float
    high: float


class Comparison(Model):
    """The arm's reward less that of `against`. Numbers are null while too little is known."""

    arm: str
    against: str
    difference: float | None
    low: float | None
    high: float | None
    relative: Relative | None = Field(description="As a part of the baseline; null while that might be 0")


class Group(Model):
    feature: str | None = Field(description="Null for a site")
    name: str
    rewards: int
    comparisons: list[Comparison]


class Groups(Model):
    """Their intervals all hold together."""

    rows: list[Group]
    differ: bool
    message: str


class Gain(Model):
    """The reward per decision over always serving the control."""

    value: float
    low: float | None
    high: float | None


class _Overview(Model):
    id: str
    outcome: Outcome
    leader: str | None
    winner: str | None
    gain: Gain | None
    changes: int = Field(description="How often a winner has been overturned")
    message: str
    decisions: float
    traffic: Traffic
    meeting: Meeting | None


class Recent(Model):
    """Each arm's value as an experiment that forgets now sees it, and the rewards that this rests on."""

    estimates: Row
    counts: Row


class Period(AgentTraffic):
    """Between the two points of the history that enclose the times asked for."""

    since: float | None
    until: float | None
    widened: bool = Field(description="Whether that is more than was asked for")
    decisions: float
    counts: Row
    means: Row
    shares: Row


class TopArm(Model):
    arm: str
    share: float
    estimate: float | None


class Metric(Model):
    """An arm's figures start anew when it is resumed."""

    goal: str
    limit: float | None
    counts: Row
    means: Row
    intervals: list[Row]
    comparisons: list[Comparison]
    breached: list[str]


class Category(Model):
    feature: str
    category: str | None = Field(description="Null for any other value")
    decisions: int
    best: str | None
    estimates: Row


class ContextGain(Gain):
    """The reward per decision over always serving the best single arm, by the linear model."""

    against: str
    reading: str


class Context(Model):
    categories: list[Category]
    gain: ContextGain | None


class Delivery(Model):
    """Counts for each arm. Under privacy, all but `served` are null."""

    served: Row = Field(description="The decisions made, at the sites that observe the arm")
    silent: Row | None = Field(description="Those that closed with no reward and no default")
    expired: Row | None = Field(description="The rewards that came too late")
    early: Row | None = Field(description="The windows that were closed early, before a reward had come")


class Stopping(Model):
    """Whether it is safe to stop, in a few words."""

    tone: Literal["good", "open", "warn", "bad", "plain"]
    text: str


class Status(_Overview):
    stopping: Stopping
    metrics: dict[str, Metric] | None
    context: Context | None
    commands: list[str] = Field(description="Those in the message and the warnings, quoted for a shell")
    recent: Recent | None
    period: Period | None
    other_traffic: AgentTraffic = Field(description="Of names that were refused, or have never reported")
    spec: Spec
    view: ViewDocument
    comparisons: list[Comparison]
    beat_control: list[str]
    groups: Groups | None
    shares: list[float] = Field(description="Each arm's part of the recent decisions")
    site_leaders: dict[str, str] | None = Field(description="Under `personal`, each listed site's best arm")
    estimates: Row = Field(description="What each arm would have earned per decision, had it been served to all")
    intervals: list[Row]
    estimates_note: str | None = Field(description="Why they differ from the plain means, if they do")
    delivery: Delivery
    warnings: list[str]
    statistics: dict[str, dict[str, Row]]
    agents: list[AgentStatus]
    sites: list[SiteStatus] = Field(description="Those that the listed agents name")
    agent_count: int
    absent_count: int
    first_report: float | None
    last_report: float | None
    last_event: str | None = Field(description="Its id")
    time: float


class Summary(_Overview):
    name: str
    policy: str
    mode: str
    revision: int
    finished: str | None
    arms: int
    paused: int
    held: int = Field(description="The paused arms that a guardrail holds back")
    failing: int = Field(description="The arms in play that are failing, at any site")
    losing_rewards: bool
    top_arms: list[TopArm] = Field(description="The arms with the largest recent shares")
    agents: int
    absent: int
    present: int
    last_sync: float | None


class Summaries(Model):
    experiments: list[Summary]


class Revision(Model):
    revision: int
    time: float
    change: dict[str, Any] | None


class Revisions(Model):
    revisions: list[Revision]


class Event(Model):
    id: str
    time: float
    experiment: str
    type: EventType
    text: str
    arm: str | None = None
    site: str | None = None


class Events(Model):
    events: list[Event]


class Point(AgentTraffic):
    time: float
    decisions: float
    rewards: float = Field(description="Of all arms, also those that are left out")
    agents: int
    estimates: Row
    counts: Row
    means: Row = Field(description="Of all rewards so far")
    shares: Row
    recent: Row | None = Field(None, description="The recent estimates, if the experiment forgets")


class History(Model):
    arms: list[str]
    points: list[Point]


class Preference(Model):
    agent: str
    arm: str
    clear: bool = Field(description="Whether it beats the leader there by more than chance explains")


class Preferences(Model):
    """Sites that do better with another arm than the leader. Under `personal`, each site's best arm."""

    count: int = Field(description="Of all sites, those whose arm is not the leader")
    first: list[Preference] = Field(description="The first few of all sites")
    listed: list[Preference] = Field(description="Those of the sites in this answer")


class Sites(Model):
    arms: list[str]
    agents: list[str]
    agent_count: int
    counts: list[Row]
    means: list[Row]
    gaps: list[Row] = Field(description="Behind the site's best of all arms, in usual gaps; null with few rewards")
    preferences: Preferences | None = None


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
