"""From all sites' sums to a visitor's weights."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.context.regression import Regression

from ..situation import Situation

_LEAST_VARIANCE = 1e-200


def context_sums(s: Situation) -> Array:
    """With `[context]`, all agents' sums about zero: the last view's, plus this one's since."""
    own, others = cast(Linear, s.shared[Linear.name]), s.per_view(_other_agents_sums)
    return own.sums if others is None else own.with_others(s.spec, others)


def _other_agents_sums(s: Situation) -> Linear | None:
    sent, shared = cast(Linear | None, s.shared_sent.get(Linear.name)), s.view.statistics.get(Linear.name)
    return None if sent is None or shared is None else sent.others(s.spec, shared)


@dataclass(frozen=True)
class RegressionRule:
    """`thompson`'s rule with `[context]`. An arm that lies z errors behind the visitor's best has the weight

        damping · exp(-z² / 2·width²)

    Every visitor needs weights of their own, and the exact chances would take several times as long.
    """

    model: Regression
    """Larger is better in its values."""
    width: float
    damping: Array

    def __call__(self, context: Array, allowed: Array) -> Array:
        model = self.model
        values, variances = model.predict(model.features.as_columns(context, model.scaling))
        behind = values.max(-1, keepdims=True, where=allowed, initial=-np.inf) - values
        weights: Array = (
            np.exp(-(behind**2) / np.maximum(2 * self.width**2 * variances, _LEAST_VARIANCE)) * self.damping
        )
        return weights
