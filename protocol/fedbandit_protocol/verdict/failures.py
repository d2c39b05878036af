"""Noticing that an arm is failing: its rewards have fallen far below what they were, at some sites or in the fleet.

It is an alarm, and no comparison of arms, so it also sounds when all of them fail.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array, ratio
from ..experiment.spec import Spec
from ..statistics.tally import Tally
from .comparisons import Comparer
from .rare import over_sites

Failing = dict[str, list[str]]
"""The sites at which each failing arm fails."""
FLEET = ""
"""Among those sites, it stands for many that each have too few rewards to tell."""

_SURELY_FAILING, _SURELY_BACK = 16.0, 6.0
"""In nats. The first grows with the log of the number of tests, and is twice that for the fleet."""
_FALL_OF_RATE, _FALL_IN_DEVIATIONS, _MOST_OF_THE_WAY = 0.3, 2.0, 0.9
"""The fall that is looked for. It goes at most that part of the way to the worst value there is."""
_MOST_FROM_ONE_REWARD = 3.0
_PRIOR_COUNT = 5.0
"""An arm's usual value at a site is drawn towards that at all sites, as by so many rewards."""


class FailureDetector:
    """Page's CUSUM test for each site and arm, and for the fleet; and for one that fails, the same for its return:

    S' = max(0, S + ln(the new rewards' likelihood after the change / that before it))

    S is not saved. After a restart it builds up again from the next rewards.
    """

    def __init__(self) -> None:
        self._sites: list[str] = []
        self._seen = Tally.empty((0, 0))
        self._evidence: Array = np.zeros((0, 0))
        self._fleet_evidence: Array = np.zeros(0)

    def look(self, comparer: Comparer, sites: Sequence[str], failing: Failing) -> Failing:
        """Take the reports as they are now, with what was found at the last look."""
        spec, tally = comparer.spec, comparer.reports.tally
        self._line_up(sites, tally)
        down, fleet_down = failing_masks(spec, sites, failing)
        rows = np.flatnonzero((tally.counts > self._seen.counts).any(-1))
        ratios = _log_ratios(comparer, self._seen[rows], tally[rows], over_sites(self._seen).means)
        sure = _SURELY_FAILING + np.log(down.size)
        self._evidence[rows], turned = _tested(self._evidence[rows], ratios, down[rows], sure)
        down[rows] ^= turned
        pooled = (ratios * (fleet_down | ~down[rows])).sum(0)
        self._fleet_evidence, fleet_turned = _tested(
            self._fleet_evidence * ~turned.any(0), pooled, fleet_down, 2 * sure
        )
        self._seen, fleet_down = tally.map(np.copy), fleet_down ^ fleet_turned
        return {
            spec.arms[arm]: [FLEET] * int(fleet_down[arm])
            + sorted(sites[i] for i in down[:, arm].nonzero()[0].tolist())
            for arm in np.flatnonzero(down.any(0) | fleet_down).tolist()
        }

    def _line_up(self, sites: Sequence[str], tally: Tally) -> None:
        """With today's sites and arms. What a new one has had so far is its usual value, and no news."""
        if self._sites == sites and self._seen.counts.shape == tally.counts.shape:
            return
        places, arms = {name: row for row, name in enumerate(self._sites)}, self._evidence.shape[-1]
        old = np.array([places.get(name, -1) for name in sites])
        seen, evidence = tally.map(np.copy), np.zeros_like(tally.counts)
        for new, kept in zip((*seen, evidence), (*self._seen, self._evidence), strict=True):
            new[old >= 0, :arms] = kept[old[old >= 0]]
        self._sites, self._seen, self._evidence = list(sites), seen, evidence
        self._fleet_evidence = np.pad(self._fleet_evidence, (0, evidence.shape[-1] - arms))


def failing_masks(spec: Spec, sites: Sequence[str], failing: Failing) -> tuple[Array, Array]:
    """Of the sites and arms, and of the arms that fail in the fleet."""
    down, fleet_down = np.zeros((len(sites), len(spec.arms)), bool), np.zeros(len(spec.arms), bool)
    for arm, where in failing.items():
        down[:, spec.arm_index[arm]] = list(map(set(where).__contains__, sites))
        fleet_down[spec.arm_index[arm]] = FLEET in where
    return down, fleet_down


def _tested(evidence: Array, ratios: Array, down: Array, sure: float) -> tuple[Array, Array]:
    """S after the new rewards, and a mask of the tests that have just come to their end."""
    evidence = np.maximum(evidence + np.where(down, -ratios, ratios), 0.0)
    turned = evidence > np.where(down, _SURELY_BACK, sure)
    return evidence * ~turned, turned


def _log_ratios(comparer: Comparer, seen: Tally, now: Tally, everywhere: Array) -> Array:
    """n new rewards count as n·N/(n + N), as the usual value u rests on only N. With x their mean and f the fall:

    of a rate:  x·ln((u - f)/u) + (1 - x)·ln((1 - u + f)/(1 - u))        otherwise:  f·(u - x - f/2)/σ²

    σ² is at least the new rewards' own variance, so that one outlier among them raises no alarm.
    """
    spec, new, known = comparer.spec, now.less(seen), seen.counts + _PRIOR_COUNT
    worst, sign = spec.reward.bounds[spec.reward.goal == "min"], spec.reward.sign
    usual = (seen.counts * seen.means + _PRIOR_COUNT * everywhere) / known
    room, behind = np.abs(usual - worst), sign * (usual - new.means)
    if spec.reward.kind == "binary" and not spec.privacy:
        rate, found = room.clip(1e-9, 1 - 1 / (known + 2)), room - behind
        fallen = rate - np.minimum(_FALL_OF_RATE, _MOST_OF_THE_WAY * rate)
        each = found * np.log(fallen / rate) + (1 - found) * np.log((1 - fallen) / (1 - rate))
    else:
        noise = comparer.view["noise"]
        fall = np.minimum(_FALL_IN_DEVIATIONS * noise, _MOST_OF_THE_WAY * room)
        each = ratio(fall * (behind - fall / 2), np.maximum(noise**2, new.variances))
    counts = np.maximum(new.counts, 0.0) * (seen.counts > 0)
    return np.asarray(counts * known / (counts + known) * np.minimum(each, _MOST_FROM_ONE_REWARD))
