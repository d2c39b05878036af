"""Each arm's share of the recent decisions.

Each site's own recent shares are taken first. Those of all recent rewards would swing with whoever synced last.
"""

import numpy as np

from fedbandit_protocol.arrays import Array, ratio

from .experiment import ExperimentState

_MOST_SITES = 1000
"""Of more, a sample is taken, in proportion to their traffic."""


def recent_shares(experiment: ExperimentState) -> Array:
    """Sites count by their decisions, and not at all once they have been silent for long. All 0 before any reward."""
    reports, names = experiment.reports.comparer().reports, experiment.reports.compared_names()
    counts = reports.tally.counts
    weights = np.maximum(reports.decisions, counts.sum(-1)) * counts.any(-1)
    if weights.any():
        weights *= reports.at >= reports.at[weights > 0].max() - experiment.silence_allowed
    if np.count_nonzero(weights) > _MOST_SITES:
        marks = (np.arange(_MOST_SITES) + 0.5) / _MOST_SITES * weights.sum()
        weights = np.bincount(weights.cumsum().searchsorted(marks), minlength=len(weights)) * 1.0
    rows = np.flatnonzero(weights).tolist()
    recent = counts[rows]
    for row, own in zip(rows, recent, strict=True):
        earlier = experiment.members[names[row]].counts_before_recent()
        own[: len(earlier)] -= earlier
    recent = np.where(recent.any(-1, keepdims=True) & (recent >= 0).all(-1, keepdims=True), recent, counts[rows])
    shares = weights[rows] @ ratio(recent, recent.sum(-1, keepdims=True))
    return ratio(shares, shares.sum(keepdims=True))
