"""The truth that regret is measured against: the sites' true means, combined as the objective says."""

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.experiment.spec import Spec


def true_values(spec: Spec, means: Array, observes: Array) -> Array:
    """Each arm's true value, (trials, 1, arms), from the (trials, agents, arms) means. `personal` uses `sites` here.

    Under `pooled`, only the sites that observe an arm have a say in it. A pair with no true mean (NaN) has none.
    """
    weights = np.isfinite(means) * 1.0
    if spec.objective in ("traffic", "pooled"):
        weights = weights / np.array([[agent.gap] for agent in spec.agents or []])
    if spec.objective == "pooled":
        weights = weights * observes
    return ratio((weights * np.nan_to_num(means)).sum(1, keepdims=True), weights.sum(1, keepdims=True), np.nan)


def true_best(spec: Spec, means: Array, observes: Array) -> list[str]:
    """Each trial's best arm."""
    return [spec.arms[i] for i in np.nanargmax(true_values(spec, means, observes)[:, 0] * spec.reward.sign, axis=-1)]


def regret_per_pull(spec: Spec, means: Array, observes: Array, own_share: float | None = None) -> Array:
    """What one pull costs, (trials, 1 or agents, arms): the true best mean less the pulled arm's.

    `own_share` overrides the objective with `pf-ucb`'s mix of the site's own mean and the mean of all sites' means.
    """
    values = true_values(spec, means, observes)
    if own_share is not None:
        values = own_share * means + (1 - own_share) * means.mean(1, keepdims=True)
    elif spec.objective == "personal":
        values = np.where(np.isfinite(means), means, values)
    values = values * spec.reward.sign
    costs: Array = np.nan_to_num(np.nanmax(values, axis=-1, keepdims=True) - values)
    return costs
