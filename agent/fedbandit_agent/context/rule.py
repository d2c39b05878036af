"""`thompson` with `[context]`: from a fitted regression to each visitor's weights."""

import math

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms
from fedbandit_protocol.context.regression import Regression

from ..policies.base import RuleWithLists
from ..policies.thompson.probabilities import with_floor

_LEAST_VARIANCE = 1e-200
_MOST_KEPT_NUMBERS = 2**18


class RegressionRule(RuleWithLists):
    """An arm that lies z errors behind the visitor's best has the weight damping·exp(-z²/2w²), where w is the width.

    Every visitor needs probabilities of their own, and with the quadrature a decision would take several times as long.
    Larger is better in the model's values.
    """

    def __init__(self, model: Regression, width: float, damping: Array, floor: float) -> None:
        self._model, self._factor, self._damping, self._floor = model, 2 * width**2, damping, floor
        self._single_row: _SingleRow | None = None

    def __call__(self, context: Array, allowed: Array) -> Array:
        model = self._model
        values, variances = model.predict(model.features.as_columns(context, model.scaling))
        behind = np.maximum.reduce(values, -1, keepdims=True, where=allowed, initial=-np.inf) - values
        weights: Array = np.exp(-behind * behind / (self._factor * variances).clip(_LEAST_VARIANCE)) * self._damping
        weights *= allowed
        return with_floor(weights / over_arms(weights), allowed, self._floor)

    def for_one(self, context: list[float], allowed: list[int]) -> list[float]:
        row = self._single_row = self._single_row or _SingleRow(self._model, self._damping)
        (values, variances), factor, damping = row.predict(context), self._factor, row.damping
        best = max([values[arm] for arm in allowed])
        weights = [
            math.exp(-(behind := best - values[arm]) * behind / (v if v > _LEAST_VARIANCE else _LEAST_VARIANCE))
            * damping[arm]
            for arm in allowed
            for v in (factor * variances[arm],)
        ]
        if not self._floor:
            return weights
        floor = min(self._floor, 1 / len(allowed))
        rest = max(1 - floor * len(allowed), 0.0) / sum(weights)
        return [floor + rest * weight for weight in weights]


class _SingleRow:
    """A real site's model, laid out for one visitor at a time.

    Most of a visitor's columns are 0, so it keeps the part of the model that each mix of categories needs.
    """

    def __init__(self, model: Regression, damping: Array) -> None:
        features, (centres, scales, self._reach) = model.features, model.scaling
        self.damping: list[float] = damping.ravel().tolist()
        self._count, (*_, arms, size) = len(features.numbers), model.weights.shape
        self._numbers = [*zip(*(each.ravel().tolist() for each in (features.numbers, centres, scales)), strict=True)]
        self._categories = [*zip(features.categorical.tolist(), features.first_columns.tolist(), strict=True)]
        self._weights, self._covariances = model.weights.reshape(arms, size), model.covariances.reshape(arms, -1)
        self._parts: dict[tuple[float, ...], Array] = {}

    def predict(self, coded: list[float]) -> tuple[list[float], list[float]]:
        """`Features.as_columns`, and then `Regression.predict`."""
        reach, x, ones = self._reach, [1.0], []
        for feature, centre, scale in self._numbers:
            if -reach <= (away := (coded[feature] - centre) * scale) <= reach:
                x.append(away)
            elif away == away:
                x.append(math.copysign(reach, away))
            else:
                ones.append(len(x) + self._count)
                x.append(0.0)
        for feature, first in self._categories:
            if (place := coded[feature]) == place:
                ones.append(first + place)
        part = self._parts.get(key := tuple(ones))
        columns = np.array(x + [1.0] * len(ones))
        products = (self._part_for(key) if part is None else part).dot(columns)
        arms = len(self.damping)
        return products[:arms].tolist(), products[arms:].reshape(arms, -1).dot(columns).tolist()

    def _part_for(self, ones: tuple[float, ...]) -> Array:
        """For the constant, the numbers and those columns: each arm's θ, and then the rows of each arm's covariance."""
        used = np.array([*range(1 + self._count), *ones], np.intp)
        cells = (used[:, None] * self._weights.shape[-1] + used).ravel()
        part = np.concatenate([self._weights.take(used, 1), self._covariances.take(cells, 1).reshape(-1, len(used))])
        if len(self._parts) * part.size < _MOST_KEPT_NUMBERS:
            self._parts[ones] = part
        return part
