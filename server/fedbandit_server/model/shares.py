"""Each arm's share of the recent decisions.

Each site's own recent shares are taken first. Those of all recent rewards would swing with whoever synced last.
"""

from operator import attrgetter
from typing import cast

import numpy as np

from fedbandit_protocol.arrays import Array, ratio

from .experiment import ExperimentState
from .member import Member, stands_for_folded

_MOST_SITES = 1000
"""Of more, a sample is taken, in proportion to their traffic."""
_PRIOR_DECISIONS, _PRIOR_SECONDS = 50.0, 1.0
"""A site's last two reports tell its rate once they are well over this far apart."""


def recent_shares(experiment: ExperimentState) -> Array:
    """Sites count by their present traffic, and not at all once they are absent. All 0 before any reward."""
    names, reports = experiment.reports.by_agent()
    counts = reports.tally.counts
    weights = np.maximum(reports.decisions, counts.sum(-1)) * counts.any(-1)
    if experiment.spec.folded and (others := weights * [not stands_for_folded(name) for name in names]).any():
        weights = others
    if weights.any() and not experiment.meetings:
        sites = np.flatnonzero(weights)
        members = [experiment.members[names[row]] for row in sites.tolist()]
        weights[sites] = _rates(members, weights[sites], experiment.silence_allowed)
    if np.count_nonzero(weights) > _MOST_SITES:
        marks = (np.arange(_MOST_SITES) + 0.5) / _MOST_SITES * weights.sum()
        weights = np.bincount(weights.cumsum().searchsorted(marks), minlength=len(weights)) * 1.0
    rows = np.flatnonzero(weights).tolist()
    recent = counts[rows]
    for row, own in zip(rows, recent, strict=True):
        # A private site releases one arm's batch at a time, so only its totals tell its split.
        earlier = [] if experiment.spec.privacy else experiment.members[names[row]].counts_before_recent()
        own[: len(earlier)] -= earlier
    recent = np.where(recent.any(-1, keepdims=True) & (recent >= 0).all(-1, keepdims=True), recent, counts[rows])
    shares = weights[rows] @ ratio(recent, recent.sum(-1, keepdims=True))
    return ratio(shares, shares.sum(keepdims=True))


def _rates(members: list[Member], decisions: Array, silence: float) -> Array:
    """In proportion to each site's decisions a second. Lifetime totals would favour whichever site synced last.

    A site made n decisions in the t seconds between its last two reports. Where that is little to go by, its rate is
    drawn towards p, what its earlier decisions suggest at the growth of the whole fleet:

        rate = (n + p u) / (t + u),    u = _PRIOR_SECONDS + _PRIOR_DECISIONS / max(p, n/t)

    A t longer than `silence` held a pause, in which the decisions may have come at any time. It counts as the fleet's
    usual t, with n at most p t.
    """
    earlier, earlier_at, at = (
        np.fromiter(map(attrgetter(name), members), float, len(members))
        for name in ("earlier_decisions", "earlier_at", "at")
    )
    # Only a second report shows that the others are absent, and not just about to come back from the same pause.
    present = at >= earlier_at.max() - silence
    timed = (at > earlier_at) & (earlier > 0) & (decisions >= earlier)
    made, seconds, earlier = (
        (decisions - earlier) * timed,
        (at - earlier_at) * timed,
        np.where(timed, earlier, decisions),
    )
    paused = seconds > silence
    steady = present & timed & ~paused
    if not made[steady].any():
        return cast(Array, decisions * present)
    prior = earlier * made[steady].sum() / (earlier[steady] @ seconds[steady])
    seconds = np.where(paused, np.median(seconds[steady]), seconds)
    made = np.where(paused, np.minimum(made, prior * seconds), made)
    worth = _PRIOR_SECONDS + _PRIOR_DECISIONS / np.maximum(prior, ratio(made, seconds))
    return cast(Array, present * (made + prior * worth) / (seconds + worth))
