"""Under `[privacy]`: each arm's rewards wait, until a sum of some is released once, with noise. `epochs` says when.

Each reward is in one release, and can move that one by at most `steps`. The policy and the reports see only releases.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array, cells_of, flat, ratio
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.privacy import bounded_variances, noisy_variances, release_variance, steps
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.tally import Tally

from ..site_statistic import SiteStatistic, Step
from ..situation import Situation
from .noise import secret_noise


@dataclass(frozen=True)
class Batches(SiteStatistic):
    name: ClassVar[str] = "batches"

    waiting: Array
    """How many of each arm's rewards have not been released."""
    waiting_steps: Array
    """The sum of those rewards, in steps."""
    released: Array
    """How many rewards have been released in all."""
    released_means: Array
    """The noisy mean of the released rewards."""
    releases: Array
    """How many releases that mean is made of."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.privacy is not None

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        """Fill in the outcomes' `steps`."""
        low, high = spec.reward.bounds
        outcomes.steps = np.rint((outcomes.rewards - low) / ((high - low) / steps(spec))).clip(0, steps(spec))

    def add(self, outcomes: Outcomes) -> None:
        assert outcomes.steps is not None
        seen = ~np.isnan(outcomes.rewards)
        cells = cells_of(self.waiting, outcomes.arms)[seen]
        np.add.at(flat(self.waiting), cells, 1.0)
        np.add.at(flat(self.waiting_steps), cells, outcomes.steps[seen])

    def release(self, counts: Array, sums: Array, step: Step) -> Array:
        """Release so many of each arm's waiting rewards, whose sum in steps is given. It gives their noisy means."""
        spec, marked, totals = step.situation.spec, counts > 0, np.zeros(counts.shape)
        if not marked.any():
            return totals
        (low, high), noise = spec.reward.bounds, step.simulated_noise or secret_noise(spec)
        totals[marked] = counts[marked] * low + (sums[marked] + noise(marked, self.released)) * (
            (high - low) / steps(spec)
        )
        means = ratio(self.released * self.released_means + totals, self.released + counts)
        np.copyto(self.released_means, means, where=marked)
        self.released[...] += counts
        self.releases[...] += marked
        self.waiting[...] -= counts
        self.waiting_steps[marked] -= sums[marked]
        # What has been released must never be released again, as it would be after a takeover.
        if isinstance(unreported := step.unreported.get(self.name), Batches):
            unreported.waiting[marked] = unreported.waiting_steps[marked] = 0.0
        return ratio(totals, counts)

    def inform(self, situation: Situation) -> None:
        """The policy sees only releases. A reward that waits in a batch teaches it no more than one that is pending."""
        situation.tally = self.released_tally(situation.spec).signed(situation.spec.reward.sign)
        situation.pending = situation.pending + self.waiting

    def released_tally(self, spec: Spec) -> Tally:
        variances = noisy_variances(spec, self.released, self.released_means, self.releases)
        return Tally.filled(self.released.copy(), self.released_means, variances, spec)

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        counts, means, variances = reported[Tally.name]
        releases = np.maximum(counts * (variances - bounded_variances(spec, means)) / release_variance(spec), 0.0)
        return replace(self, released=counts.copy(), released_means=means.copy(), releases=releases.round())
