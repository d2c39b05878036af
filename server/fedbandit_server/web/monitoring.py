"""The routes for probes and Prometheus. A label is an experiment's name or a fixed word, never an agent or an arm."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fedbandit_protocol.errors import PROBLEMS, Problem

from ..operations import tokens
from ..operations.service import NO_EXPERIMENT
from .dependencies import READER, Backend, BackendDep
from .documents import Probe

router = APIRouter()
Summary = dict[str, Any]

_PROBE_WAIT = 3.0
_COUNTERS = {"syncs": "Reports taken", "bytes_up": "Bytes from agents", "bytes_down": "Bytes to agents"}
_GAUGES: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "decisions": ("Decisions in the agents' newest reports", lambda s: s["decisions"]),
    "arms": ("Arms, retired ones included", lambda s: s["arms"]),
    "agents": ("Agents whose reports are in the view", lambda s: s["agents"]),
    "absent_agents": ("Agents that are overdue or have never reported", lambda s: s["absent"]),
    "revision": ("The spec's revision", lambda s: s["revision"]),
    "winner": ("1 once a winner is named", lambda s: s["winner"] is not None),
    "tie": ("1 once the best arms are known to tie", lambda s: s["outcome"] == "tie"),
    "gain": ("The reward per decision over always serving the control", lambda s: s["gain"] and s["gain"]["value"]),
    "finished": ("1 once the experiment is finished on an arm", lambda s: s["finished"] is not None),
    "last_sync_timestamp_seconds": ("When any agent last synced", lambda s: s["last_sync"]),
    "closed_meeting": ("The seq of the last closed meeting", lambda s: s["meeting"] and s["meeting"]["closed"]),
}


@router.get("/livez")
async def livez() -> Probe:
    """Whether the process answers."""
    return Probe(status="ok")


@router.get("/readyz")
async def readyz(backend: BackendDep) -> Probe:
    """Whether the server can use its database, and is not shutting down."""
    if backend.worker.releasing:
        raise Problem("unavailable", "the server is shutting down")
    try:
        await asyncio.wait_for(backend.worker.call(NO_EXPERIMENT, tokens.count_revocations), _PROBE_WAIT)
    except TimeoutError:
        raise Problem("unavailable", "the database does not answer") from None
    return Probe(status="ok")


@router.get("/metrics", dependencies=[READER], response_class=PlainTextResponse)
async def get_metrics(backend: BackendDep) -> Response:
    """Metrics for Prometheus. Without a database, only those of this process."""
    try:
        summaries = await backend.summaries()
    except Problem:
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
        refusals = CounterMetricFamily("fedbandit_refusals", "Requests that this process refused", labels=["problem"])
        for kind in PROBLEMS:
            refusals.add_metric([kind], self.backend.refusals[kind])
        yield refusals
        waiting = self.backend.worker.waiting
        yield GaugeMetricFamily("fedbandit_waiting_agents", "Syncs that wait for a meeting in this process", waiting)
        yield GaugeMetricFamily("fedbandit_database_up", "1 if the database answers", self.summaries is not None)
