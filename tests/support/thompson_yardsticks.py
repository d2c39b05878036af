"""Textbook Thompson samplers, written apart from the product, that `thompson` is set beside. Each gives regrets."""

import numpy as np

from fedbandit_protocol.arrays import Array


def central(means: Array, horizon: int, seed: int) -> Array:
    """One learner that knows σ = 1, sets the arm of all sites in each round, and sees every reward at once.

    `means` is (trials, sites, arms). The first rounds try each arm in turn.
    """
    random, (trials, sites, arms) = np.random.default_rng(seed), means.shape
    values, rows, noise = means.mean(1), np.arange(trials), sites**-0.5
    counts, sums = np.zeros((2, trials, arms))
    for t in range(horizon):
        if t < arms:
            chosen = np.full(trials, t)
        else:
            chosen = (sums / counts + noise * random.standard_normal(counts.shape) / np.sqrt(counts)).argmax(-1)
        counts[rows, chosen] += 1
        sums[rows, chosen] += values[rows, chosen] + noise * random.standard_normal(trials)
    regrets: Array = sites * (counts * (values.max(-1, keepdims=True) - values)).sum(-1)
    return regrets


def each_alone(rates: Array, trials: int, horizon: int, seed: int) -> Array:
    """Every site with a Beta sampler of its own, from a uniform prior. `rates` is (sites, arms)."""
    random = np.random.default_rng(seed)
    hits, misses = np.zeros((2, trials, *rates.shape))
    trial, site = np.indices(hits.shape[:2])
    for _ in range(horizon):
        arm = random.beta(hits + 1, misses + 1).argmax(-1)
        hit = random.random(arm.shape) < rates[site, arm]
        hits[trial, site, arm] += hit
        misses[trial, site, arm] += ~hit
    regrets: Array = ((hits + misses) * (rates.max(-1, keepdims=True) - rates)).sum((1, 2))
    return regrets
