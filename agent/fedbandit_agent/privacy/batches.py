"""Under `[privacy]`: each arm's rewards wait in a batch, whose sum is released once, with noise.

Each reward is in one release, and can move that one by at most `steps`. The policy and the reports see only releases.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, cells_of, flat, ratio
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.privacy import next_batch, steps
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.tally import Tally

from ..site_statistic import SiteStatistic, Step
from ..situation import Situation
from .noise import secret_noise


@dataclass(frozen=True)
class Batches(SiteStatistic):
    name: ClassVar[str] = "batches"

    waiting: Array
    """How many rewards each arm's open batch holds."""
    waiting_steps: Array
    """The sum of the open batch's rewards, in steps."""
    released: Array
    """How many rewards have been released in all."""
    released_means: Array
    """The noisy mean of the released rewards."""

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

    def advance(self, step: Step) -> None:
        """Release the batches that are full."""
        spec = step.situation.spec
        assert spec.privacy
        if not (full := self.waiting >= next_batch(spec.privacy.epsilon, self.released)).any():
            return
        (low, high), noise = spec.reward.bounds, step.simulated_noise or secret_noise(spec)
        noisy = (self.waiting_steps[full] + noise(full, self.released)) * ((high - low) / steps(spec))
        totals = (self.released * self.released_means)[full] + self.waiting[full] * low + noisy
        self.released[full] += self.waiting[full]
        self.released_means[full] = ratio(totals, self.released[full])
        # What has been released must never be released again, as it would be after a takeover.
        for each in (self, cast(Batches, step.unreported.get(self.name, self))):
            each.waiting[full] = each.waiting_steps[full] = 0.0

    def inform(self, situation: Situation) -> None:
        """The policy sees only releases. A reward that waits in a batch teaches it no more than one that is pending."""
        situation.tally = self.released_tally(situation.spec).signed(situation.spec.reward.sign)
        situation.pending = situation.pending + self.waiting

    def released_tally(self, spec: Spec) -> Tally:
        return Tally.filled(self.released.copy(), self.released_means, np.nan, spec)

    def going_on_from(self, reported: Tally) -> Self:
        return replace(self, released=reported.counts.copy(), released_means=reported.means.copy())
