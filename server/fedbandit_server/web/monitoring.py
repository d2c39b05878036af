"""Metrics for Prometheus. The labels are an experiment's name and a few fixed words, never an agent or an arm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fedbandit_protocol.errors import PROBLEMS

from .routing import Backend

MEDIA_TYPE = CONTENT_TYPE_PLAIN_0_0_4
Summary = dict[str, Any]

_COUNTERS = {"syncs": "Reports taken", "bytes_up": "Bytes from agents", "bytes_down": "Bytes to agents"}
_GAUGES: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "decisions": ("Decisions in the agents' newest reports", lambda s: s["decisions"]),
    "arms": ("Arms, retired ones included", lambda s: s["arms"]),
    "agents": ("Agents whose reports are in the view", lambda s: s["agents"]),
    "absent_agents": ("Agents that are overdue or have never reported", lambda s: s["absent"]),
    "revision": ("The spec's revision", lambda s: s["revision"]),
    "winner": ("1 once a winner is named", lambda s: s["winner"] is not None),
    "finished": ("1 once the experiment is finished on an arm", lambda s: s["finished"] is not None),
    "last_sync_timestamp_seconds": ("When any agent last synced", lambda s: s["last_sync"]),
    "closed_meeting": ("The seq of the last closed meeting", lambda s: s["meeting"] and s["meeting"]["closed"]),
}


def render(summaries: list[Summary] | None, backend: Backend) -> bytes:
    """`summaries` is None while the database is away."""
    return generate_latest(_Snapshot(summaries, backend))


@dataclass
class _Snapshot:
    summaries: list[Summary] | None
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
            refusals.add_metric([kind], self.backend.refusals.get(kind, 0))
        yield refusals
        waiting = self.backend.worker.waiting
        yield GaugeMetricFamily("fedbandit_waiting_agents", "Syncs that wait for a meeting in this process", waiting)
        yield GaugeMetricFamily("fedbandit_database_up", "1 if the database answers", self.summaries is not None)
