"""Each arm's value under the experiment's objective, and its precision, in the three steps that `aggregate` describes.

The value is a weighted mean of the sites' means. Under `pooled` the weights are the counts. Otherwise each site has
one weight, and a site with no rewards for an arm stands in with the arm's effect plus its own level (see `levels`).
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array, over_arms, ratio, widened
from ...experiment.spec import Spec
from ..report_arrays import ReportArrays
from .levels import arm_effects, site_levels
from .noise import noise_variances

CENTRED = frozenset({"residuals", "levels", "all levels"})
"""The sums that lie near zero by design. Other sums hold the same values uncancelled."""
_TINY = 1e-9
"""Counts may be fractional. Smaller ones than this are raised to it, so that dividing by them cannot overflow."""
_NEWCOMER = 0.01
"""Under `sites`, a site has its full weight once it has made this part of the median site's decisions."""
_BEYOND_CHANCE = 10.0
"""How many times its own noise a disagreement between sites must be to count as certain."""


@dataclass(frozen=True, slots=True)
class Basis:
    """Reference figures. Stale ones cost some precision, and only while a site lacks rewards for an arm."""

    now: float
    effects: Array
    """Each arm's effect, (..., 1, arms); NaN for one without rewards."""
    median: Array
    """The median decisions of the sites that have made any, (..., 1, 1)."""


def survey(spec: Spec, reports: ReportArrays, now: float) -> Basis:
    counts, means = _counts(reports), reports.tally.means
    totals = counts.sum(-2, keepdims=True)
    effects = ratio((counts * means).sum(-2, keepdims=True), totals)
    if spec.objective != "pooled":
        effects = arm_effects(counts, means, effects)
    ranked = np.sort(_decisions(reports), axis=-2)
    agents, idle = ranked.shape[-2], (ranked == 0).sum(-2, keepdims=True)
    median = np.take_along_axis(ranked, np.minimum((agents + idle) // 2, agents - 1), axis=-2)
    return Basis(now, np.where(totals > 0, effects, np.nan), median)


def add_up(spec: Spec, reports: ReportArrays, basis: Basis) -> dict[str, Array]:
    """Sums over the agents: (..., arms), or (..., 1) for those whose names begin with "all"."""
    counts, means, variances = _counts(reports), reports.tally.means, reports.tally.variances
    seen = counts > 0
    inverse = seen / np.maximum(counts, _TINY)
    effects = widened(basis.effects, counts.shape[-1], np.nan)
    residuals = means - np.where(effects == effects, effects, 0.0)
    terms = {"squares": counts * variances, "freedom": np.maximum(counts - 1, 0.0)}
    if spec.objective == "pooled":
        free = counts
    else:
        levels = site_levels(counts, means, effects)
        residuals = residuals - levels
        free = counts * (1 - ratio(counts, over_arms(counts)))
        weight = _site_weights(spec, reports, basis) * seen.any(-1, keepdims=True)
        weights = weight * seen
        # A level is no surer than the site's least known arm, which may be its only link to other sites.
        playing = np.delete(inverse, spec.known_arms(spec.retired, "retired"), -1) if spec.retired else inverse
        doubt = weight**2 * playing.max(-1, keepdims=True)
        terms |= {
            "weights": weights,
            "weighted": weights * means,
            "unit variance": weights**2 * inverse,
            "own variance": weights**2 * variances / np.maximum(counts - 1, 1.0),
            "levels": weights * levels,
            "squared weights": weights**2,
            "doubt": doubt * seen,
            "all weights": weight,
            "all levels": weight * levels,
            "all squared weights": weight**2,
            "all doubt": doubt,
            "all sites": (weight > 0) * 1.0,
        }
    squared = residuals**2
    terms |= {
        "residuals": counts * residuals,
        "misfit": counts * squared,
        "chance": (variances + squared * np.minimum(inverse, 1.0)) ** 2,
        "free": free,
        "free counts": free * counts,
    }
    return {name: np.add.reduce(values, -2) for name, values in terms.items()}


def finish(spec: Spec, sums: dict[str, Array]) -> dict[str, Array]:
    counts = np.maximum(sums["counts"], _TINY * sums["observers"])
    seen, pooled = counts > 0, ratio(sums["rewards"], sums["counts"])
    noise = noise_variances(spec.reward, counts, pooled, sums["squares"], sums["freedom"])
    spreads = _between_sites(spec, sums, counts, noise)
    estimates, effective = (pooled, counts) if spec.objective == "pooled" else _over_sites(spec, sums, noise, spreads)
    return {
        "estimates": np.where(seen, estimates, np.nan),
        "effective_counts": effective * seen,
        "noise": np.sqrt(noise) * seen,
        "spreads": np.sqrt(spreads) * seen,
    }


def _counts(reports: ReportArrays) -> Array:
    counts = reports.tally.counts
    return np.where(counts > 0, np.maximum(counts, _TINY), 0.0)


def _decisions(reports: ReportArrays) -> Array:
    """Each agent's decisions, (..., agents, 1): never fewer than its rewards."""
    return np.ascontiguousarray(np.maximum(reports.decisions[..., None], over_arms(_counts(reports))))


def _site_weights(spec: Spec, reports: ReportArrays, basis: Basis) -> Array:
    decisions = _decisions(reports)
    if spec.objective != "traffic":
        enough = _NEWCOMER * basis.median
        return ratio(np.minimum(decisions, enough), enough, 1.0)
    # Live reports differ in age, so each is carried to the time of the survey at its agent's own rate, but by no more
    # than one sync's worth: an agent that had got any further would have reported again.
    growth, every = spec.sync.growth or 1.0, spec.sync.every or 0
    carried = decisions + (reports.rates * (basis.now - reports.at))[..., None]
    least = np.maximum(decisions / growth - every, decisions / 2)
    return np.ascontiguousarray(np.clip(carried, least, decisions * growth + every + 1))


def _over_sites(spec: Spec, sums: dict[str, Array], noise: Array, spreads: Array) -> tuple[Array, Array]:
    """The weighted mean over all sites, and its effective count."""
    weights, whole = sums["weights"], sums["all weights"]
    partial = sums["observers"] < sums["all sites"]
    shift = ratio(sums["all levels"], whole) - ratio(sums["levels"], weights)
    estimates = ratio(sums["weighted"], weights) + np.where(partial, shift, 0.0)
    if spec.reward.kind == "binary":
        estimates = estimates.clip(0.0, 1.0)
        noise = np.maximum(noise, estimates * (1 - estimates))
    variance = ratio(np.maximum(noise * sums["unit variance"], sums["own variance"]), weights**2)
    # A stand-in errs by how far sites differ on this arm and on those that set its level, and by that level's noise.
    present = 2 * spreads * sums["squared weights"] + noise * sums["doubt"]
    absent = np.maximum(2 * spreads * sums["all squared weights"] + noise * sums["all doubt"] - present, 0.0)
    variance += np.where(partial, ratio(absent + present * ratio(whole - weights, weights) ** 2, whole**2), 0.0)
    if spec.objective == "traffic":  # the shares are themselves a sample
        variance += ratio(spreads, whole)
    return estimates, ratio(noise, variance)


def _between_sites(spec: Spec, sums: dict[str, Array], counts: Array, noise: Array) -> Array:
    """τ² of each arm: the misfit that noise does not explain, by the method of moments.

    It is the figure for all arms together, or the arm's own where that is larger beyond chance. Under `pooled`, where
    it raises a warning and levels are not taken out, only what is beyond chance counts.
    """
    misfit = sums["misfit"] - ratio(sums["residuals"] ** 2, counts)
    freedom = np.maximum(sums["observers"] - 1, 0.0)
    if spec.objective != "pooled":  # each level but one uses up a degree of freedom
        freedom = freedom * np.maximum(1 - ratio(sums["all sites"] - 1, over_arms(freedom)), 0.0)
    excess, chance = misfit - noise * freedom, np.maximum(sums["chance"], noise**2 * freedom)
    leverage = np.where(freedom > 0, sums["free"] - ratio(sums["free counts"], counts), 0.0)
    margin = _BEYOND_CHANCE * np.sqrt(over_arms(chance)) if spec.objective == "pooled" else 0.0
    common = ratio(over_arms(excess) - margin, over_arms(leverage))
    spreads: Array = np.maximum(ratio(excess - _BEYOND_CHANCE * np.sqrt(chance), leverage), np.maximum(common, 0.0))
    return spreads
