"""Each arm's value under the experiment's objective, and its precision. The letters are those of `sums`.

The value is a weighted mean of the sites' means. Under `pooled` the weights are the counts. Otherwise each site has
one weight, and a site with no rewards for an arm stands in with the arm's effect plus its own level (see `levels`).
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, over_arms, ratio
from ..experiment.spec import Spec
from ..statistics.noise import noise_variances
from .sums import TINY, FitSums, PlainSums, WeightedSums

_BEYOND_CHANCE = 10.0
"""How many times its own noise a disagreement between sites must be to count as certain."""


class Estimate(NamedTuple):
    """The view's fields of these names."""

    estimates: Array
    effective_counts: Array
    noise: Array
    spreads: Array


def estimate(spec: Spec, plain: PlainSums, fit: FitSums, weighted: WeightedSums | None) -> Estimate:
    """`weighted` is None under `pooled`."""
    counts = np.maximum(plain.counts, TINY * plain.observers)
    seen, pooled = counts > 0, ratio(plain.rewards, plain.counts)
    noise = noise_variances(spec.reward, spec.in_play, counts, pooled, fit.squares, fit.freedom)
    spreads = _between_sites(spec.in_play, plain.observers, counts, noise, fit, weighted)
    values, effective = (
        (pooled.clip(*spec.reward.bounds) if spec.privacy else pooled, counts)
        if weighted is None
        else _over_sites(spec, plain.observers, noise, spreads, weighted)
    )
    return Estimate(np.where(seen, values, np.nan), effective * seen, np.sqrt(noise) * seen, np.sqrt(spreads) * seen)


def _over_sites(spec: Spec, observers: Array, noise: Array, spreads: Array, sums: WeightedSums) -> tuple[Array, Array]:
    """The weighted mean over all sites, and its effective count σ²/variance. With W = Σw, and A that of all sites:

        value    = Σw·x / W + (Σ_all w·l / A - Σw·l / W)
        variance = max(σ²·Σw²/n, Σw²·v/(n - 1)) / W² + (S_all - S + S·((A - W)/W)²) / A²,   S = Σw²(2τ² + σ²/m)

    The second terms are for the sites that stand in. Each errs by how far sites differ (τ²) on this arm and on those
    that set its level, and by that level's noise. Under `traffic` the weights are a sample too, which adds τ²/A.
    """
    weights, whole = sums.weights, sums.all_weights
    partial = observers < sums.all_sites
    shift = ratio(sums.all_levels, whole) - ratio(sums.levels, weights)
    values = (ratio(sums.weighted_means, weights) + np.where(partial, shift, 0.0)).clip(*spec.reward.bounds)
    if spec.reward.kind == "binary" and not spec.privacy:
        noise = np.maximum(noise, values * (1 - values))
    variance = ratio(np.maximum(noise * sums.unit_variances, sums.own_variances), weights**2)
    present = 2 * spreads * sums.squared_weights + noise * sums.level_variances
    absent = np.maximum(2 * spreads * sums.all_squared_weights + noise * sums.all_level_variances - present, 0.0)
    variance += np.where(partial, ratio(absent + present * ratio(whole - weights, weights) ** 2, whole**2), 0.0)
    if spec.objective == "traffic":
        variance += ratio(spreads, whole)
    return values, ratio(noise, variance)


def _between_sites(
    playing: Array, observers: Array, counts: Array, noise: Array, fit: FitSums, weighted: WeightedSums | None
) -> Array:
    """τ² of each arm: the misfit that noise does not explain, by the method of moments. With d degrees of freedom:

        τ² = (Σn·e² - (Σn·e)²/Σn - σ²·d) / (Σf - Σf·n/Σn)

    It is that figure for all arms in play, or the arm's own where that is larger beyond chance. Under `pooled`, where
    it raises a warning and levels are not taken out, only what is beyond chance counts.
    """
    freedom = np.maximum(observers - 1, 0.0)
    if weighted is not None:  # each level but one uses up a degree of freedom
        freedom = freedom * np.maximum(1 - ratio(weighted.all_sites - 1, over_arms(freedom * playing)), 0.0)
    excess = fit.squared_residuals - ratio(fit.residuals**2, counts) - noise * freedom
    excess_variance = np.maximum(fit.squared_variances, noise**2 * freedom)
    leverage = np.where(freedom > 0, fit.free_counts - ratio(fit.free_products, counts), 0.0)
    margin = _BEYOND_CHANCE * np.sqrt(over_arms(excess_variance * playing)) if weighted is None else 0.0
    common = ratio(over_arms(excess * playing) - margin, over_arms(leverage * playing))
    own = ratio(excess - _BEYOND_CHANCE * np.sqrt(excess_variance), leverage)
    spreads: Array = np.maximum(own, np.maximum(common, 0.0))
    return spreads
