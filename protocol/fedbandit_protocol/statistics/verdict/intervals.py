"""Intervals that may be looked at after every sync. Arms are the last axis."""

import numpy as np

from ...arrays import Array
from ...experiment.spec import Spec
from ...messages.view import View

LEAST_REWARDS = 100
"""A real reward's noise is estimated, so an arm has no interval until it has this many rewards."""
_RHO = 100.0


def standard_errors_wide(spec: Spec, size: Array, rho: float) -> Array:
    """How many standard errors an interval reaches to each side, by Robbins's normal-mixture boundary:

        z = sqrt((1 + ρ/c)(ln(1 + c/ρ) + 2 ln(K/δ)))

    c is the sample's size, and δ = 1 - confidence the chance that any of K such intervals ever misses. z is least
    where c is about ten times ρ.
    """
    risk = 1 - spec.verdict_rules.confidence
    wide: Array = np.sqrt((1 + rho / size) * (np.log1p(size / rho) + 2 * np.log(len(spec.arms) / risk)))
    return wide


def has_enough_rewards(spec: Spec, counts: Array) -> Array:
    return counts >= (1 if spec.reward.kind == "binary" else LEAST_REWARDS)


def intervals(spec: Spec, view: View) -> tuple[Array, Array]:
    """The bounds of each arm's mean, if that is constant, in the user's units; NaN while it has none.

    With c the effective count and r = z/√c, a real reward's interval is ± σ·r. A binary one's holds every rate q that
    is within r·sqrt(q(1 - q)) of the estimate.
    """
    estimates = view["estimates"]
    ready = has_enough_rewards(spec, view["counts"]) & (view["effective_counts"] > 1e-30)
    counts = np.where(ready, view["effective_counts"], np.nan)
    r = standard_errors_wide(spec, counts, _RHO) / np.sqrt(counts)
    if spec.reward.kind == "binary":
        rates = estimates.clip(0.0, 1.0)
        centres, radii = (rates + r**2 / 2) / (1 + r**2), r * np.sqrt(rates * (1 - rates) + r**2 / 4) / (1 + r**2)
    else:
        centres, radii = estimates, r * view["noise"]
    low, high = spec.reward.bounds
    lower, upper = np.maximum(centres - radii, low), np.minimum(centres + radii, high)
    return np.minimum(lower, estimates), np.maximum(upper, estimates)
