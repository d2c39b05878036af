"""The truth that a run is measured against: the sites' true means, combined as the objective says."""

from collections.abc import Sequence

import numpy as np

from fedbandit_agent.sources import Rewards
from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.experiment.spec import Spec

_ROUNDING = 1e-9
"""True values that differ by less than this part of the largest mean are equal."""


class Truth:
    """`rewards` holds each opened source, with its agents' positions. `observes` is (trials, agents, arms).

    `own_share` overrides the objective with `pf-ucb`'s mix of the site's own mean and the mean of all sites' means.
    """

    def __init__(
        self,
        spec: Spec,
        rewards: Sequence[tuple[Sequence[int], Rewards]],
        observes: Array,
        own_share: float | None = None,
    ) -> None:
        self._spec, self._rewards, self._observes, self._own_share = spec, rewards, observes, own_share
        self.change_rounds = [t for t in rewards[0][1].change_rounds if t <= (spec.horizon or 0)]

    def visitors_regrets(self) -> Array | None:
        """Each agent's so far, (trials, agents), if the source keeps that itself."""
        regrets = np.zeros(self._observes.shape[:2])
        for positions, rewards in self._rewards:
            if rewards.regret is None:
                return None
            regrets[:, positions] = rewards.regret
        return regrets

    def means(self, t: int) -> Array:
        """Each site's in round t, (trials, agents, arms); NaN for a pair without one."""
        means = np.empty(self._observes.shape)
        for positions, rewards in self._rewards:
            rewards.go_to(t)
            means[:, positions] = rewards.means
        return means

    def values(self, t: int) -> Array:
        """Each arm's true value in round t, (trials, 1, arms). `personal` uses `sites` here.

        Under `pooled`, only the sites that observe an arm have a say in it.
        """
        spec, means = self._spec, self.means(t)
        weights = np.isfinite(means) * 1.0
        if spec.objective in ("traffic", "pooled"):
            weights = weights / np.array([[agent.gap] for agent in spec.agents or []])
        if spec.objective == "pooled":
            weights = weights * self._observes
        return ratio((weights * np.nan_to_num(means)).sum(1, keepdims=True), weights.sum(1, keepdims=True), np.nan)

    def best(self, t: int) -> list[str]:
        """Each trial's best arm in round t."""
        return [self._spec.arms[i] for i in np.nanargmax(self.values(t)[:, 0] * self._spec.reward.sign, axis=-1)]

    def is_the_one_best(self, t: int, arms: Array) -> Array:
        """Whether each trial's arm is better in round t than every other arm in play."""
        values = self.values(t)[:, 0] * self._spec.reward.sign
        level = values[np.arange(len(arms)), arms] - _ROUNDING * np.nanmax(np.abs(self.means(t)), axis=(1, 2))
        alone: Array = ((values >= level[:, None]) & self._spec.in_play).sum(-1) == 1
        return alone

    def regret_per_pull(self, t: int) -> Array:
        """What one pull costs in round t, (trials, 1 or agents, arms): the true best mean less the pulled arm's."""
        means, values = self.means(t), self.values(t)
        if self._own_share is not None:
            values = self._own_share * means + (1 - self._own_share) * means.mean(1, keepdims=True)
        elif self._spec.objective == "personal":
            values = np.where(np.isfinite(means), means, values)
        values = values * self._spec.reward.sign
        costs: Array = np.nan_to_num(np.nanmax(values, axis=-1, keepdims=True) - values)
        return costs
