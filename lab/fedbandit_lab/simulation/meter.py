"""Estimating a simulation's bytes. Encoding every sync would cost more than the simulation, so a sample is encoded."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from fedbandit_agent.policies import Policy
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.experiment.spec import Spec

from .wire import Exchange, join_bytes, sync_bytes

SAMPLES = (500, 100, 100, 100)
"""How many syncs are encoded in each of the first trials. Later trials are given their mean."""
_JOINS = 20


def sync_rounds(spec: Spec, gap: int, horizon: int) -> Iterator[int]:
    """The rounds after which one agent syncs by the schedule. `interval` counts only live, and with `half_life`."""
    live, due, t = spec.sync.mode == "live", 0, 0
    step, interval = gap if live else 1, math.ceil(spec.sync.interval) if live and spec.half_life else horizon
    while t < horizon:
        yield t
        due = next_sync(spec.sync, due) if t >= due * step else due
        t = min(due * step, t + interval)
    yield horizon


def sync_count(spec: Spec, gap: int, horizon: int) -> int:
    """The syncs by the schedule of one agent that plays to the horizon."""
    if spec.sync.every is not None and not spec.half_life:
        return 1 + -(-horizon // (spec.sync.every * (gap if spec.sync.mode == "live" else 1)))
    return sum(1 for _ in sync_rounds(spec, gap, horizon))


class Meter:
    """The bytes of some agents that sync together, in one trial.

    Their syncs are cut into equal stretches. One sync of each stretch, picked at random, stands for all of it.
    """

    def __init__(self, spec: Spec, policy: Policy, positions: Sequence[int], trial: int, samples: int) -> None:
        assert spec.agents and spec.horizon
        self._spec, self._policy = spec, policy
        self._names = [spec.agents[i].name for i in positions]
        share = len(positions) / len(spec.agents) * min(1, 100 / len(spec.arms))
        samples = max(10, math.ceil(samples * share))
        syncs = sync_count(spec, spec.agents[positions[0]].gap, spec.horizon)
        stretches = min(syncs - 1, samples)
        self._edges = np.array([0, *(1 + (syncs - 1) * i // stretches for i in range(stretches + 1))])
        random = np.random.default_rng(trial)
        self._picked = set(random.integers(self._edges[:-1], self._edges[1:]).tolist())
        order = random.permutation(len(positions)).tolist()
        self._turns, self._joining = cycle(order), order[:_JOINS]
        self._per_sync = min(len(positions), samples // stretches)
        self._sizes: list[Array] = []

    def needs(self, seq: int) -> bool:
        return seq in self._picked or seq + 1 in self._picked

    def measure(self, row: int, now: Exchange, before: Exchange | None) -> None:
        """`row` is the trial's place in the exchanges' arrays."""
        if now.seq in self._picked:
            spec, policy, sizes = self._spec, self._policy, []
            for agent in islice(self._turns, self._per_sync):
                earlier = None if before is None else before.of_row(spec, policy, row, agent)
                sizes.append(sync_bytes(spec, self._names[agent], now.of_row(spec, policy, row, agent), earlier))
            self._sizes.append(np.mean(sizes, axis=0))

    def bytes_after(self, syncs: Array) -> Array:
        """All these agents' bytes, (2, points), once each has joined and made so many syncs."""
        joins = np.mean([join_bytes(self._spec, self._names[agent]) for agent in self._joining], axis=0)
        # A run that ended early leaves stretches unmeasured.
        sizes = np.array(self._sizes)[np.minimum(np.arange(len(self._edges) - 1), len(self._sizes) - 1)]
        totals = np.cumsum([joins, *(sizes * np.diff(self._edges)[:, None])], axis=0) * len(self._names)
        return np.array([np.interp(syncs, self._edges, direction) for direction in totals.T])


def for_all_trials(metered: Array, trials: int) -> Array:
    """The metered trials' bytes, followed by their mean for each other trial."""
    return np.concatenate([metered, np.repeat(metered.mean(0, keepdims=True), trials - len(metered), axis=0)])
