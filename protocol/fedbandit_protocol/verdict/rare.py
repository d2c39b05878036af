"""Allowing for a rare value that has not come yet. An arm that sells seldom and dear shows only zeros at first."""

import numpy as np

from ..arrays import Array, over_arms, ratio
from ..experiment.sections import Measure
from ..statistics.tally import Tally

_ENOUGH = 10
_TIMES_THE_USUAL = 30


def unseen_size(measure: Measure, tally: Tally, zeros: Array | float, playing: Array) -> Array:
    """For each arm, how far off one more value might lie. The variance of a mean of n values grows by (size/n)².

    A real measure needs that until the arm has had ten values that are not 0, and not all the same. The size is then
    `max` - `min`; without both, 30 times the usual value that is not 0, or a bound if that is larger.
    """
    counts, means, variances = tally
    if measure.kind == "binary":
        return np.ones(counts.shape)
    usual = ratio(over_arms(counts * np.abs(means) * playing), over_arms((counts - zeros) * playing))
    stated = max(abs(measure.min or 0.0), abs(measure.max or 0.0))
    size = measure.bounds[1] - measure.bounds[0] if measure.is_bounded else np.maximum(_TIMES_THE_USUAL * usual, stated)
    return np.where((counts - zeros < _ENOUGH) | (variances <= (1e-9 * means) ** 2), size, 0.0)


def over_sites(tally: Tally) -> Tally:
    """The tally of all sites' values together, from (..., agents, arms)."""
    counts = tally.counts.sum(-2)
    means = ratio((tally.counts * tally.means).sum(-2), counts)
    squares = (tally.counts * (tally.variances + (tally.means - means[..., None, :]) ** 2)).sum(-2)
    return Tally(counts, means, ratio(squares, counts))
