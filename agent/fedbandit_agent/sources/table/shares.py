"""Whether the arms' shares of a log move over time, as they do under a bandit or a gradual roll-out.

An arm's plain mean then stands mostly for the times at which it was favoured.
"""

import math

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.limits import MAX_ARMS

from .log import Log

_PARTS = 10
_ROWS_PER_PART = 20
"""For each arm, where only the file's order tells the time. A shorter part might hold half of a day sorted by arm."""
_MOST_ROWS = 500_000
_DEVIATIONS, _LEAST_EFFECT = 6, 0.02
"""Pearson's χ² must exceed its mean by so many standard deviations, and by so much for each reward."""


def shares_move(log: Log) -> bool:
    """Each site's rows are cut into parts by time, and the test is whether arm and part are independent there."""
    if not 0 < len(log.pairs) <= _MOST_ROWS:
        return False
    rows = np.arange(0, len(log.lines), 1 if log.counts is not None else -(-len(log.lines) // _MOST_ROWS))
    pairs = log.edges.searchsorted(rows, "right") - 1
    _, firsts, sites = np.unique(log.pairs // MAX_ARMS, return_index=True, return_inverse=True)
    cells = pairs * _PARTS + _parts(log, rows, pairs, firsts, sites)
    weights = None if log.counts is None else log.counts
    seen = np.bincount(cells, weights, len(log.pairs) * _PARTS).reshape(-1, _PARTS)
    of_site = np.add.reduceat(seen, firsts)
    # expected = the pair's total · the site's total in that part / the site's total
    expected = seen.sum(1, keepdims=True) * (of_site / np.maximum(of_site.sum(1, keepdims=True), 1))[sites]
    chi_squared = ((seen - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
    freedom = ((np.bincount(sites) - 1) * np.maximum((of_site > 0).sum(1) - 1, 0)).sum()
    return bool(chi_squared - freedom > max(_DEVIATIONS * math.sqrt(2 * freedom), _LEAST_EFFECT * seen.sum()))


def _parts(log: Log, rows: Array, pairs: Array, firsts: Array, sites: Array) -> Array:
    """The part of each of these rows. `firsts` holds each site's first pair, and `sites` each pair's site."""
    parts: Array
    if log.periods is not None:
        parts = log.periods[rows].astype(np.int64) * _PARTS // log.period_count
    elif log.counts is not None:  # Each arm's n-th row is taken to be of the same day.
        parts = (rows - log.edges[pairs]) * _PARTS // np.diff(log.edges)[pairs]
    else:
        begins, ends = log.lines[log.edges[:-1]].astype(np.int64), log.lines[log.edges[1:] - 1].astype(np.int64)
        begin = np.minimum.reduceat(begins, firsts)
        length = np.maximum.reduceat(ends, firsts) - begin + 1
        rows_per_arm = np.add.reduceat(np.diff(log.edges), firsts) // np.bincount(sites)
        sorted_by_arm = np.add.reduceat(ends - begins, firsts) < length  # such an order tells nothing about time
        cuts = np.where(sorted_by_arm, 1, (rows_per_arm // _ROWS_PER_PART).clip(1, _PARTS))
        site = sites[pairs]
        parts = (log.lines[rows] - begin[site]) * cuts[site] // length[site]
    return parts
