"""The sums over sites that a view is made from. `estimate` has the formulas that read them.

For one site and arm, n, x and v are its count, mean and variance. Sums are shaped (..., arms) and run over the sites
that have rewards for the arm; those named `all_…` are (..., 1) and run over the sites that have any.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, over_arms, ratio, widened
from ..experiment.spec import Spec
from ..reports.report_arrays import ReportArrays
from ..statistics.offsets import Offsets
from .levels import arm_effects, site_levels

TINY = 1e-9
"""Counts may be fractional. Smaller ones than this are raised to it, so that dividing by them cannot overflow."""
CENTRED = frozenset({"residuals", "levels", "all_levels", "offsets"})
"""The sums that lie near zero by design. Other sums hold the same values uncancelled."""
_NEWCOMER = 0.01
"""Under `sites`, a site has its full weight once it has made this part of the median site's decisions."""
_SAMPLE_CELLS = 250_000


class PlainSums(NamedTuple):
    observers: Array  # Σ 1
    means: Array  # Σ x
    counts: Array  # Σ n
    rewards: Array  # Σ n·x
    offsets: Array  # Σ of the sites' `Offsets`


class FitSums(NamedTuple):
    """e = x - the arm's effect - the site's level. f = n(1 - n/the site's rewards): what its level leaves of n."""

    squares: Array  # Σ n·v
    freedom: Array  # Σ (n - 1)
    residuals: Array  # Σ n·e
    squared_residuals: Array  # Σ n·e²
    squared_variances: Array  # Σ (v + e²/n)²
    free_counts: Array  # Σ f
    free_products: Array  # Σ f·n


class WeightedSums(NamedTuple):
    """w is the site's weight, l its level, and m its smallest count, as that arm may be its only link to others."""

    weights: Array  # Σ w
    weighted_means: Array  # Σ w·x
    unit_variances: Array  # Σ w²/n
    own_variances: Array  # Σ w²·v/(n - 1)
    levels: Array  # Σ w·l
    squared_weights: Array  # Σ w²
    level_variances: Array  # Σ w²/m
    all_weights: Array
    all_levels: Array
    all_squared_weights: Array
    all_level_variances: Array
    all_sites: Array  # Σ 1


class Reference(NamedTuple):
    """Figures from all reports. Stale ones cost some precision, and only while a site lacks rewards for an arm."""

    now: float
    effects: Array
    """Each arm's effect, (..., 1, arms); NaN for one without rewards."""
    median: Array
    """From `median_decisions`."""


def reference_figures(spec: Spec, reports: ReportArrays, now: float) -> Reference:
    """Of a very large experiment, from an even sample of its sites."""
    if reports.decisions.ndim == 1:
        reports = reports[:: 1 + reports.tally.counts.size // _SAMPLE_CELLS]
    counts, means = _counts(reports), np.ascontiguousarray(reports.tally.means)
    totals = counts.sum(-2, keepdims=True)
    effects = ratio((counts * means).sum(-2, keepdims=True), totals)
    if spec.objective != "pooled":
        effects = arm_effects(counts * spec.in_play, means, effects)
    return Reference(now, np.where(totals > 0, effects, np.nan), median_decisions(reports))


def median_decisions(reports: ReportArrays) -> Array:
    """Of the sites that have made any, (..., 1, 1)."""
    ranked = np.sort(_decisions(reports), axis=-2)
    agents, idle = ranked.shape[-2], (ranked == 0).sum(-2, keepdims=True)
    return np.take_along_axis(ranked, np.minimum((agents + idle) // 2, agents - 1), axis=-2)


def sums_over_agents(
    spec: Spec, reports: ReportArrays, reference: Reference | None
) -> list[PlainSums | FitSums | WeightedSums]:
    """The plain sums; with `reference` the fit's too, and the weighted ones unless the objective is `pooled`."""
    (counts, means, _), offsets = reports.tally, reports.statistics.get(Offsets.name)
    terms: list[PlainSums | FitSums | WeightedSums] = [
        PlainSums(
            counts > 0, means, counts, counts * means, offsets.totals if isinstance(offsets, Offsets) else 0 * counts
        )
    ]
    if reference is not None:
        counts, effects = _counts(reports), widened(reference.effects, counts.shape[-1], np.nan)
        residuals, free = means - np.where(effects == effects, effects, 0.0), counts
        if spec.objective != "pooled":
            playing = counts * spec.in_play  # a retired arm has no say in what others are estimated at
            levels = site_levels(playing, means, effects)
            residuals, free = residuals - levels, counts * (1 - ratio(playing, over_arms(playing)))
            weights = site_weights(spec, reports, reference.now, reference.median)
            terms.append(_weighted_terms(spec, reports, weights, levels))
        terms.append(_fit_terms(counts, reports.tally.variances, residuals, free))
    return [type(part)(*(values.sum(-2, dtype=float) for values in part)) for part in terms]


def _fit_terms(counts: Array, variances: Array, residuals: Array, free: Array) -> FitSums:
    inverse, squared = (counts > 0) / np.maximum(counts, 1.0), residuals**2
    return FitSums(
        squares=counts * variances,
        freedom=np.maximum(counts - 1, 0.0),
        residuals=counts * residuals,
        squared_residuals=counts * squared,
        squared_variances=(variances + squared * inverse) ** 2,
        free_counts=free,
        free_products=free * counts,
    )


def _weighted_terms(spec: Spec, reports: ReportArrays, weight: Array, levels: Array) -> WeightedSums:
    counts = _counts(reports)
    seen = counts > 0
    weight, inverse = weight * seen.any(-1, keepdims=True), seen / np.maximum(counts, TINY)
    weights, level_variances = weight * seen, weight**2 * (inverse * spec.in_play).max(-1, keepdims=True)
    return WeightedSums(
        weights=weights,
        weighted_means=weights * reports.tally.means,
        unit_variances=weights**2 * inverse,
        own_variances=weights**2 * reports.tally.variances / np.maximum(counts - 1, 1.0),
        levels=weights * levels,
        squared_weights=weights**2,
        level_variances=level_variances * seen,
        all_weights=weight,
        all_levels=weight * levels,
        all_squared_weights=weight**2,
        all_level_variances=level_variances,
        all_sites=weight > 0,
    )


def site_weights(spec: Spec, reports: ReportArrays, now: float, median: Array) -> Array:
    """w, (..., agents, 1): a site's decisions under `traffic` and `pooled`, and otherwise 1 for all but newcomers."""
    decisions = _decisions(reports)
    if spec.objective in ("sites", "personal"):
        enough = _NEWCOMER * median
        return ratio(np.minimum(decisions, enough), enough, 1.0)
    # Live reports differ in age, so each is carried to the time `now` at its agent's own rate, but by no more
    # than one sync's worth: an agent that had got any further would have reported again.
    growth, every = spec.sync.growth or 1.0, spec.sync.every or 0
    carried = decisions + (reports.rates * (now - reports.at))[..., None]
    least = np.maximum(decisions / growth - every, decisions / 2)
    return np.ascontiguousarray(np.clip(carried, least, decisions * growth + every + 1))


def _counts(reports: ReportArrays) -> Array:
    counts = reports.tally.counts
    return np.where(counts > 0, np.maximum(counts, TINY), 0.0)


def _decisions(reports: ReportArrays) -> Array:
    """Each agent's decisions, (..., agents, 1): never fewer than its rewards."""
    return np.ascontiguousarray(np.maximum(reports.decisions[..., None], over_arms(reports.tally.counts)))
