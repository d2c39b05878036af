"""What sums that fade say about each arm. Each half-life gives one memory of the world.

A memory earns its weight by how well it has lately predicted the rewards that came next. It may also be right about
the differences between arms alone, while their common level has moved: so each is scored at its own level, and at the
levels of two shorter ones. Day and night then cost no memory its weight.
"""

from typing import NamedTuple

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.experiment.spec import Spec

HALF_LIVES = 32.0 * 4.0 ** np.arange(9)
"""Those of "auto", in the rewards of all sites together, so that the same ones serve any rate of traffic."""
SCORE_HALF_LIVES = np.array([500.0, 12_000.0])
LEVEL_STEPS = (0, 2, 5)
"""A memory may take the level that all arms share from one that is so many places shorter."""
_SHORTER = np.maximum(np.arange(len(HALF_LIVES)) - np.array(LEVEL_STEPS)[:, None], 0)
_PENALTIES = np.array([4.0, 3.0, 2.0, 1.7, 1.3, 0.8, 0.2, 0.0, 0.0])
"""In nats. A short memory explores much, so it must have earned its weight."""
_PRIOR_COUNT = 3.0
"""An arm that a memory has forgotten is taken for an average one, as surely as if it had had so many rewards.
Real rewards may tell the arms apart at a glance, so there it is 1/(1/3 + τ²/σ²), with τ² the variance between arms."""
_LEVEL_PRIOR_COUNT = 8.0
_LEAST_RATE = 0.002
_FREEDOM = 4.0
"""Of the t distribution that a single real reward is scored by, so that one outlier decides nothing."""
_BEYOND_CHANCE = 4.0
"""A squared difference counts as real by as much as it exceeds so many times its variance."""


class Sums(NamedTuple):
    """A count and a sum of rewards, for each arm."""

    counts: Array
    totals: Array

    @property
    def means(self) -> Array:
        """0 where the count is."""
        return ratio(self.totals, self.counts)

    def plus(self, other: "Sums") -> "Sums":
        return Sums(self.counts + other.counts, self.totals + other.totals)

    def less(self, offsets: Array) -> "Sums":
        """With the offset taken off each reward."""
        return Sums(self.counts, self.totals - self.counts * offsets)


class Memories(NamedTuple):
    """In the user's units and sign, less the sites' offsets. The first axes are rows."""

    counts: Array
    means: Array
    """Both are (..., memories, arms), and include `prior`."""
    noise: Array
    """The variance of one reward, (..., 1, arms)."""
    weights: Array
    """(..., memories, 1); they add up to 1."""
    prior: Array
    """(..., 1, 1)."""
    are_rates: bool
    """Whether the means are those of plain binary rewards."""

    @classmethod
    def of(cls, spec: Spec, sums: Sums, scores: Array, noise: Array | None, usual: Array) -> "Memories":
        """With n an arm's count, x its mean, and m the mean of all the memory's rewards: (n·x + p·m)/(n + p).

        Rates need no `noise`. `usual` stands in for m in a memory that has no rewards left. With `[context]` they
        are residuals, and m is 0.
        """
        counts, totals = sums
        rewards, total = (over_arms(values * spec.in_play) for values in sums)
        weights, longest = _weights(scores), np.s_[..., -1:, :]
        if noise is None:
            means = ((totals + _PRIOR_COUNT * (total + 0.5) / (rewards + 1)) / (counts + _PRIOR_COUNT)).clip(0.0, 1.0)
            noise = np.maximum(means[longest] * (1 - means[longest]), _LEAST_RATE)
            return cls(counts + _PRIOR_COUNT, means, noise, weights, np.full((1, 1), _PRIOR_COUNT), are_rates=True)
        level, noise = (total + 1e-6 * usual[..., None]) / (rewards + 1e-6) * (not spec.context), noise[..., None, :]
        known, means = (counts[longest] > 0) * spec.in_play, ratio(totals[longest], counts[longest])
        between = ratio(over_arms(known * (means - level[longest]) ** 2), over_arms(known * 1.0))
        prior = 1 / (1 / _PRIOR_COUNT + np.minimum(ratio(between, noise), 1e4))
        return cls(counts + prior, (totals + prior * level) / (counts + prior), noise, weights, prior, are_rates=False)

    def at_this_site(self, own: Sums, spreads: Array) -> "Memories":
        """The site's own means, shrunk toward these by the factor σ²/n over τ² + σ²/n. `spreads` are τ."""
        error, away = self.noise / np.maximum(own.counts, 1e-9), own.means - self.means
        spread = np.maximum(spreads[..., None, :] ** 2, away**2 - _BEYOND_CHANCE * error)
        shrink = error / (spread + error)
        counts = self.noise / (shrink * spread + shrink**2 * self.noise / self.counts)
        return self._replace(counts=np.clip(counts, self.prior, self.counts), means=self.means + (1 - shrink) * away)

    def mixed(self) -> "Expected":
        counts, means = 1 / (self.weights / self.counts).sum(-2), (self.weights * self.means).sum(-2)
        return Expected(counts, means, self.noise[..., 0, :], self.are_rates)

    def drawn(self, uniforms: Array) -> tuple[Array, Array]:
        """The counts and means of one memory for each row, drawn by its weight. `uniforms` is (..., 1)."""
        drawn = (self.weights[..., :-1, :].cumsum(-2) <= uniforms[..., None]).sum(-2, keepdims=True)
        counts, means = (np.take_along_axis(values, drawn, -2)[..., 0, :] for values in (self.counts, self.means))
        return counts, means

    def scores(self, new: Sums) -> Array:
        """The log probability of new rewards, (..., levels, memories), less a constant.

        An arm's n rewards count as c = 1/(1/n + 1/the memory's count), and lie z = ±√(c·deviance) errors off. The
        level of a shorter memory rests on its m rewards, and may err for all arms alike. Then

            -2·score = Σ (z² + ln(n/c)) - (Σ z√c)²/(Σc + m) + ln(1 + Σc/m)
        """
        counts, means = new.counts[..., None, None, :], new.means[..., None, None, :]
        (expected, level_counts), widening = self._at_each_level(), 1 + counts / self.counts[..., None, :, :]
        effective = counts / widening
        squares = effective * deviance(means, expected, None if self.are_rates else self.noise[..., None, :, :])
        if not self.are_rates:
            squares = (_FREEDOM + counts) * np.log1p(squares / (_FREEDOM + counts))
        shared, total = np.copysign(np.sqrt(np.abs(squares * effective)), means - expected).sum(-1), effective.sum(-1)
        misfit = squares.sum(-1) + np.log(widening).sum(-1) - shared**2 / (total + level_counts)
        scores: Array = -(misfit + np.log1p(total / level_counts)) / 2
        return scores - scores[..., :1, -1:]

    def _at_each_level(self) -> tuple[Array, Array]:
        """Each memory's means, moved by how far a shorter memory's rewards lie from them on average; and how many
        rewards that rests on, which for a memory's own level is no matter."""
        counts = (self.counts - self.prior)[..., _SHORTER, :]
        surplus = (counts * (self.means[..., _SHORTER, :] - self.means[..., None, :, :])).sum(-1)
        rewards = counts.sum(-1) + _LEVEL_PRIOR_COUNT
        rewards[..., 0, :] = np.inf
        return self.means[..., None, :, :] + (surplus / rewards)[..., None], rewards


class Expected(NamedTuple):
    """What all memories together expect of each arm, (..., arms)."""

    counts: Array
    means: Array
    noise: Array
    are_rates: bool

    def plus(self, offsets: Array) -> "Expected":
        return self._replace(means=self.means + offsets)

    def deviance(self, means: Array, expected: Array) -> Array:
        return deviance(means, expected, None if self.are_rates else self.noise)


def deviance(means: Array, expected: Array, noise: Array | None) -> Array:
    """Twice the log likelihood ratio, for each reward, of their own mean against the expected one. That is
    (x - m)²/σ²; but for rates, which have no `noise`, 2·KL(x‖m), as one rare reward is no surprise."""
    if noise is not None:
        return np.asarray((means - expected) ** 2 / noise)
    x, m = means.clip(1e-9, 1 - 1e-9), expected.clip(_LEAST_RATE, 1 - _LEAST_RATE)
    return np.asarray(2 * (x * np.log(x / m) + (1 - x) * np.log((1 - x) / (1 - m))))


def _weights(scores: Array) -> Array:
    if not scores.shape[-3]:
        return np.ones((*scores.shape[:-3], 1, 1))
    logs = scores.sum(-3) - _PENALTIES
    weights = np.exp(logs - logs.max((-2, -1), keepdims=True)).sum(-2)
    shares: Array = weights / weights.sum(-1, keepdims=True)
    return shares[..., None]
