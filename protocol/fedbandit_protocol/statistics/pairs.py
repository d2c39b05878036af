"""Sums over pairs of arms, kept only for the pairs that hold one of a few arms, the anchors.

`anchors` is (..., slots), with `NO_ARM` in a slot that is free. `sums` is (..., slots, 4, arms): for each anchor, the
fields of `PairSums` of every arm against it. A pair of two anchors is in both their slots.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import NO_ARM, Array

REVERSED = np.array([1.0, -1.0, 1.0, 1.0])[:, None]
"""Turns the sums of one arm against another into those of the other against the one."""


class PairSums(NamedTuple):
    """`evidence` says what each outcome adds. The arm's reward less its anchor's is about D/W."""

    weights: Array  # W
    differences: Array  # D
    seen: Array  # V: the variance of D, as the rewards showed it
    expected: Array  # M: the variance of D, as the probabilities lead one to expect it


def sums_against(anchors: Array, sums: Array, arm: Array) -> Array:
    """All arms' sums against each row's `arm`, (..., 4, arms). If it is no anchor, only the anchors have any."""
    slots, _, arms = sums.shape[-3:]
    arm = np.broadcast_to(arm, anchors.shape[:-1]).ravel()
    anchors, table = anchors.reshape(-1, slots), sums.reshape(-1, slots, 4, arms)
    found = np.zeros((len(arm), 4, arms))
    own = (anchors == arm[:, None]) & (anchors != NO_ARM)
    row, slot = np.nonzero((anchors != NO_ARM) & (~own.any(-1) & (arm != NO_ARM))[:, None])
    found[row, :, anchors[row, slot]] = table[row, slot, :, arm[row]] * REVERSED.T
    row, slot = np.nonzero(own)
    found[row] = table[row, slot]
    return found.reshape(*sums.shape[:-3], 4, arms)


def sums_for(anchors: Array, sums: Array, wanted: Array) -> Array:
    """The sums for other anchors, as far as they are known."""
    if anchors.shape == wanted.shape and (anchors == wanted).all() and (anchors == np.arange(anchors.shape[-1])).all():
        return sums.astype(float)
    return np.stack([sums_against(anchors, sums, arm) for arm in np.moveaxis(wanted, -1, 0)], axis=-3)


def distinct_pairs(anchors: Array, arms: int) -> Array:
    """For one row with distinct anchors, a mask of (slots, arms) that marks each pair once, in its first slot."""
    mask: Array = (anchors[:, None] == np.arange(arms)).cumsum(0) == 0
    return mask


def from_distinct_pairs(anchors: Array, values: Array, arms: int) -> Array:
    """The sums of some rows that share their anchors, from the (rows, 4, pairs) that `distinct_pairs` marks."""
    sums = np.zeros((len(values), len(anchors), 4, arms))
    sums.swapaxes(1, 2)[..., distinct_pairs(anchors, arms)] = values
    sums[..., anchors] += REVERSED * sums[..., anchors].swapaxes(1, 3)
    return sums
