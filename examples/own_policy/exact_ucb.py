"""A policy of your own: UCB on the mean of the sites' means, with that mean's exact variance.

The variance is σ²/N² times the sum over sites of 1/n. No view holds that sum, so each site shares its 1/n as an extra.
"""

from typing import ClassVar

import numpy as np

from fedbandit import Policy, Situation


def inverse(counts):
    return 1 / np.maximum(counts, 1)


class ExactUcb(Policy):
    view_fields: ClassVar[tuple[str, ...]] = ("means",)

    width: float = 2.0  # a setting, under [policy]

    def extras(self, s: Situation):
        return {"inverse_counts": inverse(s.tally.counts)}

    def probabilities(self, s: Situation):
        # Arms are the last axis. An agent passes one row, and the simulator thousands.
        pulls = s.tally.counts + s.pending
        others = np.maximum(s.view.extras["inverse_counts"] - inverse(s.sent.counts), 0)
        deviation = s.spec.reward.scale * np.sqrt(others + inverse(pulls)) / s.agents
        means = np.where(np.isnan(s.view["means"]), s.tally.means, s.view["means"])
        index = means + deviation * np.sqrt(self.width * np.log(s.t))
        index = np.where((pulls == 0) & s.observes, np.inf, index)
        index = np.where(s.allowed, index, -np.inf)
        return index == index.max(-1, keepdims=True)  # a mask: one of these, at random
