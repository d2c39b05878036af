"""Pulling from a table: a random row of the site and arm, or each row once."""

import numpy as np

from fedbandit_protocol.arrays import Array, cells_of, flat, ratio
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.spec import Spec

from ...learning.randomness import Stream
from ...learning.rows import Rows
from ..base import Rewards
from .log import Log


def arm_places(log: Log, spec: Spec) -> Array:
    """For each of the table's arms, by its number, its place in the spec; -1 if the experiment leaves it out."""
    places = np.empty(len(log.arms), dtype=np.int64)
    places[list(log.arms.values())] = [spec.arm_index.get(arm, -1) for arm in log.arms]
    return places


class TableRewards(Rewards):
    """It holds its own sites' rewards and no others, since it is sent to their processes."""

    def __init__(self, log: Log, spec: Spec, rows: Rows, sequential: bool) -> None:
        self._agents = np.arange(len(rows.names))
        self._stream = None if sequential else Stream(spec.seed, rows.trials, rows.names, "reward")
        # The first value is the NaN that a pair without rewards points to.
        parts, length = [np.array([np.nan])], 1
        self._starts, self.sizes = np.zeros((2, *rows.shape[1:]), dtype=np.int64)
        sums, places = np.zeros(rows.shape[1:]), arm_places(log, spec)
        for agent, name in enumerate(rows.names):
            span = log.span(name)
            edges, arms = log.edges[span.start : span.stop + 1], places[log.pairs[span] % MAX_ARMS]
            parts.append(log.rewards[edges[0] : edges[-1]].clip(*spec.reward.bounds))
            starts, used = edges[:-1] - edges[0], arms >= 0
            self._starts[agent, arms[used]] = length + starts[used]
            self.sizes[agent, arms[used]] = np.diff(edges)[used]
            sums[agent, arms[used]] = np.add.reduceat(parts[-1], starts)[used]
            length += len(parts[-1])
        self._values = np.concatenate(parts)
        self.means = ratio(sums, self.sizes, np.nan)[None]
        self.supply = self.sizes[None] if sequential else None

    def pull(self, arms: Array, step: int, counts: Array | None) -> Array:
        starts, sizes = self._starts[self._agents, arms], self.sizes[self._agents, arms]
        if self._stream is None:
            assert counts is not None
            taken = flat(counts)[cells_of(counts, arms)].astype(np.int64)
            index = np.where(taken < sizes, starts + taken, 0)
        else:
            index = starts + (self._stream.at(step) * sizes).astype(np.int64)
        rewards: Array = self._values[index]
        return rewards
