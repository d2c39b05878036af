"""What the recent sums say about each arm. Each half-life gives one memory of the world.

A memory earns its weight by how well it has lately predicted the rewards that came next. It may also be right about
the differences between arms alone, while their common level has moved: so each is scored at its own level, and at the
levels of two shorter ones. Day and night then cost no memory its weight.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, over_arms, ratio
from ..experiment.spec import Spec
from ..messages.view import View
from ..statistics.noise import noise_variances
from .recent import HALF_LIVES, LEVEL_STEPS, FadingSums, Recent, pooled_recent

PRIOR_COUNT = 3.0
"""An arm that a memory has forgotten is taken for an average one, as surely as if it had had so many rewards.
Real rewards may tell the arms apart at a glance, so there it is 1/(1/3 + τ²/σ²), with τ² the variance between arms."""
_LEVEL_PRIOR_COUNT = 8.0
_SCORE_WEIGHTS = np.array([1.0, 1.0])
_PENALTIES = np.array([4.0, 3.0, 2.0, 1.7, 1.3, 0.8, 0.2, 0.0, 0.0])
"""In nats. A short memory explores much, so it must have earned its weight."""
_SHORTER = np.maximum(np.arange(len(HALF_LIVES)) - np.array(LEVEL_STEPS)[:, None], 0)
_LEAST_RATE = 0.002
_FORGOTTEN = 0.01
"""With a smaller count, an arm has no recent estimate."""
_FREEDOM = 4.0
"""Of the t distribution that real rewards are scored by, so that one outlier decides nothing."""


class Memories(NamedTuple):
    """In the user's units and sign. The first axes are rows."""

    counts: Array
    means: Array
    """Both are (..., memories, arms), and include `prior`."""
    noise: Array
    """The variance of one reward, (..., 1, arms)."""
    weights: Array
    """(..., memories, 1); they add up to 1."""
    prior: Array | float
    """See `PRIOR_COUNT`."""

    @classmethod
    def of(cls, spec: Spec, sums: FadingSums, lifetime_mean: Array) -> "Memories":
        """With n an arm's count, x its mean, and m the mean of all the memory's rewards: (n·x + p·m)/(n + p)."""
        counts, totals = sums.counts, sums.totals
        prior: Array | float = PRIOR_COUNT
        rewards, total = (np.einsum("...a,a->...", values, spec.in_play * 1.0)[..., None] for values in sums[:2])
        if spec.reward.kind == "binary":
            means = ((totals + prior * (total + 0.5) / (rewards + 1)) / (counts + prior)).clip(0.0, 1.0)
            noise = np.maximum(means[..., -1:, :] * (1 - means[..., -1:, :]), _LEAST_RATE)
        else:
            level, longest = (total + 1e-6 * lifetime_mean[..., None]) / (rewards + 1e-6), np.s_[..., -1:, :]
            own_means, known = ratio(totals[longest], counts[longest]), (counts[longest] > 0) * spec.in_play
            noise = noise_variances(spec.reward, spec.in_play, counts[longest], own_means, sums.squares, sums.freedom)
            between = ratio(over_arms(known * (own_means - level[longest]) ** 2), over_arms(known * 1.0))
            prior = 1 / (1 / PRIOR_COUNT + np.minimum(ratio(between, noise), 1e4))
            means = (totals + prior * level) / (counts + prior)
        return cls(counts + prior, means, noise, _weights(sums.scores), prior)

    def mixed(self) -> tuple[Array, Array]:
        """The counts and means of the mixture, (..., arms)."""
        return 1 / (self.weights / self.counts).sum(-2), (self.weights * self.means).sum(-2)

    def scores(self, spec: Spec, counts: Array, means: Array) -> Array:
        """The log probability of so many new rewards with those means, (..., levels, memories), less a constant."""
        predicted, counts, means = self._at_each_level(), counts[..., None, None, :], means[..., None, None, :]
        if spec.reward.kind == "binary":
            rates, hits = predicted.clip(_LEAST_RATE, 1 - _LEAST_RATE).astype(np.float32), counts * means
            terms = hits * np.log(rates) + (counts - hits) * np.log(1 - rates)
        else:
            widening = 1 + counts / self.counts[..., None, :, :]
            squares = counts * (means - predicted) ** 2 / (self.noise[..., None, :, :] * widening)
            terms = -((_FREEDOM + 1) * np.log1p(squares / _FREEDOM) + np.log(widening)) / 2
        scores: Array = terms.sum(-1)
        return scores - scores[..., :1, -1:]

    def _at_each_level(self) -> Array:
        """Each memory's means, moved by how far a shorter memory's rewards lie from them on average."""
        found = np.empty_like(self.means, shape=(*self.means.shape[:-2], len(_SHORTER), *self.means.shape[-2:]))
        found[..., 0, :, :], seen = self.means, self.counts - self.prior
        for place, shorter in enumerate(_SHORTER[1:], 1):
            counts = seen[..., shorter, :]
            surplus = (counts * (self.means[..., shorter, :] - self.means)).sum(-1, keepdims=True)
            found[..., place, :, :] = self.means + surplus / (counts.sum(-1, keepdims=True) + _LEVEL_PRIOR_COUNT)
        return found


def _weights(scores: Array) -> Array:
    if not scores.shape[-3]:
        return np.ones((*scores.shape[:-3], 1, 1))
    logs = (scores * _SCORE_WEIGHTS[:, None, None]).sum(-3) - _PENALTIES
    weights = np.exp(logs - logs.max((-2, -1), keepdims=True)).sum(-2)
    shares: Array = weights / weights.sum(-1, keepdims=True)
    return shares[..., None]


class RecentEstimates(NamedTuple):
    estimates: Array
    counts: Array


def recent_estimates(spec: Spec, view: View) -> RecentEstimates | None:
    """The memories' own means, each by its weight and by how much it knows of the arm."""
    if not Recent.needed(spec):
        return None
    shared = view.statistics.get(Recent.name)
    if not (pooled := shared and pooled_recent(spec, shared)):
        return RecentEstimates(np.full(len(spec.arms), np.nan), np.zeros(len(spec.arms)))
    sums, weights = pooled[0], Memories.of(spec, pooled[0], np.zeros(1)).weights
    counts = np.maximum(sums.counts, 0.0)
    weights = weights / (counts + PRIOR_COUNT)
    estimates = ratio((weights * sums.totals).sum(0), (weights * counts).sum(0)).clip(*spec.reward.bounds)
    effective = (weights * counts).sum(0) / weights.sum(0)
    return RecentEstimates(np.where(effective >= _FORGOTTEN, estimates, np.nan), effective.round(2))
