"""The sidecar's Prometheus metrics, read from each agent's status. No label holds an arm, a key or a decision."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedbandit_protocol.errors import FedbanditError

from ..agent import Agent
from .agents import check_ready

_COUNTERS = {
    "decisions": ("Decisions made", []),
    "rewards": ("Rewards handed in since the process started", ["status"]),
    "windows_closed": ("Windows closed with no reward; `early` ones, at max_open, are among the `silent`", ["cause"]),
    "syncs": ("Syncs answered by the server", []),
    "bytes": ("Bytes exchanged with the server", ["direction"]),
    "feed_messages": ("Rewards read from a feed, by its place in the file", ["feed"]),
    "feed_invalid": ("Messages of a feed that were set aside", ["feed"]),
}
_GAUGES = {
    "ready": ("Whether the agent can both decide and take rewards", []),
    "pending": ("Decisions whose reward may yet enter the tally", []),
    "last_sync_timestamp_seconds": ("When the server last answered a sync", []),
    "feed_up": ("Whether a feed is running", ["feed"]),
    "feed_caught_up": ("Whether a feed is known to be current; no window closes while one is not", ["feed"]),
}


class AgentMetrics(Collector):
    def __init__(self, agents: Sequence[Agent]) -> None:
        self._agents = agents

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {
            name: kind(f"fedbandit_agent_{name}", meaning, labels=["experiment", *labels])
            for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES))
            for name, (meaning, labels) in table.items()
        }
        for agent in self._agents:
            for name, value, *labels in _samples(agent):
                families[name].add_metric([agent.experiment, *labels], value)
        yield from families.values()


def _samples(agent: Agent) -> Iterator[tuple[str, float] | tuple[str, float, str]]:
    try:
        check_ready(agent)
        yield "ready", 1
    except FedbanditError:
        yield "ready", 0
    if not agent.site.joined:
        return
    status = agent.status()
    yield "decisions", status["decisions"]
    yield "pending", status["pending"]
    yield "syncs", status["traffic"]["syncs"]
    yield from (("bytes", status["traffic"][f"bytes_{way}"], way) for way in ("up", "down"))
    yield from (("rewards", count, name) for name, count in status["rewards"].items())
    yield from (("windows_closed", count, cause) for cause, count in status["closed"].items())
    if status["last_sync"]:
        yield "last_sync_timestamp_seconds", datetime.fromisoformat(status["last_sync"]).timestamp()
    for place, feed in enumerate(status["feeds"]):
        yield "feed_messages", feed["messages"], str(place)
        yield "feed_invalid", feed["invalid"], str(place)
        yield "feed_caught_up", feed["caught_up"], str(place)
        yield "feed_up", feed["error"] is None, str(place)
