"""Each arm's share of the recent decisions.

Each site's own recent shares are taken first. Those of all recent rewards would swing with whoever synced last.
"""

import numpy as np

from fedbandit_protocol.arrays import Array, ratio

from .experiment import ExperimentState
from .member import FOLDED, Member

_MOST_SITES = 1000
"""Of more, a sample is taken, in proportion to their traffic."""
_PRIOR_DECISIONS, _PRIOR_SECONDS = 100.0, 1.0
"""A site's last two reports tell its rate once they are well over this far apart."""


def recent_shares(experiment: ExperimentState) -> Array:
    """Sites count by their present traffic, and not at all once they are absent. All 0 before any reward."""
    reports, names = experiment.reports.comparer().reports, experiment.reports.compared_names()
    counts = reports.tally.counts
    weights = np.maximum(reports.decisions, counts.sum(-1)) * counts.any(-1)
    if FOLDED in experiment.members and np.count_nonzero(weights) > 1:
        weights *= [name != FOLDED for name in names]
    if weights.any() and not experiment.meetings:
        present = np.flatnonzero(
            (weights > 0) & (reports.at >= reports.at[weights > 0].max() - experiment.silence_allowed)
        )
        rates = _rates([experiment.members[names[row]] for row in present.tolist()], weights[present])
        weights = np.bincount(present, rates, len(weights))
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


def _rates(members: list[Member], decisions: Array) -> Array:
    """In proportion to each site's decisions a second. Lifetime totals would favour whichever site synced last.

    A site made n decisions in the t seconds between its last two reports. Where that is little to go by, its rate is
    drawn towards p, what its earlier decisions suggest at the growth of the whole fleet:

        rate = (n + p u) / (t + u),    u = _PRIOR_SECONDS + _PRIOR_DECISIONS / p
    """
    earlier, seconds = np.array([(member.earlier_decisions, member.at - member.earlier_at) for member in members]).T
    timed = (seconds > 0) & (earlier > 0) & (decisions >= earlier)
    made, seconds, earlier = (decisions - earlier) * timed, seconds * timed, np.where(timed, earlier, decisions)
    if not made.any():
        return decisions
    prior = earlier * made.sum() / (earlier @ seconds)
    worth = _PRIOR_SECONDS + _PRIOR_DECISIONS / prior
    rates: Array = (made + prior * worth) / (seconds + worth)
    return rates
