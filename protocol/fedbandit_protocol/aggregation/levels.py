"""Sites' levels: the least-squares fit of mean = arm's effect + site's level, each mean weighted by its count.

Without it, an arm that only the good sites can pull would look good. Arrays are C-ordered (..., agents, arms).
"""

import numpy as np

from ..arrays import Array, over_arms, ratio

_STEPS = 40
_TOLERANCE = 1e-6
"""The fit ends when a further step would mend less than this part of the squared residuals."""


def site_levels(counts: Array, means: Array, effects: Array) -> Array:
    """Each site's level given the arms' effects, (..., agents, 1). An arm whose effect is NaN has no say."""
    known = effects == effects
    weights = counts * known
    return ratio(over_arms(weights * (means - np.where(known, effects, 0.0))), over_arms(weights))


def arm_effects(counts: Array, means: Array, start: Array) -> Array:
    """The arms' effects, (..., 1, arms), by conjugate gradients from `start`.

    Each trial stops on its own, so its result does not depend on the others.
    """
    shares, totals = ratio(counts, over_arms(counts)), counts.sum(-2, keepdims=True)
    inverse = ratio(np.ones(1), totals)

    def within_sites(values: Array) -> Array:
        deviations: Array = values - over_arms(shares * values)
        return deviations

    residuals = within_sites(means - start)
    slope = (counts * residuals).sum(-2, keepdims=True)
    misfit = over_arms((counts * residuals**2).sum(-2, keepdims=True))
    effects, direction = start, slope * inverse
    gain = over_arms(slope * direction)
    going = gain > 0
    least = 1e-20 * misfit
    for _ in range(_STEPS):
        going &= gain > np.maximum(_TOLERANCE * misfit, least)
        if not going.any():
            break
        bend = (counts * within_sites(direction)).sum(-2, keepdims=True)
        step = ratio(gain, over_arms(direction * bend)) * going
        effects, slope, misfit = effects + step * direction, slope - step * bend, misfit - step * gain
        gain, before = over_arms(slope * slope * inverse), gain
        direction = slope * inverse + ratio(gain, before) * going * direction
    return effects
