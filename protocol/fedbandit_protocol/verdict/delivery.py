"""Whether rewards that never came, or came too late, could overturn a lead. The first axes are trials."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, numbers, of_arm, over_arms, ratio
from ..errors import listed
from ..statistics.delivery import Delivery, DeliverySums
from ..statistics.intervals import boundary
from .advice import Advice
from .comparisons import Comparer

_RISK, _RHO = 0.05, 4.0
"""The chance that arms which lose their rewards alike are ever said not to; and that test's ρ."""
_MANY = 0.2
"""Where this part of the decisions has no reward, the application may be sending only its successes."""
_LATE_ERRORS = 2.5
"""Late rewards must favour a rival by so many standard errors to cast doubt."""
_LONGER = 10


class Doubts(NamedTuple):
    """Each is a mask of the rivals that might be the leader's equals."""

    lost: Array
    """They and the leader do not lose their rewards alike."""
    unsent: Array
    """So many decisions have no reward that those may stand for a reward of 0."""
    late: Array
    """Rewards came too late, and the `default` has counted in their place."""

    def any(self) -> Array:
        return np.asarray((self.lost | self.unsent | self.late).any(-1))


def delivery_sums(comparer: Comparer) -> DeliverySums:
    """Of all sites together. In lockstep every reward comes at once."""
    if isinstance(statistic := comparer.reports.statistics.get(Delivery.name), Delivery):
        return DeliverySums.of(statistic.sums.sum(-3, dtype=float))
    return DeliverySums.of(Delivery.empty(comparer.view["counts"].shape).sums)


def _served(comparer: Comparer, sums: DeliverySums) -> Array:
    return np.asarray(comparer.view["counts"] + sums.unanswered)


def delivery_document(comparer: Comparer) -> dict[str, Any]:
    sums = delivery_sums(comparer)
    counts = {
        name: None if comparer.spec.privacy else numbers(getattr(sums, name)) for name in ("silent", "expired", "early")
    }
    return {"served": numbers(_served(comparer, sums))} | counts


def doubts(comparer: Comparer, leader: Array, margins: Array, rivals: Array) -> Doubts:
    """`margins` are how much each rival could gain on the leader before the verdict would change."""
    sums, nothing = delivery_sums(comparer), np.zeros(rivals.shape, bool)
    if comparer.spec.privacy or not np.any(sums):
        return Doubts(nothing, nothing, nothing)
    if comparer.spec.reward.default is not None:
        return Doubts(nothing, nothing, rivals & _late_could_overturn(comparer, sums, leader, margins))
    unanswered, served = sums.unanswered, _served(comparer, sums)
    could = rivals & (_most_gained(comparer, ratio(unanswered, served), leader) > margins)
    unlike = _not_lost_alike(comparer, sums, served)
    many = unanswered + of_arm(unanswered, leader) > _MANY * (served + of_arm(served, leader))
    lost = could & (unlike | of_arm(unlike, leader))
    return Doubts(lost, could & many & ~_behind_with_zeros(comparer, served, leader), nothing)


def _most_gained(comparer: Comparer, lost: Array, leader: Array) -> Array:
    """Had the leader's missing rewards all been the worst there are, and the rival's the best."""
    reward, means = comparer.spec.reward, comparer.pooled.means
    low = np.maximum(np.minimum(means.min(-1, keepdims=True) - comparer.reach, 0.0), reward.bounds[0])
    high = np.minimum(np.maximum(means.max(-1, keepdims=True) + comparer.reach, 0.0), reward.bounds[1])
    worst, best = (low, high) if reward.goal == "max" else (high, low)
    gained: Array = of_arm(lost * np.abs(means - worst), leader) + lost * np.abs(best - means)
    return gained


def _not_lost_alike(comparer: Comparer, sums: DeliverySums, served: Array) -> Array:
    """A mask of the arms that surely have more or fewer of the unanswered decisions than their chances explain.

    With E the number that they explain, the surplus has a variance of at most E·(1 - E/ΣE). A policy that keeps no
    probabilities leaves only the arms' shares of all decisions to go by.
    """
    unanswered = sums.unanswered
    by_shares = unanswered - over_arms(unanswered) * ratio(served, over_arms(served))
    surplus = by_shares if comparer.evidence is None else sums.surplus
    expected = np.maximum(unanswered - surplus, 0.0)
    variance = np.maximum(expected * (1 - ratio(expected, over_arms(expected))), 0.1)
    errors = boundary(variance / comparer.repeats, _RHO, _RISK / (served.shape[-1] - 1 or 1))
    unlike: Array = np.abs(surplus) > errors * np.sqrt(variance * comparer.repeats)
    return unlike


def _behind_with_zeros(comparer: Comparer, served: Array, leader: Array) -> Array:
    """A mask of the arms that would surely be behind the leader if silence counted as 0, too."""
    counts, means, variances = comparer.pooled
    values = ratio(counts * means, served)
    errors = ratio(ratio(counts * (variances + means**2), served) - values**2, served)
    radius = comparer.radius(errors + of_arm(errors, leader), np.maximum(np.minimum(served, of_arm(served, leader)), 1))
    behind: Array = (of_arm(values, leader) - values) * comparer.spec.reward.sign > radius
    return behind


def _late_could_overturn(comparer: Comparer, sums: DeliverySums, leader: Array, margins: Array) -> Array:
    counts = comparer.view["counts"]
    missed, errors = ratio(sums.late_totals, counts) * comparer.spec.reward.sign, ratio(sums.late_squares, counts**2)
    gained = missed - of_arm(missed, leader)
    radius = _LATE_ERRORS * np.sqrt((errors + of_arm(errors, leader)) * comparer.repeats)
    could: Array = (gained > radius) & (gained + radius > margins)
    return could


def what_to_mend(comparer: Comparer, leader: int, found: Doubts, advice: Advice) -> str:
    """For one experiment with some doubt."""
    return " ".join(_sentences(comparer, leader, found, advice))


def _sentences(comparer: Comparer, leader: int, found: Doubts, advice: Advice) -> Iterator[str]:
    spec, sums = comparer.spec, delivery_sums(comparer)
    rival = int((found.lost | found.unsent | found.late).argmax())
    missing = sums.expired if found.late.any() else sums.unanswered
    parts = ratio(missing, _served(comparer, sums))
    more, fewer = sorted((leader, rival), key=lambda arm: -parts[arm])
    what = "came too late" if found.late.any() else "has come"
    yield (
        f"{'The' if found.late.any() else 'No'} reward {what} for {parts[more]:.1%} of the decisions for "
        f"{spec.arms[more]!r}, against {parts[fewer]:.1%} for {spec.arms[fewer]!r}, and that could overturn the lead."
    )
    if sums.early.any():
        arms = listed([spec.arms[arm] for arm in np.flatnonzero(sums.early).tolist()])
        yield (
            f"Agents have closed {sums.early.sum():,.0f} windows of {arms} early. Give them room for a whole window's "
            "decisions, with a larger `max_open` in each site's file or in `Agent`."
        )
    if found.late.any() or 2 * sums.expired[more] > sums.silent[more] > 0:
        window = f"{min(_LONGER * spec.reward.window, 1e9):g}"
        yield advice.revise("To wait longer for rewards", "--set", f"reward.window={window}").strip() or (
            f"To wait longer for rewards, start a new experiment with [reward] window = {window}."
        )
    else:
        yield (
            "If you send only the successes, such as clicks or orders, start a new experiment with [reward] "
            f"default = 0. Otherwise find where the rewards of {spec.arms[more]!r} are lost, or wait for those that "
            "are on their way."
        )
