"""How much each arm's reward differs from another's, with intervals: from the evidence, or else from the means.

Arrays of the sites are (..., agents, arms), and what comes of them (..., arms). The first axes are trials.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from ..aggregation.sums import median_decisions, site_weights
from ..arrays import NO_ARM, Array, of_arm, ratio
from ..experiment.spec import Spec
from ..messages.view import View
from ..reports.report_arrays import ReportArrays
from ..statistics.evidence import Evidence
from ..statistics.gain import Gain
from ..statistics.intervals import has_enough_rewards, intervals, standard_errors_wide
from ..statistics.pairs import PairSums
from .guardrails import MetricFigures, metric_figures

NEARLY_ALL = 0.98
"""Sites with this part of the objective's weight speak for all, so that a newcomer holds nothing up."""
_RHO = 1000.0


class Difference(NamedTuple):
    """In the user's units and sign. The value is NaN where nothing is known, and the bounds where too little is."""

    value: Array
    low: Array
    high: Array


class Restarts(NamedTuple):
    """What `changes` has found. Each is a number, or an array with one for each trial."""

    number: Any = 0
    """How often a winner has been contradicted, and the evidence has started anew."""
    overturned: Any = NO_ARM
    """The last such winner, until there is a new winner or a tie."""
    successor: Any = NO_ARM
    """The arm that contradicted it."""


class SiteSums(NamedTuple):
    """Sums over the sites that have compared two arms. a is a site's weight; the rest are those of `PairSums`."""

    weights: Array  # Σ a
    differences: Array  # Σ a·D/W
    seen: Array  # Σ a²·V/W²
    expected: Array  # Σ a²·M/W²
    inverse_sizes: Array  # Σ a²/W

    @classmethod
    def of(cls, sums: PairSums, weights: Array) -> "SiteSums":
        weights = weights * (sums.weights > 0)
        factors = ratio(weights, sums.weights)
        squares = factors**2
        terms = weights, factors * sums.differences, squares * sums.seen, squares * sums.expected, factors * weights
        return cls(*(values.sum(-2) for values in terms))


class Comparer:
    """All sites' reports, and the view of them with all its fields.

    `permitted` marks the arms that each site both observes and is allowed.
    """

    def __init__(
        self, spec: Spec, view: View, reports: ReportArrays, permitted: Array, restarts: Restarts | None = None
    ) -> None:
        self.spec, self.view, self.reports, self.restarts = spec, view, reports, restarts or Restarts()
        self.permitted = np.broadcast_to(permitted, reports.tally.counts.shape)
        evidence = cast(Evidence | None, reports.statistics.get(Evidence.name))
        # Where no site has all arms, some pairs never meet, and only `pooled` can bridge that, by the means.
        meet = spec.objective != "pooled" or (permitted | ~spec.in_play).all(-1).any()
        gathered = evidence is not None and (evidence.rewards.any() or np.any(self.restarts.number))
        self.evidence = evidence if meet and gathered else None
        """None if the means must judge."""

    def of_trial(self, trial: int) -> "Comparer":
        restarts = Restarts(*(each[trial] if np.ndim(each) else each for each in self.restarts))
        view = self.view.map(lambda values: values[trial])
        return Comparer(self.spec, view, self.reports[trial], self.permitted[trial], restarts)

    @cached_property
    def judging(self) -> Array:
        """A mask of the sites that have a say, (..., agents, 1)."""
        if self.evidence is None:
            return cast(Array, self.reports.tally.counts.any(-1, keepdims=True))
        return (self.evidence.rewards > 0) | (self.evidence.restarts > 0)

    @cached_property
    def current(self) -> Array:
        """A mask of the sites whose evidence is from since the last restart, (..., agents, 1)."""
        assert self.evidence is not None
        return cast(Array, self.evidence.restarts == np.asarray(self.restarts.number)[..., None, None])

    def pair_sums(self, arm: Array, part: slice) -> PairSums:
        """The evidence of the sites in one of `reports.parts()`, against `arm`."""
        assert self.evidence is not None
        sums, current = self.evidence[part].against(arm[..., None]), self.current[part]
        return sums if current.all() else PairSums(*(values * current for values in sums))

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
        tried = self._weight_of(lambda part: self.reports.tally.counts[part] > 0)
        return cast(Array, tried >= NEARLY_ALL * self.weights.sum(-2))

    @cached_property
    def metrics(self) -> dict[str, MetricFigures]:
        return metric_figures(self.spec, self.reports)

    @cached_property
    def eligible(self) -> Array:
        """A mask of the arms in play that are not past a guardrail."""
        eligible = np.broadcast_to(self.spec.in_play, self.view["counts"].shape)
        for figures in self.metrics.values():
            eligible = eligible & ~figures.breached
        return eligible

    @cached_property
    def intervals(self) -> tuple[Array, Array]:
        return intervals(self.spec, self.view)

    def against(self, arm: Array) -> Difference:
        """Every arm's reward less that of `arm`, which is a position for each trial."""
        found = self._from_means(arm) if self.evidence is None else self._from_evidence(arm)
        return self._within_bounds(found)

    def lacking(self, arm: Array, others: Array) -> Array:
        """A mask of the sites that could have compared `arm` with one of the marked others, and have not."""
        if self.evidence is None:
            return np.zeros(self.reports.decisions.shape, bool)
        parts = self.reports.parts()
        lacks = [
            (self._has_both(arm, part) & others & (self.pair_sums(arm, part).weights == 0)).any(-1) for part in parts
        ]
        return cast(Array, np.concatenate(lacks) & self.judging[..., 0])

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

    def _from_evidence(self, arm: Array) -> Difference:
        parts = [SiteSums.of(self.pair_sums(arm, part), self.weights[part]) for part in self.reports.parts()]
        sums = SiteSums(*np.sum(parts, axis=0))
        could = self._weight_of(lambda part: self._has_both(arm, part))
        return self.from_sums(sums, arm, sums.weights >= NEARLY_ALL * could)

    def from_sums(self, sums: SiteSums, arm: Array, ready: Array | bool = True) -> Difference:
        """With the sites' weights a scaled to add up to 1 over those that have compared the two arms:

            value = Σ a·D/W        variance = max(Σ a²·V/W², Σ a²·M/W²)        size = 1 / Σ(a²/W)

        V alone would not do, as an arm that is seldom chosen hides its variance. Nor would the sites' sums together,
        which would give more weight to a site for splitting its traffic more evenly.
        """
        size = ratio(sums.weights**2, sums.inverse_sizes, np.nan)
        variance = ratio(np.maximum(sums.seen, sums.expected), sums.weights**2)
        counts, own = self.view["counts"], of_arm(self.view["counts"], arm)
        variance += self._one_more_event(counts, size) + self._one_more_event(own, size)
        enough = has_enough_rewards(self.spec, np.minimum(counts, own))
        return self._with_bounds(ratio(sums.differences, sums.weights, np.nan), variance, size, enough & ready)

    def _has_both(self, arm: Array, part: slice) -> Array:
        return cast(Array, self.permitted[part] & of_arm(self.permitted[part], arm[..., None]))

    def _weight_of(self, marked: Callable[[slice], Array]) -> Array:
        """For each arm, the weight of the sites that are marked for it."""
        return np.asarray(sum((self.weights[part] * marked(part)).sum(-2) for part in self.reports.parts()))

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
