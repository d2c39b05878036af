"""The routes for probes and Prometheus. No label holds an agent's name, and only so many hold an arm's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fedbandit_protocol.errors import PROBLEMS, Problem

from .access import Access
from .dependencies import Backend, BackendDep, authorize
from .documents import Probe

router = APIRouter()
Summary = dict[str, Any]

_OF_ARMS = {
    "share": "The arm's part of the recent decisions",
    "estimate": "The arm's value: its recent one, if the experiment forgets",
}
_COUNTERS = {"syncs": "Reports taken", "bytes_up": "Bytes from agents", "bytes_down": "Bytes to agents"}
_GAUGES: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "decisions": ("Decisions in the agents' newest reports", lambda s: s["decisions"]),
    "arms": ("Arms, retired ones included", lambda s: s["arms"]),
    "agents": ("Agents whose reports are in the view", lambda s: s["agents"]),
    "absent_agents": ("Agents that are overdue or have never reported", lambda s: s["absent"]),
    "revision": ("The spec's revision", lambda s: s["revision"]),
    "winner": ("1 once a winner is named", lambda s: s["winner"] is not None),
    "tie": ("1 once the best arms are known to tie", lambda s: s["outcome"] == "tie"),
    "changed": ("1 from when a winner is overturned until there is a new one", lambda s: s["outcome"] == "changed"),
    "changes": ("How often a winner has been overturned", lambda s: s["changes"]),
    "paused_arms": ("Arms that are paused", lambda s: s["paused"]),
    "held_arms": ("Arms that a guardrail holds back", lambda s: s["held"]),
    "failing_arms": ("Arms in play whose rewards have become far worse, at any site", lambda s: s["failing"]),
    "losing_rewards": ("1 while rewards are lost, or come too late", lambda s: s["losing_rewards"]),
    "gain": ("The reward per decision over always serving the control", lambda s: s["gain"] and s["gain"]["value"]),
    "finished": ("1 once the experiment is finished on an arm", lambda s: s["finished"] is not None),
    "last_sync_timestamp_seconds": ("When any agent last synced", lambda s: s["last_sync"]),
    "closed_meeting": ("The seq of the last closed meeting", lambda s: s["meeting"] and s["meeting"]["closed"]),
}


@router.get("/livez")
@router.head("/livez", include_in_schema=False)
async def livez() -> Probe:
    """Whether the process answers."""
    return Probe(status="ok")


@router.get("/readyz")
@router.head("/readyz", include_in_schema=False)
async def readyz(backend: BackendDep) -> Probe:
    """Whether the server can write to its database, and is not shutting down."""
    if backend.worker.releasing:
        raise Problem("unavailable", "the server is shutting down")
    await backend.health.check()
    return Probe(status="ok")


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra={"security": [{"token": ["reader"]}]})
async def get_metrics(request: Request, backend: BackendDep) -> Response:
    """Metrics for Prometheus. Without a database, only those of this process, and no token can be checked."""
    try:
        await backend.health.check()
        await authorize(request, Access.READER)
        summaries = await backend.summaries()
    except Problem as problem:
        if problem.kind != "unavailable":
            raise
        summaries = None
    return Response(generate_latest(_Snapshot(summaries, backend)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _Snapshot:
    summaries: list[Summary] | None
    """None while the database is away."""
    backend: Backend

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"fedbandit_{name}", meaning, labels=["experiment"])
            for summary in self.summaries or []:
                counter.add_metric([summary["name"]], summary["traffic"][name])
            yield counter
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"fedbandit_{name}", meaning, labels=["experiment"])
            for summary in self.summaries or []:
                if (value := read(summary)) is not None:
                    gauge.add_metric([summary["name"]], value)
            yield gauge
        for key, meaning in _OF_ARMS.items():
            gauge = GaugeMetricFamily(f"fedbandit_arm_{key}", meaning, labels=["experiment", "arm"])
            for summary in self.summaries or []:
                for arm in (arm for arm in summary["top_arms"] if arm[key] is not None):
                    gauge.add_metric([summary["name"], arm["arm"]], arm[key])
            yield gauge
        refusals = CounterMetricFamily("fedbandit_refusals", "Requests that this process refused", labels=["problem"])
        for kind in PROBLEMS:
            refusals.add_metric([kind], self.backend.refusals[kind])
        yield refusals
        waiting = self.backend.worker.waiting
        yield GaugeMetricFamily("fedbandit_waiting_agents", "Syncs that wait for a meeting in this process", waiting)
        yield GaugeMetricFamily(
            "fedbandit_watching_agents", "Agents that watch in this process", len(self.backend.watchers)
        )
        yield GaugeMetricFamily("fedbandit_database_up", "1 if the database takes writes", self.summaries is not None)
