"""How much each arm's reward differs from another's, with intervals: from the evidence, or else from the means.

Arrays of the sites are (..., agents, arms), and what comes of them (..., arms). The first axes are trials.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from ..aggregation.aggregate import add_up, make_view
from ..aggregation.sums import median_decisions, reference_figures, site_weights
from ..arrays import NO_ARM, Array, of_arm, ratio
from ..experiment.spec import Spec
from ..messages.view import FIELDS, View
from ..reports.report_arrays import ReportArrays
from ..statistics.evidence import Evidence
from ..statistics.gain import Gain
from ..statistics.intervals import has_enough_rewards, intervals, standard_errors_wide
from ..statistics.levels import Levels
from ..statistics.pairs import PairSums
from ..statistics.shared_keys import SharedKeys
from ..statistics.tally import Tally
from ..statistics.zeros import Zeros
from .guardrails import GuardrailMarks, Guardrails
from .rare import over_sites, unseen_size

NEARLY_ALL = 0.98
"""Sites with this part of the objective's weight speak for all, so that a newcomer holds nothing up."""
_RHO, _METRIC_RHO = 1000.0, 100.0
"""Of the `boundary`."""
_DEVIATIONS = 4
_TRUSTED = 3000
_SHOWN = 10
"""Rewards that are mostly 0 must have had so many others to show their noise."""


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

    `permitted` marks the arms that each site both observes and is allowed. `present` marks the sites that have not
    gone, (agents, 1): the others' rewards count, but nothing waits for them. `of_metric` if the tally is a metric's.
    """

    def __init__(
        self,
        spec: Spec,
        view: View,
        reports: ReportArrays,
        permitted: Array,
        restarts: Restarts | None = None,
        marks: GuardrailMarks | None = None,
        present: Array | bool = True,
        of_metric: bool = False,
    ) -> None:
        self.marks, self._of_metric = marks or GuardrailMarks(), of_metric
        self.present = np.broadcast_to(present, (*reports.decisions.shape, 1))
        self.spec, self.view, self.reports, self.restarts = spec, view, reports, restarts or Restarts()
        self.permitted = np.broadcast_to(permitted, reports.tally.counts.shape)
        evidence = cast(Evidence | None, reports.statistics.get(Evidence.name))
        # Where no site has all arms, some pairs never meet, and only `pooled` can bridge that, by the means.
        meet = spec.objective != "pooled" or (permitted | ~spec.in_play).all(-1).any()
        comes_in_batches = bool(spec.privacy or spec.context)
        gathered = evidence is not None and (evidence.rewards.any() or np.any(self.restarts.number) or comes_in_batches)
        self.evidence = evidence if meet and gathered else None
        """None if the means must judge."""
        self._site_sums: dict[object, SiteSums] = {}

    def of_trial(self, trial: int) -> "Comparer":
        restarts = Restarts(*(each[trial] if np.ndim(each) else each for each in self.restarts))
        view = self.view.map(lambda values: values[trial])
        return Comparer(
            self.spec, view, self.reports[trial], self.permitted[trial], restarts, self.marks.of_trial(trial)
        )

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
        could = self._weight_of(lambda part: (self.reports.tally.counts[part] > 0) | self.present[part])
        return cast(Array, (tried >= NEARLY_ALL * could) & (self.view["counts"] > 0))

    @cached_property
    def guardrails(self) -> Guardrails:
        return Guardrails(self.spec, self.reports, self.marks, self.repeats)

    @cached_property
    def eligible(self) -> Array:
        """A mask of the arms in play that are not past a guardrail."""
        eligible = np.broadcast_to(self.spec.in_play, self.view["counts"].shape)
        for breach in self.guardrails.breaches.values():
            eligible = eligible & ~breach.sure
        return eligible

    @cached_property
    def pooled(self) -> Tally:
        """Of all sites' rewards together."""
        return reduce(Tally.merged, (over_sites(self.reports.tally[part]) for part in self.reports.parts()))

    @cached_property
    def unseen(self) -> Array:
        """Each arm's `unseen_size`. Private evidence allows for the whole range already."""
        if self.spec.privacy and self.spec.reward.kind == "real":
            return np.zeros(self.view["counts"].shape)
        zeros = self.reports.statistics.get(Zeros.name)
        counts = zeros.counts.sum(-2) if isinstance(zeros, Zeros) else 0.0
        return unseen_size(self.spec.reward, self.pooled, counts, self.spec.in_play)

    @cached_property
    def repeats(self) -> Array:
        """The factor by which variances are too small, as several sites have seen the same sticky keys, (..., 1)."""
        keys = self.reports.statistics.get(SharedKeys.name)
        return keys.repeats() if isinstance(keys, SharedKeys) else np.ones((*self.view["counts"].shape[:-1], 1))

    @cached_property
    def reach(self) -> Array:
        """How far apart two groups of visitors' mean rewards may lie, (..., 1)."""
        (low, high), (counts, means, variances) = self.spec.reward.bounds, self.pooled
        if self.spec.reward.kind == "binary":
            return np.ones((*counts.shape[:-1], 1))
        spread = over_sites(Tally(*(each[..., None] for each in (counts * self.spec.in_play, means, variances))))
        return cast(Array, np.minimum(_DEVIATIONS * np.sqrt(spread.variances), high - low))

    @cached_property
    def uncovered(self) -> Array:
        """With `[context]`, the part of the visitors for whom each arm had all but no chance; and else 0."""
        if not self.spec.context or self.evidence is None:
            return np.zeros(self.view["counts"].shape)
        levels = Levels.of((self.evidence.levels * self.current[..., None]).sum(-3, dtype=float))
        return cast(Array, 1 - ratio(levels.weights, levels.offered, 1.0 if self.spec.floor else 0.0).clip(0.0, 1.0))

    @cached_property
    def intervals(self) -> tuple[Array, Array]:
        """Of each arm's own mean, were that constant. An arm has its own noise once its rewards have shown it."""
        (counts, means, variances), sites = self.pooled, self.reports.tally
        squares = np.einsum("...sa,...sa->...a", sites.counts, sites.variances)
        within = ratio(squares, counts - np.count_nonzero(sites.counts, axis=-2))
        shown = (counts * means**2 >= _SHOWN * (means**2 + variances)) & (within > 0) & (self.unseen == 0)
        noise = np.where(shown, within, self.view["noise"] ** 2 + ratio(self.unseen**2, counts))
        return intervals(self.spec, self.view, np.sqrt(noise), self.repeats)

    def against(self, arm: Array) -> Difference:
        """Every arm's reward less that of `arm`, which is a position for each trial."""
        value, low, high = self._from_means(arm) if self.evidence is None else self._from_evidence(arm)
        unknown = (self.uncovered + of_arm(self.uncovered, arm)) * self.reach if self.spec.context else 0.0
        return self._within_bounds(Difference(value, low - unknown, high + unknown))

    def lacking(self, arm: Array, others: Array) -> Array:
        """A mask of the sites that could have compared `arm` with one of the marked others, and have not."""
        if self.evidence is None:
            return np.zeros(self.reports.decisions.shape, bool)
        parts = self.reports.parts()
        lacks = [
            (self._has_both(arm, part) & others & (self.pair_sums(arm, part).weights == 0)).any(-1) for part in parts
        ]
        return cast(Array, np.concatenate(lacks) & (self.judging & self.present)[..., 0])

    def gain(self) -> Difference | None:
        """D/W of all sites' sums together."""
        if self.evidence is None or Gain.name not in self.reports.statistics:
            return None
        weights, gains, seen, expected = np.moveaxis(cast(Gain, self.reports.statistics[Gain.name]).sums.sum(-2), -1, 0)
        weights, rewards = np.where(weights > 0, weights, np.nan), self.view["counts"][..., self.spec.control]
        unseen = _one_more(self.unseen[..., self.spec.control], rewards, weights)
        variance, ready = np.maximum(seen, expected) / weights**2 + unseen, has_enough_rewards(self.spec, rewards)
        found = self._with_bounds(*(each[..., None] for each in (gains / weights, variance, weights, ready)))
        return self._within_bounds(Difference(*(each[..., 0] for each in found)))

    def _from_means(self, arm: Array) -> Difference:
        estimates, (lower, upper) = self.view["estimates"], self.intervals
        return Difference(estimates - of_arm(estimates, arm), lower - of_arm(upper, arm), upper - of_arm(lower, arm))

    def site_sums(self, arm: Array) -> SiteSums:
        """They take a pass over all reports, and one verdict asks for the same arm's several times."""
        if (key := (arm.shape, arm.tobytes())) not in self._site_sums:
            parts = [SiteSums.of(self.pair_sums(arm, part), self.weights[part]) for part in self.reports.parts()]
            self._site_sums[key] = SiteSums(*np.sum(parts, axis=0))
        return self._site_sums[key]

    def _from_evidence(self, arm: Array) -> Difference:
        sums = self.site_sums(arm)
        could = self._weight_of(lambda part: self._has_both(arm, part) & self._present_or_compared(arm, part))
        return self.from_sums(sums, arm, sums.weights >= NEARLY_ALL * could)

    def from_sums(self, sums: SiteSums, arm: Array, ready: Array | bool = True) -> Difference:
        """With the sites' weights a scaled to add up to 1 over those that have compared the two arms:

            value = Σ a·D/W        variance = max(Σ a²·V/W², Σ a²·M/W²)        size = 1 / Σ(a²/W)

        V alone would not do, as an arm that is seldom chosen hides its variance. Nor would the sites' sums together,
        which would give more weight to a site for splitting its traffic more evenly.
        """
        size = ratio(sums.weights**2, sums.inverse_sizes, np.nan)
        variance = ratio(np.maximum(sums.seen, sums.expected * self._own_noise(arm)), sums.weights**2)
        counts, own = self.view["counts"], of_arm(self.view["counts"], arm)
        variance += _one_more(self.unseen, counts, size) + _one_more(of_arm(self.unseen, arm), own, size)
        enough = has_enough_rewards(self.spec, np.minimum(counts, own))
        return self._with_bounds(ratio(sums.differences, sums.weights, np.nan), variance, size, enough & ready)

    def _own_noise(self, arm: Array) -> Array | float:
        """M gives each of two arms the other's noise, as one that is seldom chosen may not have shown its own. This
        factor takes that back as real rewards show it. With n and v the arms' counts and variances:

            min(1, (1 + 3000/the smaller n)·(v/n + v'/n') / (v'/n + v/n'))
        """
        if self.spec.reward.kind == "binary" or self.spec.privacy:
            return 1.0
        (counts, _, variances), (other_counts, _, other) = self.pooled, self.pooled.map(lambda v: of_arm(v, arm))
        own = ratio(variances * other_counts + other * counts, other * other_counts + variances * counts, 1.0)
        return np.minimum(own * (1 + _TRUSTED / np.maximum(np.minimum(counts, other_counts), 1.0)), 1.0)

    def _has_both(self, arm: Array, part: slice) -> Array:
        return cast(Array, self.permitted[part] & of_arm(self.permitted[part], arm[..., None]))

    def _present_or_compared(self, arm: Array, part: slice) -> Array:
        present = self.present[part]
        return present if present.all() else cast(Array, present | (self.pair_sums(arm, part).weights > 0))

    def _weight_of(self, marked: Callable[[slice], Array]) -> Array:
        """For each arm, the weight of the sites that are marked for it."""
        return np.asarray(sum((self.weights[part] * marked(part)).sum(-2) for part in self.reports.parts()))

    def radius(self, variance: Array, size: Array, of_pairs: bool = False) -> Array:
        """Of an interval that may be looked at all the time, for a figure from so many decisions."""
        # A metric's intervals narrow early, for guardrails. But a level hides the visitors that its arm seldom gets.
        narrows_early = self._of_metric and (of_pairs or not self.spec.chooses_by_context)
        rho = _METRIC_RHO if narrows_early else _RHO
        errors = standard_errors_wide(self.spec, size / self.repeats, rho, of_pairs and not self._of_metric)
        radius: Array = errors * np.sqrt(variance * self.repeats)
        return radius

    def _with_bounds(self, value: Array, variance: Array, size: Array, ready: Array) -> Difference:
        """Real rewards that have all been 0 tell nothing of their scale, and so give no bounds."""
        radius = np.where(ready & (variance > 0), self.radius(variance, size, of_pairs=True), np.nan)
        return Difference(value, value - radius, value + radius)

    def _within_bounds(self, found: Difference) -> Difference:
        low, high = self.spec.reward.bounds
        return Difference(*(np.clip(values, low - high, high - low) for values in found))


def plain_view(spec: Spec, reports: ReportArrays) -> View:
    """With all fields, and no statistics or extras."""
    spec = spec.model_copy(update={"sync": spec.sync.model_copy(update={"extras": {}})})
    return make_view(spec, add_up(spec, reports, reference_figures(spec, reports, float(reports.at.max()))), FIELDS)


def _one_more(unseen: Array, rewards: Array, size: Array) -> Array:
    """The variance that one more rare reward would add, so that a run of like ones is not taken for certain."""
    return (unseen / np.maximum(np.fmin(rewards, size), 1.0)) ** 2
