"""The chance that each of several independent normal variables is the largest, by quadrature."""

import math
from functools import cache

import numpy as np

from fedbandit_protocol.arrays import Array

_STEPS = np.arange(24)[:, None, None] / 23
_BELOW, _ABOVE = 3.502, 4.5
"""The grid spans the largest variable's range, to this many deviations either way. Its low end lies inside an entry of
the table, as on an edge rounding would choose between two."""
_LOWEST, _HIGHEST, _PER_UNIT = -4, 8, 256
"""The table of ln Φ: its range in deviations, and its entries per deviation."""
_BLOCK = 2048
"""Rows times arms that are worked on at once, so as to stay in the processor's cache."""


@cache
def _log_cdf() -> Array:
    middles = (np.arange((_HIGHEST - _LOWEST) * _PER_UNIT) + 0.5) / _PER_UNIT + _LOWEST
    return np.array([*(math.log1p(-math.erfc(z / math.sqrt(2)) / 2) for z in middles), 0.0])


def chances(centres: Array, deviations: Array, among: Array) -> Array:
    """Each marked arm's chance of being the largest of those marked in its row; all 0 in a row with none.

    The arrays have one shape, and deviations are positive. The cost is linear in the number of arms.
    """
    arms = among.shape[-1]
    if among.size == arms and 0 < 2 * np.count_nonzero(among) < arms:  # an offer out of a catalogue
        offered = np.zeros(among.shape)
        offered[among] = chances(centres[among], deviations[among], among[among])
        return offered
    columns = [values.T.reshape(arms, -1) for values in (centres, deviations, among)]
    found, rows = np.empty(columns[0].shape), max(1, _BLOCK // arms)
    for start in range(0, found.shape[1], rows):
        found[:, start : start + rows] = _block(*(values[:, start : start + rows] for values in columns))
    return found.reshape(among.T.shape).T


def _block(centres: Array, deviations: Array, among: Array) -> Array:
    """With F an arm's distribution function and H the product of them all, the largest falls into a cell of the grid
    with chance ΔH, which the arms share in proportion to Δ ln F. The arrays are (arms, rows)."""
    left_out = None if among.all() else ~among & among.any(0)

    def marked(values: Array, otherwise: float) -> Array:
        return values if left_out is None else np.where(left_out, otherwise, values)

    centres = centres - marked(centres - _BELOW * deviations, -np.inf).max(0)
    reach = marked(centres + _ABOVE * deviations, -np.inf)
    span = reach.max(0)
    # An arm that matters lies within a few of its own deviations of the low end, so a grid whose cells widen from
    # there resolves narrow and wide arms alike.
    narrowest = np.where(reach > 0, deviations, np.inf).min(0)
    finest = np.maximum(6 * narrowest, 1e-9 * span)
    grid = finest * np.expm1(np.log1p(span / finest) * _STEPS)
    scale = _PER_UNIT / deviations
    places = grid * scale
    places += marked(-_LOWEST * _PER_UNIT - centres * scale, np.inf)
    table = _log_cdf()
    logs = table.take(np.minimum(places, len(table), out=places).astype(np.intp), mode="clip")
    logs[-1] = 0.0
    joint = logs.sum(1, keepdims=True)
    below = np.exp(joint)
    shares = logs[1:] - logs[:-1]
    shares *= (below[1:] - below[:-1]) / np.maximum(joint[1:] - joint[:-1], 1e-300)
    found = shares.sum(0) * among
    normalised: Array = found / np.maximum(found.sum(0), 1e-300)
    return normalised
