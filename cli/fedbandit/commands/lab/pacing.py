"""Slowing a run down, so that it can be watched. Its decisions and rewards stay the same."""

import time
from dataclasses import replace

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.learning.rows import Rows
from fedbandit_agent.sources import Rewards, Source
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

_SHORTEST_SLEEP = 0.05


def paced(experiment: Experiment, seconds: float) -> Experiment:
    """The experiment, with a source that takes at least this long to reach the horizon."""
    source = experiment.playable()
    slow = _PacedSource(kind=source.kind, source=source, seconds=seconds)
    return replace(experiment, file=replace(experiment.file, source=slow))


class _PacedSource(Source):
    source: Source
    seconds: float

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        assert spec.horizon
        return _PacedRewards(self.source.open(spec, rows), self.seconds / spec.horizon)


class _PacedRewards(Rewards):
    def __init__(self, rewards: Rewards, pace: float) -> None:
        self._rewards, self._pace = rewards, pace
        self._due: float | None = None
        self.means, self.supply = rewards.means, rewards.supply

    def pull(self, arms: Array, step: int, counts: Array | None) -> Array:
        now = time.monotonic()
        self._due = (self._due or now) + self._pace
        if self._due > now + _SHORTEST_SLEEP:
            time.sleep(self._due - now)
        return self._rewards.pull(arms, step, counts)

    def close(self) -> None:
        self._rewards.close()
