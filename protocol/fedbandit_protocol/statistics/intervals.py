"""Intervals that may be looked at after every sync. Arms are the last axis."""

import numpy as np

from ..arrays import Array
from ..experiment.spec import Spec
from ..messages.view import View

LEAST_REWARDS = 100
"""A real reward's noise is estimated, so an arm has no interval until it has this many rewards."""
_RHO = 100.0


def standard_errors_wide(spec: Spec, size: Array, rho: float, of_pairs: bool = False) -> Array:
    """The `boundary` for one of the K arms, or of the K - 1 pairs with one arm. They share the `confidence`."""
    return boundary(size, rho, (1 - spec.verdict_rules.confidence) / max(len(spec.arms) - of_pairs, 1))


def boundary(size: Array, rho: float, risk: float) -> Array:
    """How many standard errors an interval reaches to each side, by Robbins's normal-mixture boundary:

        z = sqrt((1 + ρ/c)(ln(1 + c/ρ) + 2 ln(1/δ)))

    c is the sample's size, and δ the chance that the interval ever misses. z is least where c is about ten times ρ.
    """
    wide: Array = np.sqrt((1 + rho / size) * (np.log1p(size / rho) + 2 * np.log(1 / risk)))
    return wide


def rate_bounds(counts: Array, rates: Array, risk: float) -> tuple[Array, Array]:
    """Bounds that are exact however rare the event: all q with n·KL(rate‖q) ≤ ln(2√n/δ), by halving.

    That is where the Jeffreys mixture of likelihoods could not yet be 1/δ times q's.
    """
    size, rates = np.maximum(counts, 1.0), rates.clip(1e-15, 1 - 1e-15)
    allowed, inside = np.log(2 * np.sqrt(size) / risk) / size, np.array([rates, rates])
    outside = np.array([0 * rates, 0 * rates + 1])
    for _ in range(40):
        q = ((inside + outside) / 2).clip(1e-15, 1 - 1e-15)
        far = rates * np.log(rates / q) + (1 - rates) * np.log((1 - rates) / (1 - q)) > allowed
        inside, outside = np.where(far, inside, q), np.where(far, q, outside)
    return outside[0], outside[1]


def _is_a_plain_rate(spec: Spec) -> bool:
    return spec.reward.kind == "binary" and not spec.privacy


def has_enough_rewards(spec: Spec, counts: Array) -> Array:
    return counts >= (1 if _is_a_plain_rate(spec) else LEAST_REWARDS)


def intervals(spec: Spec, view: View, noise: Array, repeats: Array) -> tuple[Array, Array]:
    """The bounds of each arm's mean, if that is constant, in the user's units; NaN while it has none.

    With c the effective count over `repeats`, σ the `noise` and r = z/√c, a real reward's interval is ± σ·r. A binary
    one's holds every rate q that is within r·sqrt(q(1 - q)) of the estimate. Under privacy all rewards count as real.
    """
    estimates = view["estimates"]
    ready = has_enough_rewards(spec, view["counts"]) & (view["effective_counts"] > 1e-30)
    counts = np.where(ready, view["effective_counts"] / repeats, np.nan)
    r = standard_errors_wide(spec, counts, _RHO) / np.sqrt(counts)
    if _is_a_plain_rate(spec):
        rates = estimates.clip(0.0, 1.0)
        centres, radii = (rates + r**2 / 2) / (1 + r**2), r * np.sqrt(rates * (1 - rates) + r**2 / 4) / (1 + r**2)
    else:
        centres, radii = estimates, r * noise
    low, high = spec.reward.bounds
    lower, upper = np.maximum(centres - radii, low), np.minimum(centres + radii, high)
    return np.minimum(lower, estimates), np.maximum(upper, estimates)
