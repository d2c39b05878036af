"""PF-UCB, from "Federated Multi-armed Bandits with Personalization" (Shi, Shen and Yang)."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedbandit_agent.deciding.distribution import Distribution
from fedbandit_agent.policies.base import best
from fedbandit_protocol.arrays import Array, cells_of, flat, ratio

from .base import Baseline, BaselineTrials

_NOT_FIXED = -1


class PfUcb(Baseline):
    """An agent aims at a·(its own mean) + (1 - a)·(the mean of all sites' means), a being `personalization`.

    Each agent has an active set L, and G is their union. Phase p has f = 2^p ln T, or `phase_length`; F sums the f.

    1. Pull each arm of G ceil((1 - a) f) times, then each arm of L ceil(N a f) times, in blocks.
    2. Until the slowest agent is done, pull the fixed arm if there is one, else the arm with the best e (below).
    3. Sync, giving the global means g. With e = a·x + (1 - a)·g and B = scale·σ·sqrt(c ln T / (N F)), drop from L
       each arm with e + B < max(e) - B, but never L's best. A last arm in L becomes the fixed arm, and L is emptied.

    When G is empty, syncs end. The authors' code has c = 1.
    """

    name: ClassVar[str] = "pf-ucb"

    personalization: float = Field(0.0, ge=0, le=1)
    phase_length: float | None = Field(None, ge=1e-3, le=1e12)
    c: float = Field(1.0, ge=0, le=1e6)
    scale: float = Field(1.0, ge=0, le=1e6)

    @property
    def own_share(self) -> float:
        return self.personalization

    def play(self, batch: BaselineTrials) -> None:
        Phases(self, batch).play()


class Phases:
    """Every trial's current phase. Rounds are played in stretches, during which no agent changes its arm."""

    def __init__(self, settings: PfUcb, batch: BaselineTrials) -> None:
        self._settings, self._batch = settings, batch
        trials, agents, arms = shape = batch.rows.shape
        self._log_horizon = math.log(max(batch.horizon, 2))
        self.active, self.fixed = np.ones(shape, dtype=bool), np.full((trials, agents), _NOT_FIXED)
        self._global_means = np.zeros((trials, 1, arms))
        self._f, self._sum_of_f = np.full(trials, self._log_horizon), np.zeros(trials)
        self.start, self._end = np.zeros((2, trials), dtype=np.int64)
        """The rounds after which the phase began, and after which it ends."""
        # For G and then for L: the arms in the order of their blocks, a block's rounds, and all blocks' rounds.
        self._orders = np.zeros((2, *shape), dtype=np.intp)
        self._blocks, self._spans = np.zeros((2, 2, trials, agents), dtype=np.int64)

    def play(self) -> None:
        batch, t = self._batch, 0
        self._begin(np.arange(len(self.start)), t)
        batch.reached(t)
        while t < batch.horizon:
            arms, rounds = self._stretch(t)
            rounds = min(rounds, batch.score.due - t)
            if self.active.any() or batch.tracing:
                batch.pull(arms, range(t + 1, t + 1 + rounds))
            else:  # Nobody will look at these rewards.
                flat(batch.counts)[cells_of(batch.counts, arms)] += rounds
            t += rounds
            if len(ended := np.flatnonzero(self._end == t)):
                self._sync(ended)
                self._begin(ended, t)
            batch.reached(t)

    def _begin(self, trials: Array, t: int) -> None:
        a, local = self._settings.personalization, self.active[trials]
        self._f[trials] = self._settings.phase_length or 2 * self._f[trials]
        f = self._f[trials]
        self._sum_of_f[trials] += f
        parts = (local.any(1, keepdims=True), (1 - a) * f), (local, local.shape[1] * a * f)
        for part, (arms, pulls) in enumerate(parts):
            block = np.ceil(pulls)[:, None]
            self._orders[part, trials] = np.argsort(~arms, axis=-1, kind="stable")
            self._blocks[part, trials], self._spans[part, trials] = np.maximum(block, 1), block * arms.sum(-1)
        length = self._spans[:, trials].sum(0).max(-1)
        self.start[trials], self._end[trials] = t, np.where(length > 0, t + length, self._batch.horizon + 1)

    def _stretch(self, t: int) -> tuple[Array, int]:
        """Each row's arm in round t + 1, and for how many rounds all of them keep it."""
        arms, done = self.fixed, (t - self.start)[:, None]
        rounds = int((self._end - t).min())
        for order, block, span in zip(self._orders, self._blocks, self._spans, strict=True):
            if (exploring := (done >= 0) & (done < span)).any():
                place, spent = np.divmod(done * exploring, block)
                arms = np.where(exploring, np.take_along_axis(order, place[..., None], -1)[..., 0], arms)
                rounds = min(rounds, int((block - spent)[exploring].min()))
            done = done - span
        if (waiting := arms == _NOT_FIXED).any():
            greedy = best(self._mixed_means(slice(None)), np.ones(1, bool))
            arms, rounds = np.where(waiting, Distribution(greedy).draw(self._batch.choices.at(t + 1)), arms), 1
        return arms, rounds

    def _sync(self, trials: Array) -> None:
        batch, settings, agents = self._batch, self._settings, self.active.shape[1]
        batch.syncs[trials] += agents
        batch.report(trials)
        self._global_means[trials] = self._own_means(trials).mean(1, keepdims=True)
        mixed, active = self._mixed_means(trials), self.active[trials]
        squared = settings.c * self._log_horizon / (agents * self._sum_of_f[trials, None, None])
        radius = settings.scale * batch.spec.reward.scale * np.sqrt(squared)
        active = (active & (mixed + radius >= mixed.max(-1, keepdims=True) - radius)) | best(mixed, active)
        settled = active.sum(-1) == 1
        self.fixed[trials] = np.where(settled, active.argmax(-1), self.fixed[trials])
        self.active[trials] = active & ~settled[..., None]

    def _own_means(self, trials: Array | slice) -> Array:
        return np.ascontiguousarray(ratio(self._batch.sums[trials], self._batch.counts[trials]))

    def _mixed_means(self, trials: Array | slice) -> Array:
        a = self._settings.personalization
        mixed: Array = a * self._own_means(trials) + (1 - a) * self._global_means[trials]
        return mixed
