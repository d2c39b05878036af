"""Intervals that may be looked at after every sync, and the winner that they name. Arms are the last axis."""

import math

import numpy as np

from ...arrays import Array
from ...experiment.spec import Spec
from ...messages.view import View

RISK = 0.05
"""δ: the chance that any arm's interval ever misses its true value."""
LEAST_REWARDS = 100
"""A real reward's noise is estimated, so an arm has no interval until it has this many rewards."""
NO_WINNER = -1
_RHO = 100.0


def intervals(spec: Spec, view: View) -> tuple[Array, Array]:
    """Each arm's lower and upper bound in the user's units, NaN while it has none.

    With c the effective count, r = sqrt((c + ρ)(ln(1 + c/ρ) + 2 ln(K/δ))) / c is Robbins's normal-mixture boundary. A
    real reward's interval is ± σ·r. A binary one's holds every rate q that is within r·sqrt(q(1 - q)) of the estimate.
    """
    binary, estimates = spec.reward.kind == "binary", view["estimates"]
    ready = (view["counts"] >= (1 if binary else LEAST_REWARDS)) & (view["effective_counts"] > 1e-30)
    counts = np.where(ready, view["effective_counts"], np.nan)
    r = np.sqrt((counts + _RHO) * (np.log1p(counts / _RHO) + 2 * math.log(len(spec.arms) / RISK))) / counts
    if binary:
        rates = estimates.clip(0.0, 1.0)
        centres, radii = (rates + r**2 / 2) / (1 + r**2), r * np.sqrt(rates * (1 - rates) + r**2 / 4) / (1 + r**2)
    else:
        centres, radii = estimates, r * view["noise"]
    low, high = spec.reward.bounds
    return np.minimum(np.maximum(centres - radii, low), estimates), np.maximum(
        np.minimum(centres + radii, high), estimates
    )


def in_play(spec: Spec) -> Array:
    """A mask of the arms that are not retired."""
    playing = np.ones(len(spec.arms), dtype=bool)
    playing[spec.known_arms(spec.retired, "retired")] = False
    return playing


def scores(spec: Spec, view: View) -> Array:
    """The estimates with larger being better, and -inf for an arm that is retired or has none."""
    estimates = view["estimates"]
    return np.where(in_play(spec) & (estimates == estimates), estimates * spec.reward.sign, -np.inf)


def rivals(spec: Spec, leaders: Array, lower: Array, upper: Array) -> Array:
    """A mask of the other arms in play whose interval is missing, or not wholly worse than the leader's."""
    worst, best = (lower, upper) if spec.reward.goal == "max" else (-upper, -lower)
    leaders = np.asarray(leaders)[..., None]
    beaten = best < np.take_along_axis(worst, leaders, axis=-1)
    left: Array = in_play(spec) & ~beaten & (np.arange(len(spec.arms)) != leaders)
    return left


def winners(spec: Spec, view: View) -> Array:
    """The position of each view's winner, or `NO_WINNER`. An arm that is alone in play has beaten nothing."""
    leaders = scores(spec, view).argmax(-1)
    contested = rivals(spec, leaders, *intervals(spec, view)).any(-1)
    return np.where(contested | (in_play(spec).sum() < 2), NO_WINNER, leaders)
