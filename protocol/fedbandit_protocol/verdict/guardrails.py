"""Each metric's figures, and the arms that are surely past its limit. The first axes are trials."""

from typing import Any, NamedTuple, cast

import numpy as np

from ..arrays import Array, numbers, over_arms, ratio
from ..experiment.sections import MetricSpec
from ..experiment.spec import Spec
from ..reports.report_arrays import ReportArrays
from ..statistics.intervals import LEAST_REWARDS, boundary, rate_bounds
from ..statistics.metrics import Metrics, resumptions
from ..statistics.noise import noise_variances

_RISK = 0.05
"""The chance that any guardrail which holds is ever tripped."""
_RHO = 100.0


class MetricFigures(NamedTuple):
    metric: MetricSpec
    counts: Array
    means: Array
    low: Array
    high: Array

    @property
    def breached(self) -> Array:
        limit = np.nan if self.metric.limit is None else self.metric.limit
        return self.low > limit if self.metric.goal == "min" else self.high < limit

    def document(self, spec: Spec) -> dict[str, Any]:
        return {
            "goal": self.metric.goal,
            "limit": self.metric.limit,
            "counts": numbers(self.counts),
            "means": numbers(self.means),
            "intervals": [list(pair) for pair in zip(numbers(self.low), numbers(self.high), strict=True)],
            "breached": [spec.arms[arm] for arm in np.flatnonzero(self.breached).tolist()],
        }


def metric_figures(spec: Spec, reports: ReportArrays) -> dict[str, MetricFigures]:
    """Of all sites' values together. The risk is shared among the arms and the guardrails."""
    if not spec.metrics:
        return {}
    counts, means, variances = cast(Metrics, reports.statistics[Metrics.name]).tally(resumptions(spec))
    total = counts.sum(-3)
    mean = ratio((counts * means).sum(-3), total)
    squares = (counts * (variances + (means - mean[..., None, :, :]) ** 2)).sum(-3)
    risk = _RISK / len(spec.arms) / max(1, sum(metric.limit is not None for metric in spec.metrics.values()))
    return {
        name: _figures(spec.metrics[name], total[..., i, :], mean[..., i, :], squares[..., i, :], risk)
        for i, name in enumerate(sorted(spec.metrics))
    }


def _figures(metric: MetricSpec, counts: Array, means: Array, squares: Array, risk: float) -> MetricFigures:
    known = np.where(counts > 0, means, np.nan)
    if metric.kind == "binary":
        return MetricFigures(metric, counts, known, *rate_bounds(counts, known, risk))
    noise = noise_variances(metric, counts > 0, counts, means, squares, np.maximum(counts - 1, 0.0))
    size = np.where((counts >= LEAST_REWARDS) & (over_arms(squares) > 0), counts, np.nan)
    radii = boundary(size, _RHO, risk) * np.sqrt(noise / size)
    low, high = (np.clip(known + side * radii, *metric.bounds) for side in (-1, 1))
    return MetricFigures(metric, counts, known, low, high)
