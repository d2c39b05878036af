"""Which sites do better with another arm than the leader, by their own lifetime means."""

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, ratio
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.tally import Tally
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.standing import best_among, well_known

_RISK = 0.05
"""A bound on the chance that any of identical sites is ever marked."""
_RHO = 10.0
_LEAST_REWARDS = 10
"""Fewer real rewards tell too little of their own noise."""


def preferences(comparer: Comparer, leader: int) -> tuple[Array, Array]:
    """For each report, the position of an arm or `NO_ARM`, and whether it is clearly better there than the leader.

    Under `personal` it is the site's best arm so far, clear or not: a site that has found its own arm may have
    tried the leader only once. Otherwise it is the best of those that are clearly better.
    """
    spec, reports = comparer.spec, comparer.reports
    preferred, clear = np.full(len(reports.decisions), NO_ARM), np.zeros(len(reports.decisions), bool)
    if leader == NO_ARM:
        return preferred, clear
    # An arm that trails though its lifetime mean is ahead across the fleet owes that to when it was chosen, not where.
    estimates = spec.reward.sign * comparer.view["estimates"]
    candidates = spec.in_play & ~(comparer.tried_widely & (estimates > estimates[leader]))
    permitted = np.broadcast_to(spec.in_play & comparer.permitted, reports.tally.counts.shape)
    for part in reports.parts():
        tally = Tally(*(values[part] for values in reports.tally))
        better = candidates & clearly_better(spec, tally, leader, reports.tally.counts.size)
        personal = spec.objective == "personal"
        among = well_known(spec, tally.counts, tally.means, permitted[part]) if personal else better
        preferred[part] = best = best_among(spec, tally.means, among)
        clear[part] = (best != NO_ARM) & better[np.arange(len(best)), best]
    return preferred, clear


def clearly_better(spec: Spec, tally: Tally, leader: int, tests: int) -> Array:
    """A mask of the cells that beat the leader's in their row. The page is watched all the time and has many cells, so
    the bar is the verdict's own boundary, with the risk shared among them:

        z² > (1 + ρ/c) (ln(1 + c/ρ) + 2 ln(tests / risk)),    c = min(n₁, n₂)

    A real reward's z² is (x₁ − x₂)² / (v (1/n₁ + 1/n₂)), with v the larger of the two variances, as a cell that has
    not met a rare reward yet understates its own. A binary one's is the G statistic, which holds for rare successes.
    Under privacy the variances include the noise, and all rewards count as real.
    """
    counts, means, variances = tally
    theirs, their_mean, their_variance = (values[:, leader, None] for values in tally)
    both, fewer = np.maximum(counts + theirs, 1.0), np.maximum(np.minimum(counts, theirs), 1.0)
    if spec.reward.kind == "binary" and not spec.privacy:
        pooled = (counts * means + theirs * their_mean) / both
        z_squared = 2 * (counts * _divergence(means, pooled) + theirs * _divergence(their_mean, pooled))
    else:
        noise = np.maximum(np.maximum(variances, their_variance), 1e-18 * their_mean**2 + 1e-100)
        z_squared = (fewer >= _LEAST_REWARDS) * (means - their_mean) ** 2 * counts * theirs / (both * noise)
    bar = (1 + _RHO / fewer) * (np.log1p(fewer / _RHO) + 2 * np.log(tests / _RISK))
    better: Array = (spec.reward.sign * (means - their_mean) > 0) & (z_squared > bar)
    return better


def _divergence(p: Array, q: Array) -> Array:
    """p ln(p/q) + (1 − p) ln((1 − p)/(1 − q)), where 0 ln 0 is 0."""
    p, q = p.clip(0.0, 1.0), q.clip(0.0, 1.0)
    terms = [a * np.log(np.where(a > 0, ratio(a, b, 1.0), 1.0)) for a, b in ((p, q), (1 - p, 1 - q))]
    divergence: Array = terms[0] + terms[1]
    return divergence
