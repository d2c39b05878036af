"""What a site and the server both know about private reports: when a batch is released, and how noisy that makes it.

A site keeps its probabilities for an epoch, and then releases each arm's sum of rewards once, with discrete Laplace
noise. Rewards that are too few for that wait in a batch. Epochs and batches grow fast at first, so that there are few
of them, and later by an eighth, so that little is held back.
"""

import math
from functools import lru_cache

import numpy as np

from .arrays import Array, ratio
from .experiment.limits import MAX_VALUE
from .experiment.spec import Spec

_REAL_STEPS = 2**16
_FIRST_BATCH, _SMALLEST_BATCH = 16, 8
"""The first is divided by ε, as a smaller one would be mostly noise."""
_EPOCH_GROWTH = 0.3
_LARGE_BATCH = 256
"""At ε = 1, the noise of a batch of this size is small beside that of its rewards."""


def steps(spec: Spec) -> int:
    """A reward is rounded to a whole number of steps, from 0 at `min` to this at `max`."""
    return 1 if spec.reward.kind == "binary" else _REAL_STEPS


def first_batch(epsilon: float) -> float:
    return max(_FIRST_BATCH / epsilon, _SMALLEST_BATCH)


def epoch_length(spec: Spec, earlier: Array) -> Array:
    """The decisions of an epoch that begins after so many."""
    assert spec.privacy
    epsilon, arms = spec.privacy.epsilon, len(spec.arms)
    growth = np.minimum(_EPOCH_GROWTH * earlier, arms * _LARGE_BATCH / epsilon**2 + earlier / 8)
    length: Array = np.ceil(arms * first_batch(epsilon) + growth)
    return length


def next_batch(epsilon: float, released: Array) -> Array:
    """The fewest rewards in an arm's next batch, once so many have been released."""
    size: Array = np.minimum(released, _LARGE_BATCH / epsilon**2 + released / 8) + first_batch(epsilon)
    return size


@lru_cache(8)
def _earliest_releases(epsilon: float) -> Array:
    counts = [np.zeros(())]
    while counts[-1] < MAX_VALUE:
        counts.append(counts[-1] + next_batch(epsilon, counts[-1]))
    return np.array(counts[1:])


def most_releases(epsilon: float, counts: Array) -> Array:
    """The most batches that so many rewards can have been released in, for a report that does not say."""
    return np.maximum(_earliest_releases(epsilon).searchsorted(counts, "right"), counts > 0)


def release_variance(spec: Spec) -> float:
    """That of one release's noise, in the reward's units: 2q/(1 - q)² steps², with q = exp(-ε/steps)."""
    assert spec.privacy
    (low, high), rate = spec.reward.bounds, spec.privacy.epsilon / steps(spec)
    return 2 * math.exp(-rate) / math.expm1(-rate) ** 2 * ((high - low) / steps(spec)) ** 2


def bounded_variances(spec: Spec, means: Array) -> Array:
    """(max - x)(x - min), the most that bounded rewards with the mean x can vary. It gives way to a stated σ²."""
    (low, high), sigma = spec.reward.bounds, spec.reward.sigma
    if sigma is None or spec.reward.kind == "binary":
        return np.maximum((high - means) * (means - low), 0.0)
    return np.full_like(means, sigma**2)


def noisy_variances(spec: Spec, counts: Array, means: Array, releases: Array | None = None) -> Array:
    """The variance v that gives a released mean of n rewards its true error, √(v/n):

    v = bounded_variances + releases·release_variance/n
    """
    assert spec.privacy
    releases = most_releases(spec.privacy.epsilon, counts) if releases is None else releases
    variances: Array = bounded_variances(spec, means) + ratio(releases * release_variance(spec), counts)
    return variances
