"""How much each arm's reward differs from another's, with intervals: from the evidence, or else from the means.

Arrays of the sites are (..., agents, arms), and what comes of them (..., arms). The first axes are trials.
"""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from ...arrays import Array, of_arm, ratio
from ...experiment.spec import Spec
from ...messages.view import View
from ..aggregation.sums import median_decisions, site_weights
from ..evidence import Evidence
from ..gain import Gain
from ..report_arrays import ReportArrays
from .intervals import has_enough_rewards, intervals, standard_errors_wide

NEARLY_ALL = 0.98
"""Sites with this part of the objective's weight speak for all, so that a newcomer holds nothing up."""
_RHO = 1000.0


class Difference(NamedTuple):
    """In the user's units and sign. The value is NaN where nothing is known, and the bounds where too little is."""

    value: Array
    low: Array
    high: Array


class Comparer:
    """All sites' reports, and the view of them with all its fields.

    `permitted` marks the arms that each site both observes and is allowed.
    """

    def __init__(self, spec: Spec, view: View, reports: ReportArrays, permitted: Array) -> None:
        self.spec, self.view, self.reports, self.permitted = spec, view, reports, permitted
        evidence = cast(Evidence | None, reports.statistics.get(Evidence.name))
        # Where no site has all arms, some pairs never meet, and only `pooled` can bridge that, by the means.
        meet = spec.objective != "pooled" or (permitted | ~spec.in_play).all(-1).any()
        self.evidence = evidence if evidence is not None and meet and evidence.rewards.any() else None
        """None if the means must judge."""

    def of_trial(self, trial: int) -> "Comparer":
        permitted = np.broadcast_to(self.permitted, self.reports.tally.counts.shape)[trial]
        return Comparer(self.spec, self.view.map(lambda values: values[trial]), self.reports[trial], permitted)

    @cached_property
    def judging(self) -> Array:
        """A mask of the sites that have a say, (..., agents, 1)."""
        rewards = self.reports.tally.counts if self.evidence is None else self.evidence.rewards
        return cast(Array, (rewards > 0).any(-1, keepdims=True))

    @cached_property
    def weights(self) -> Array:
        """Each site's weight in the objective, (..., agents, 1)."""
        now = float(self.reports.at.max())
        return np.where(self.judging, site_weights(self.spec, self.reports, now, median_decisions(self.reports)), 0.0)

    @cached_property
    def tried_widely(self) -> Array:
        """A mask of the arms that nearly all sites have rewards for. Under `pooled`, any one site speaks for all."""
        if self.spec.objective == "pooled":
            return self.view["counts"] > 0
        return self._nearly_all(self.reports.tally.counts > 0, np.ones(1, bool))

    @cached_property
    def intervals(self) -> tuple[Array, Array]:
        return intervals(self.spec, self.view)

    def against(self, arm: Array) -> Difference:
        """Every arm's reward less that of `arm`, which is a position for each trial."""
        found = self._from_means(arm) if self.evidence is None else self._from_evidence(self.evidence, arm)
        return self._within_bounds(found)

    def lacking(self, arm: Array) -> Array:
        """A mask of (..., agents, arms): where a site could have compared an arm with `arm`, and has not."""
        if self.evidence is None:
            return np.zeros(self.reports.tally.counts.shape, bool)
        return cast(Array, self.judging & self._has_both(arm) & (self.evidence.against(arm[..., None]).weights == 0))

    def gain(self) -> Difference | None:
        """D/W of all sites' sums together."""
        if self.evidence is None or Gain.name not in self.reports.statistics:
            return None
        weights, gains, seen, expected = np.moveaxis(cast(Gain, self.reports.statistics[Gain.name]).sums.sum(-2), -1, 0)
        weights, rewards = np.where(weights > 0, weights, np.nan), self.view["counts"][..., self.spec.control]
        variance = np.maximum(seen, expected) / weights**2 + self._one_more_event(rewards, weights)
        ready = has_enough_rewards(self.spec, rewards)
        return self._within_bounds(self._with_bounds(gains / weights, variance, weights, ready))

    def _from_means(self, arm: Array) -> Difference:
        estimates, (lower, upper) = self.view["estimates"], self.intervals
        return Difference(estimates - of_arm(estimates, arm), lower - of_arm(upper, arm), upper - of_arm(lower, arm))

    def _from_evidence(self, evidence: Evidence, arm: Array) -> Difference:
        """With a the sites' weights, scaled to add up to 1 over those that have compared the two arms:

            value = Σ a·D/W        variance = max(Σ a²·V/W², Σ a²·M/W²)        size = 1 / Σ(a²/W)

        V alone would not do, as an arm that is seldom chosen hides its variance. Nor would the sites' sums
        together, which would give more weight to a site for splitting its traffic more evenly.
        """
        sums = evidence.against(arm[..., None])
        compared = sums.weights > 0
        weights = self.weights * compared
        factors = ratio(ratio(weights, weights.sum(-2, keepdims=True)), sums.weights)  # a/W
        size = ratio(np.ones(1), (factors**2 * sums.weights).sum(-2), np.nan)
        variance = np.maximum((factors**2 * sums.seen).sum(-2), (factors**2 * sums.expected).sum(-2))
        counts, own = self.view["counts"], of_arm(self.view["counts"], arm)
        variance += self._one_more_event(counts, size) + self._one_more_event(own, size)
        ready = has_enough_rewards(self.spec, np.minimum(counts, own))
        ready &= self._nearly_all(compared, self._has_both(arm))
        value = np.where(size > 0, (factors * sums.differences).sum(-2), np.nan)
        return self._with_bounds(value, variance, size, ready)

    def _has_both(self, arm: Array) -> Array:
        permitted = np.broadcast_to(self.permitted, self.reports.tally.counts.shape)
        return cast(Array, permitted & of_arm(permitted, arm[..., None]))

    def _nearly_all(self, marked: Array, among: Array) -> Array:
        weights = self.weights * among
        return cast(Array, (weights * marked).sum(-2) >= NEARLY_ALL * weights.sum(-2))

    def _one_more_event(self, rewards: Array, size: Array) -> Array | float:
        """The variance that one more rare 0 or 1 would add, so that a run of like rewards is not taken for certain."""
        return 1 / np.maximum(np.fmin(rewards, size), 1.0) ** 2 if self.spec.reward.kind == "binary" else 0.0

    def _with_bounds(self, value: Array, variance: Array, size: Array, ready: Array) -> Difference:
        """Real rewards that have all been the same tell nothing of their scale, and so give no bounds."""
        radius = np.where(
            ready & (variance > 0), np.sqrt(variance) * standard_errors_wide(self.spec, size, _RHO), np.nan
        )
        return Difference(value, value - radius, value + radius)

    def _within_bounds(self, found: Difference) -> Difference:
        low, high = self.spec.reward.bounds
        return Difference(*(np.clip(values, low - high, high - low) for values in found))
