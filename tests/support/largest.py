"""A toy statistic: each arm's largest reward. `docs/architecture.md` shows this file."""

from dataclasses import dataclass

import numpy as np

from fedbandit_protocol.statistics.statistic import Statistic


@dataclass(frozen=True)
class Largest(Statistic):
    name = "largest"
    blank = np.nan

    rewards: np.ndarray

    @classmethod
    def needed(cls, spec):
        return spec.reward.kind == "real"

    def add(self, outcomes):
        _, trial, agent = np.indices(outcomes.arms.shape)
        np.fmax.at(self.rewards, (trial, agent, outcomes.arms), outcomes.rewards)

    def merged(self, other):
        return Largest(np.fmax(self.rewards, other.rewards))
