"""Under `[privacy]`: evidence from noisy releases.

A policy keeps its probabilities for an epoch. Decisions with the same probabilities are a plain randomised trial, in
which a trend moves all arms alike. So their rewards gather in a slot, and at the epoch's end each arm's are released
together. With n and x an arm's count and noisy mean, ν the variance of the noise, and σ² that of a reward:

    e = σ²/n + ν/n²        W += w        D += w·(x_k - x_j)        V += w²·(e_k + e_j)

V takes σ² from each arm's own mean, and M from both arms'. The weight w is the inverse of e_k + e_j with the σ² of
earlier releases, on the scale of decisions.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, over_arms, ratio, widened
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.privacy import bounded_variances, epoch_length, first_batch, next_batch, release_variance
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.statistics.levels import Levels
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.pairs import PairSums

from ..site_statistic import SiteStatistic, Step
from .batches import Batches

_SLOTS = 8
"""Narrowed decisions have probabilities of their own, and those of two epochs may close in turns."""
_LEAST_PART = 0.5
"""An arm needs this part of a first batch in a slot to be released with it."""


@dataclass(frozen=True)
class Epochs(SiteStatistic):
    """Its rewards are a part of those that wait in `Batches`. The rest of those enter no evidence."""

    name: ClassVar[str] = "epochs"
    needs_probabilities: ClassVar[bool] = True

    tables: Array
    counts: Array
    steps: Array
    """Each slot's probabilities, its rewards' count, and their sum in steps, (..., slots, arms)."""
    began: Array
    """How many rewards the site had had before each slot's first, (..., slots)."""
    seen: Array
    """How many it has had now, (..., 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Batches.needed(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        tables, counts, steps = np.zeros((3, *rows, _SLOTS, len(spec.arms)))
        return cls(tables, counts, steps, np.zeros((*rows, _SLOTS)), np.zeros((*rows, 1)))

    def widened(self, arms: int) -> Self:
        tables, counts, steps = (widened(each, arms) for each in (self.tables, self.counts, self.steps))
        return type(self)(tables, counts, steps, self.began, self.seen)

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        return self.map(np.zeros_like)

    def add(self, outcomes: Outcomes) -> None:
        assert outcomes.steps is not None
        rewarded, known = outcomes.rewards == outcomes.rewards, outcomes.with_probabilities()
        before = self.seen[..., 0] + rewarded.cumsum(0) - rewarded
        self.seen[..., 0] += rewarded.sum(0)
        for place in dict.fromkeys(outcomes.tables[known.any((1, 2))].tolist()):
            table, own = outcomes.probabilities[place], outcomes.tables == place
            used = self.counts.any(-1)
            same = used & (self.tables == table[..., None, :]).all(-1)
            slots = np.where(same.any(-1), same.argmax(-1), used.argmin(-1))
            taken = known[own] & ((table > 0).sum(-1) > 1) & (same | ~used).any(-1)
            new = taken.any(0) & ~same.any(-1)
            self.tables[new, slots[new]] = table[new]
            self.began[new, slots[new]] = np.where(taken, before[own], np.inf).min(0)[new]
            _, trial, agent = np.nonzero(taken)
            cells = trial, agent, slots[trial, agent], outcomes.arms[own][taken]
            np.add.at(self.counts, cells, 1.0)
            np.add.at(self.steps, cells, outcomes.steps[own][taken])

    def advance(self, step: Step) -> None:
        """Release the slots whose epochs have ended, and then the batches that are full; at the last step, all."""
        spec, batches = step.situation.spec, step.of(Batches)
        evidence = step.of(Evidence)
        assert spec.privacy
        self.seen[...] = over_arms(batches.released + batches.waiting)
        ended = self.counts.any(-1) & ((self.seen >= self.began + epoch_length(spec, self.began)) | step.is_last)
        for slot in np.flatnonzero(ended.any((0, 1))).tolist():
            counts, steps = (each[..., slot, :] * ended[..., slot, None] for each in (self.counts, self.steps))
            self.counts[..., slot, :] -= counts
            self.steps[..., slot, :] -= steps
            # A few rewards would be mostly noise, and an arm alone is no comparison. They wait for their batch.
            enough = counts >= first_batch(spec.privacy.epsilon) * _LEAST_PART
            released = counts * (enough & (over_arms(enough) > 1))
            level = ratio(over_arms(batches.released * batches.released_means), over_arms(batches.released), np.nan)
            _add_evidence(evidence, spec, over_arms(counts), released, batches.release(released, steps, step), level)
        rest, steps = batches.waiting - self.counts.sum(-2), batches.waiting_steps - self.steps.sum(-2)
        least = 1 if step.is_last else next_batch(spec.privacy.epsilon, batches.released)
        batches.release(full := rest * (rest >= least), steps, step)
        evidence.rewards[...] += over_arms(full)


def _add_evidence(evidence: Evidence, spec: Spec, decisions: Array, counts: Array, means: Array, level: Array) -> None:
    """`counts` and `means` are one slot's releases, and `level` the mean of all earlier ones, if there are any."""
    (low, high), inverse = spec.reward.bounds, ratio(np.ones(1), counts)
    noise, most = release_variance(spec) * inverse**2, (high - low) ** 2 / 4
    usual = np.fmax(np.nan_to_num(bounded_variances(spec, level), nan=most), most / 100)[..., None]
    errors = bounded_variances(spec, means) * inverse + noise

    def paired(values: Array) -> tuple[Array, Array]:
        """Of each arm and each anchor, to broadcast to (..., anchors, arms)."""
        return values[..., None, :], np.take_along_axis(values, evidence.anchors, -1)[..., None]

    (own, other), both_inverse, both_noise = paired(counts), np.add(*paired(inverse)), np.add(*paired(noise))
    anchors = evidence.anchors[..., None]
    usable = (own * other > 0) & (anchors != NO_ARM) & (anchors != np.arange(counts.shape[-1]))
    weights = ratio(4.0 * usable, both_inverse + both_noise / usual)
    together = bounded_variances(spec, ratio(np.add(*paired(counts * means)), own + other))
    sums = PairSums(
        weights=weights,
        differences=weights * np.subtract(*paired(means)),
        seen=weights**2 * np.add(*paired(errors)),
        expected=weights**2 * (together * both_inverse + both_noise),
    )
    evidence.sums[...] += np.stack(sums, axis=-2)
    covered = decisions * (counts > 0)
    evidence.levels[...] += np.stack(Levels(covered, covered * means, covered**2 * errors, 0 * counts, counts), axis=-2)
    evidence.rewards[...] += over_arms(counts)
