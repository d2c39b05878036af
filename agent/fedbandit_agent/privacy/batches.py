"""Under `[privacy]`: each arm's rewards wait in a batch, whose sum is released once, with noise.

Each reward is in one release, and can move that one by at most `steps`. The policy and the reports see only releases.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, ratio, widened
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.privacy import next_batch, steps
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.tally import Tally

from ..site_statistic import SiteStatistic, Step


@dataclass(frozen=True)
class Batches(SiteStatistic):
    name: ClassVar[str] = "batches"

    waiting: Array
    waiting_steps: Array
    """The rewards in the open batch, and their sum in steps."""
    released: Array
    released_means: Array
    """The rewards in all releases, and their noisy mean."""
    scale: Array
    """The reward's `min`, the size of a step, and the most steps, (..., 3)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.privacy is not None

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        (low, high), arrays = spec.reward.bounds, np.zeros((4, *rows, len(spec.arms)))
        return cls(*arrays, scale=np.full((*rows, 3), [low, (high - low) / steps(spec), steps(spec)]))  # type: ignore[misc]

    def widened(self, arms: int) -> Self:
        per_arm = {name: widened(values, arms) for name, values in vars(self).items() if name != "scale"}
        return replace(self, **per_arm)

    def add(self, outcomes: Outcomes) -> None:
        (low, step, most), (trials, agents, arms) = self.scale[0, 0], self.waiting.shape
        seen, rows = outcomes.rewards == outcomes.rewards, np.arange(trials * agents).reshape(trials, agents)
        cells = (rows * arms + outcomes.arms)[seen]
        np.add.at(self.waiting.reshape(-1), cells, 1.0)
        np.add.at(self.waiting_steps.reshape(-1), cells, np.rint((outcomes.rewards[seen] - low) / step).clip(0, most))

    def advance(self, step: Step) -> None:
        privacy, (low, size, _) = step.situation.spec.privacy, self.scale[0, 0]
        assert privacy
        if not (full := self.waiting >= next_batch(privacy.epsilon, self.released)).any():
            return
        noisy = self.waiting_steps[full] + step.noise(full, self.released)
        totals = (self.released * self.released_means)[full] + self.waiting[full] * low + noisy * size
        self.released[full] += self.waiting[full]
        self.released_means[full] = ratio(totals, self.released[full])
        # What has been released must never be released again, as it would be after a takeover.
        for each in (self, cast(Batches, step.own_news.get(self.name, self))):
            each.waiting[full] = each.waiting_steps[full] = 0.0

    def tally(self, spec: Spec) -> Tally:
        return Tally.filled(self.released.copy(), self.released_means, np.nan, spec)

    def going_on_from(self, reported: Tally) -> Self:
        return replace(self, released=reported.counts.copy(), released_means=reported.means.copy())
