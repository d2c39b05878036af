"""Gossip UCB, from "Federated Bandit: A Gossiping Approach" (Zhu, Zhu, Liu and Liu)."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from fedbandit_agent.deciding.distribution import Distribution
from fedbandit_agent.policies.base import best, first_of
from fedbandit_agent.randomness import Stream
from fedbandit_protocol.arrays import Array, flat

from .base import Baseline, BaselineTrials


class GossipUcb(Baseline):
    """There is no server. Per arm, an agent keeps its count n and mean x, an estimate θ of the mean of all sites'
    means, and a belief `top` about the largest count. After one pull of each arm, θ = x and top = 1. In each round:

    1. If any arm has n < top - N, pull one of those; otherwise maximise θ + scale·sqrt(2 N ln t / n).
    2. top becomes the largest of the agent's n before this pull and its neighbours' previous top.
    3. The two agents of one random edge average their θ. Every agent then adds to θ its pull's change to x.

    The paper adds a constant to the index, which changes no choice. One random edge a round is our reading.
    Step 2 makes every agent talk in every round, which counts as one sync.
    """

    name: ClassVar[str] = "gossip-ucb"

    scale: float = Field(1.0, ge=0, le=1e6)
    graph: Literal["complete", "ring"] = "complete"

    def play(self, batch: BaselineTrials) -> None:
        gossip = Gossip(self, batch)
        batch.reached(0)
        for t in range(1, batch.horizon + 1):
            gossip.play(t)
            batch.reached(t)
        batch.syncs += batch.horizon * len(batch.rows.names)
        batch.report(slice(None))


class Gossip:
    """The agents' state, after their opening pulls."""

    def __init__(self, settings: GossipUcb, batch: BaselineTrials) -> None:
        self._settings, self._batch, rows = settings, batch, batch.rows
        for arm in range(rows.shape[2]):
            batch.pull(np.full(rows.shape[:2], arm), range(-1 - arm, -arm))
        self.means, self.estimates = rows.spread(batch.sums), rows.spread(batch.sums)
        self.top, self._narrowing = rows.spread(np.ones(1)), rows.spread(np.ones(1))
        self._edges = Stream(batch.spec.seed, rows.trials, ["one end", "other end"], "edge")

    def play(self, t: int) -> None:
        batch, rows = self._batch, self._batch.rows
        trials, agents, _ = rows.shape
        index = self._settings.scale * math.sqrt(2 * agents * math.log(t)) * self._narrowing
        index += self.estimates
        candidates = first_of(batch.counts + agents < self.top, best(index, np.ones(1, bool)))
        arms = Distribution(candidates).draw(batch.choices.at(t))
        self.top = np.maximum(batch.counts, self._neighbours_top())
        cells = batch.pull(arms, range(t, t + 1))

        uniforms, each = self._edges.at(t), np.arange(trials)
        one = (uniforms[:, 0] * agents).astype(np.intp)
        reach = agents - 1 if self._settings.graph == "complete" else 1
        other = (one + 1 + (uniforms[:, 1] * reach).astype(np.intp)) % agents
        theta = self.estimates
        theta[each, one] = theta[each, other] = (theta[each, one] + theta[each, other]) / 2

        counts = flat(batch.counts)[cells]
        means = flat(batch.sums)[cells] / counts
        flat(theta)[cells] += means - flat(self.means)[cells]
        flat(self.means)[cells], flat(self._narrowing)[cells] = means, 1 / np.sqrt(counts)

    def _neighbours_top(self) -> Array:
        top = self.top
        if self._settings.graph == "ring":
            nearest: Array = np.maximum(np.roll(top, 1, axis=1), np.roll(top, -1, axis=1))
            return nearest
        # Everyone hears of the highest, except an agent that holds it alone.
        highest = top.max(1, keepdims=True)
        alone = top == highest
        alone &= alone.sum(1, keepdims=True, dtype=np.int32) == 1
        heard: Array = highest
        return np.where(alone, (top * ~alone).max(1, keepdims=True), heard) if alone.any() else heard
