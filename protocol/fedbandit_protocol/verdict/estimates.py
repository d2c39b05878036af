"""What each arm would have earned per decision, had it been served to all: one arm's level, plus a comparison.

Arrays of the sites are (..., agents, arms), and what comes of them (..., arms).
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, of_arm, over_arms, ratio
from ..statistics.evidence import ALL_PAIRS_SENT, MOSTLY
from ..statistics.intervals import LEAST_REWARDS, has_enough_rewards
from ..statistics.levels import Levels
from .comparisons import Comparer, Difference

_SKEW = 6.0
"""z²/2, as in Wilson's interval, for a usual z."""
_ROUNDING = 2e-7
"""Levels travel in single precision."""


class _Level(NamedTuple):
    """Sums over the sites, (..., 1). a is a site's weight."""

    weights: Array  # Σ a
    values: Array  # Σ a·level
    variances: Array  # Σ a²·its variance
    doubts: Array  # Σ a·how far it may be off for the decisions that the base had no chance in


def shown_against(comparer: Comparer, arm: Array) -> Difference:
    """`Comparer.against`, with steadier values. An arm that has all but no chance rests on a few rewards with huge
    weights. So a value whose error is e, where that of the two means' difference is s, moves towards that difference
    by up to 1.5·√(e² - 4s²); with under 100 rewards, as far as its interval allows. Under `[context]`, or after a
    change, the means have nothing to add."""
    value, low, high = comparer.against(arm)
    if comparer.evidence is None or comparer.spec.context:
        return Difference(value, low, high)
    sums, means, counts = comparer.site_sums(arm), comparer.view["estimates"], comparer.view["counts"]
    errors = ratio(comparer.view["noise"] ** 2, counts, np.inf)
    excess = ratio(sums.seen, sums.weights**2) - 4 * (errors + of_arm(errors, arm))
    step = np.where(np.minimum(counts, of_arm(counts, arm)) < LEAST_REWARDS, np.inf, 1.5 * np.sqrt(excess.clip(0)))
    step = np.where(np.asarray(comparer.restarts.number)[..., None] == 0, step, 0.0)
    shown = value + np.nan_to_num(means - of_arm(means, arm) - value).clip(-step, step)
    return Difference(np.where(low == low, shown.clip(low, high), shown), low, high)


def estimates(comparer: Comparer, leader: Array) -> Difference:
    """Two of them differ by their comparison with the control, or else with the leader. An arm that has not been
    compared has its own mean, and no interval. Without evidence, all have their own means and those intervals."""
    spec, means, counts = comparer.spec, comparer.view["estimates"], comparer.view["counts"]
    if comparer.evidence is None:
        return Difference(means, *comparer.intervals)
    base = _base(comparer, leader)
    behind = _with_own_zero(comparer, base)
    level, radius, doubt = _level_of(comparer, base, behind.value)
    # The base's own luck is in its level, and in each comparison with the other sign. So the radii do not add up.
    low = level - doubt + np.minimum(behind.value - radius, behind.low)
    high = level + doubt + np.maximum(behind.value + radius, behind.high)
    values, against = level + behind.value, leader if spec.control is None else np.array(spec.control)
    compared = of_arm(values, against) + _with_own_zero(comparer, against).value
    values = np.where(np.isnan(compared), values, compared)
    values = np.where(np.isnan(values) | (counts == 0), means, values).clip(*spec.reward.bounds)
    if spec.reward.kind == "binary":  # A rate that has come out near 0 or 1 has shown too little variance.
        skew = _SKEW * (1 - 2 * values) / np.maximum(counts, 1.0)
        low, high = low + np.minimum(skew, 0.0), high + np.maximum(skew, 0.0)
    known = has_enough_rewards(spec, counts)
    low, high = (np.where(known, each, np.nan).clip(*spec.reward.bounds) for each in (low, high))
    return Difference(values, np.minimum(low, values), np.maximum(high, values))


def _base(comparer: Comparer, leader: Array) -> Array:
    """The arm whose level the others' estimates rest on. It is the leader, unless another has had its chance far more
    often, and reports hold that one's pairs."""
    assert comparer.evidence is not None
    if len(comparer.spec.arms) > ALL_PAIRS_SENT:
        return leader
    weights = (Levels.of(comparer.evidence.levels).weights * comparer.current).sum(-2)
    return np.where(of_arm(weights, leader)[..., 0] >= MOSTLY * weights.max(-1), leader, weights.argmax(-1))


def _with_own_zero(comparer: Comparer, arm: Array) -> Difference:
    is_own = np.arange(len(comparer.spec.arms)) == arm[..., None]
    return Difference(*(np.where(is_own, 0.0, each) for each in shown_against(comparer, arm)))


def _level_of(comparer: Comparer, base: Array, behind: Array) -> tuple[Array, Array, Array]:
    """Its value, the radius that its noise gives it, and how far it may be off besides."""
    sums = _Level(*np.sum([_of_sites(comparer, base, behind, part) for part in comparer.reports.parts()], axis=0))
    value, counts = ratio(sums.values, sums.weights, np.nan), of_arm(comparer.view["counts"], base)
    variance = ratio(sums.variances, sums.weights**2) + (of_arm(comparer.unseen, base) / np.maximum(counts, 1)) ** 2
    radius = comparer.radius(variance, np.maximum(counts, 1.0)) + _ROUNDING * np.abs(value)
    return value, radius, ratio(sums.doubts, sums.weights) + of_arm(comparer.uncovered, base) * comparer.reach


def _of_sites(comparer: Comparer, base: Array, behind: Array, part: slice) -> _Level:
    """A site's level is T/W if the base had its chance in all the site's decisions. Otherwise there is a second
    figure, which holds while the differences between the arms stay the same. With s each arm's share of the rewards:

        Σ s·(the arm's mean - its difference from the base)

    The level moves to that, as far as the other decisions could explain, and the way there is in doubt.
    """
    assert comparer.evidence is not None
    evidence, (counts, means, variances) = comparer.evidence[part], comparer.reports.tally[part]
    levels = Levels(*(of_arm(each, base[..., None]).astype(float) for each in Levels.of(evidence.levels)))
    own, uncovered = ratio(levels.totals, levels.weights), 1 - np.minimum(ratio(levels.weights, evidence.rewards), 1)
    pairs, shares = comparer.pair_sums(base, part), ratio(counts, over_arms(counts))
    differences = np.where(pairs.weights > 0, ratio(pairs.differences, pairs.weights), behind[..., None, :])
    shares = ratio(shares * ~np.isnan(differences), over_arms(shares * ~np.isnan(differences)))
    second = over_arms(shares * (means - np.nan_to_num(differences)))
    noise = ratio(variances, counts) + ratio(np.maximum(pairs.seen, pairs.expected), pairs.weights**2)
    # The tally is older than evidence that has started anew, and with `[context]` the differences do not stay the same.
    moves = (evidence.restarts == 0) & ((levels.weights == 0) | (not comparer.spec.context))
    limit = uncovered * moves * comparer.reach[..., None, :]
    step = np.where(levels.weights > 0, (second - own).clip(-limit, limit), second)
    variance = ratio(levels.seen, levels.weights**2) + (uncovered * moves) ** 2 * over_arms(shares**2 * noise)
    variance += (of_arm(counts, base[..., None]) == 0) * comparer.reach[..., None, :] ** 2 / 4  # It is a guess there.
    usable = comparer.current[part] & ((levels.weights > 0) | (moves & shares.any(-1, keepdims=True)))
    weights = comparer.weights[part] * usable
    terms = weights, weights * (own + step), weights**2 * variance, weights * step * (levels.weights > 0)
    sums = _Level(*(each.sum(-2) for each in terms))
    return sums._replace(doubts=np.abs(sums.doubts))
