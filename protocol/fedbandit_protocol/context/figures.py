"""What the context's model says: which arm suits which category, and what choosing by context has earned."""

from typing import Any

import numpy as np

from ..arrays import Array, numbers
from ..experiment.spec import Spec
from ..messages.view import View
from ..statistics.intervals import LEAST_REWARDS, standard_errors_wide
from .linear import Linear
from .regression import Regression

_RHO = 1000.0
_FEW = 10
"""A category with fewer rewards has no best arm."""


def context_figures(spec: Spec, view: View, eligible: Array) -> dict[str, Any] | None:
    """The `context` of a status. `eligible` marks the arms that may be named as best."""
    shared = view.statistics.get(Linear.name)
    if not spec.context:
        return None
    if not shared or not shared["sums"].any():
        return {"categories": [], "gain": None}
    model = Regression.fit(spec, Linear.from_view(spec, shared).about_zero())
    tried = eligible & (model.products[:, 0, 0] > 0)
    gain = _gain(spec, model, tried) if spec.chooses_by_context else None
    return {"categories": _categories(spec, model, tried), "gain": gain}


def _categories(spec: Spec, model: Regression, tried: Array) -> list[dict[str, Any]]:
    """Each arm's value for the average visitor of a category, whose columns are a row of Σ x·xᵀ."""
    features, everyone, rows = model.features, model.products.sum(0), []
    for feature, first in zip(features.categorical.tolist(), features.first_columns.tolist(), strict=True):
        for column, category in enumerate([*features.categories[feature], None], first):
            if (count := everyone[column, column]) > 0:
                values = (model.predict(everyone[column] / count)[0] + model.mean).clip(*spec.reward.bounds)
                best = spec.arms[np.where(tried, values * spec.reward.sign, -np.inf).argmax()]
                rows.append(
                    {
                        "feature": features.names[feature],
                        "category": category,
                        "decisions": round(count),
                        "best": best if count >= _FEW and tried.any() else None,
                        "estimates": numbers(np.where(model.products[:, 0, 0] > 0, values, np.nan)),
                    }
                )
    return rows


def _gain(spec: Spec, model: Regression, tried: Array) -> dict[str, Any] | None:
    """Against an arm: Σ (r - that arm's value for the visitor) / n, over the decisions that chose another arm.

    The best single arm is not known, so each bound is the least favourable of all arms'.
    """
    sums = model.products[:, 0]
    if (count := sums[:, 0].sum()) < LEAST_REWARDS or not tried.any():
        return None
    own_errors = np.einsum("ai,aij,aj->a", sums, model.covariances, sums)
    others = sums.sum(0) - sums
    errors = np.sqrt(np.einsum("ai,aij,aj->a", others, model.covariances, others) + own_errors.sum() - own_errors)
    gains = -(model.weights @ sums.sum(0)) / count * spec.reward.sign
    radii = errors / count * standard_errors_wide(spec, np.array(count), _RHO)
    value, *bounds = (float(each[tried].min()) * spec.reward.sign for each in (gains, gains - radii, gains + radii))
    against = spec.arms[int(np.where(tried, gains, np.inf).argmin())]
    least, most = sorted(bound * spec.reward.sign for bound in bounds)
    # Choosing by context can always serve that arm too, so it falls behind only by what it tries.
    reading = "better" if least > 0 else "only the cost of exploring" if most < 0 else "not told apart"
    return {"value": value, "low": min(bounds), "high": max(bounds), "against": against, "reading": reading}
