"""From all sites' sums to a visitor's weights."""

from dataclasses import dataclass

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.regression import Regression

from .numbers import Numbers

MANY_ARMS = 64
_HALVINGS = 10
_LEAST_VARIANCE = 1e-200
_MODELS_WORTH = 2
_LEAST_EXPONENT = -600
"""An arm on offer keeps some chance, by which the evidence tells it from one that was not."""


@dataclass(frozen=True)
class RegressionRule:
    """`thompson`'s rule with `[context]`. An arm that lies z errors behind the visitor's best has the weight

        damping · exp(-z² / 2·width²)

    Every visitor needs weights of their own, and the exact chances would take several times as long.
    """

    model: Regression
    numbers: Numbers
    sign: float
    width: float
    damping: Array
    changes: tuple[Array | float, Array | float] = 0.0, 0.0
    """How far each arm's rewards have lately lain from the model, and the variance of that."""

    def __call__(self, context: Array, allowed: Array) -> Array:
        values, variances = map(np.add, self._beliefs(context), self.changes)
        behind = (self.sign * values).max(-1, keepdims=True, where=allowed, initial=-np.inf) - self.sign * values
        exponents = -(behind**2) / np.maximum(2 * self.width**2 * variances, _LEAST_VARIANCE)
        weights: Array = np.exp(np.maximum(exponents, _LEAST_EXPONENT)) * self.damping
        return _in_few_sizes(weights, allowed) if weights.shape[-1] > MANY_ARMS else weights

    def _beliefs(self, context: Array) -> tuple[Array, Array]:
        """Each arm's value for the visitor, less the model's mean, and its variance. For a far value of a number,
        the model counts as two rewards beside those of the visitors who had such a value."""
        model, places, clipped = self.model, self.model.features.numbers, context.copy()
        clipped[..., places] = self.numbers.clipped(numbers := context[..., places])
        values, variances = model.predict(model.features.as_columns(clipped, model.scaling))
        if (found := self.numbers.of_far_values(numbers)) is None:
            return values, variances
        far, counts, totals = found
        own = (_MODELS_WORTH * values + totals - counts * model.mean) / (_MODELS_WORTH + counts)
        return np.where(far, own, values), np.where(far, model.noise / (_MODELS_WORTH + counts), variances)


def _in_few_sizes(weights: Array, allowed: Array) -> Array:
    """Each is rounded to the largest one's half, quarter and so on, or else to all but nothing. An open decision
    keeps every arm's probability, which then takes a few bits."""
    halvings = np.round(np.log2(weights.max(-1, keepdims=True, where=allowed, initial=0.0) / weights)).clip(0, None)
    return np.asarray(np.where(halvings <= _HALVINGS, np.exp2(-halvings), np.exp(_LEAST_EXPONENT)))
