"""What the context's model says: which arm suits which category, and what choosing by context has earned."""

from typing import Any

import numpy as np

from ....arrays import NO_ARM, Array, numbers
from ...context.linear import Linear
from ...context.regression import Regression
from ..comparisons import Comparer
from ..intervals import LEAST_REWARDS, standard_errors_wide
from ..standing import best_among

_RHO = 1000.0
_FEW = 10
"""A category with fewer rewards has no best arm."""


def visitor_figures(comparer: Comparer) -> dict[str, Any] | None:
    spec, shared = comparer.spec, comparer.view.statistics.get(Linear.name)
    if not spec.context:
        return None
    if not shared or not shared["sums"].any():
        return {"categories": [], "gain": None}
    model = Regression.fit(spec, Linear.from_view(spec, shared).about_zero())
    tried = comparer.eligible & (model.products[:, 0, 0] > 0)
    return {"categories": _categories(comparer, model, tried), "gain": _gain(comparer, model, tried)}


def _categories(comparer: Comparer, model: Regression, tried: Array) -> list[dict[str, Any]]:
    """Each arm's value for the average visitor of a category, whose columns are a row of Σ x·xᵀ."""
    spec, features, everyone, rows = comparer.spec, model.features, model.products.sum(0), []
    for feature, first in zip(features.categorical.tolist(), features.first_columns.tolist(), strict=True):
        for column, category in enumerate([*features.categories[feature], None], first):
            if (count := everyone[column, column]) > 0:
                values = (model.predict(everyone[column] / count)[0] + model.mean).clip(*spec.reward.bounds)
                best = int(best_among(spec, values, tried & (count >= _FEW)))
                rows.append(
                    {
                        "feature": features.names[feature],
                        "category": category,
                        "decisions": round(count),
                        "best": None if best == NO_ARM else spec.arms[best],
                        "estimates": numbers(np.where(model.products[:, 0, 0] > 0, values, np.nan)),
                    }
                )
    return rows


def _gain(comparer: Comparer, model: Regression, tried: Array) -> dict[str, Any] | None:
    """Against an arm: Σ (r - that arm's value for the visitor) / n, over the decisions that chose another arm.

    The best single arm is not known, so each bound is the least favourable of all arms'.
    """
    spec, sums = comparer.spec, model.products[:, 0]
    if (count := sums[:, 0].sum()) < LEAST_REWARDS or not tried.any():
        return None
    own_errors = np.einsum("ai,aij,aj->a", sums, model.covariances, sums)
    others = sums.sum(0) - sums
    errors = np.sqrt(np.einsum("ai,aij,aj->a", others, model.covariances, others) + own_errors.sum() - own_errors)
    gains = -(model.weights @ sums.sum(0)) / count * spec.reward.sign
    radii = errors / count * standard_errors_wide(spec, np.array(count), _RHO)
    value, *bounds = (float(each[tried].min()) * spec.reward.sign for each in (gains, gains - radii, gains + radii))
    against = spec.arms[int(np.where(tried, gains, np.inf).argmin())]
    return {"value": value, "low": min(bounds), "high": max(bounds), "against": against}
