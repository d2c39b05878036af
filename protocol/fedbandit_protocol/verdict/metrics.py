"""Each metric's figures. A metric is judged as if it were the reward, so one estimator serves both."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..arrays import Array, numbers
from ..experiment.sections import Measure, RewardSpec
from ..reports.registry import Statistics
from ..statistics.evidence import Evidence
from ..statistics.metric_evidence import MetricEvidence
from ..statistics.metrics import Metrics, resumptions
from ..statistics.shared_keys import SharedKeys
from ..statistics.tally import Tally
from .comparisons import Comparer, Difference, plain_view
from .estimates import estimates
from .lift import comparison_documents


def metric_comparer(comparer: Comparer, name: str) -> Comparer:
    spec, reports, place = comparer.spec, comparer.reports, sorted(comparer.spec.metrics).index(name)
    resumed = resumptions(spec)
    tally = cast(Metrics, reports.statistics[Metrics.name]).tally(resumed)[..., place, :]
    statistics: Statistics = {Tally.name: tally} | {k: v for k, v in reports.statistics.items() if k == SharedKeys.name}
    if isinstance(evidence := reports.statistics.get(MetricEvidence.name), MetricEvidence):
        statistics[Evidence.name] = evidence.of_metric(place, resumed)
    as_reward = RewardSpec(**spec.metrics[name].model_dump(include=set(Measure.model_fields)))
    spec, reports = (
        spec.model_copy(update={"reward": as_reward, "metrics": {}}),
        replace(reports, statistics=statistics),
    )
    return Comparer(
        spec, plain_view(spec, reports), reports, comparer.permitted, present=comparer.present, of_metric=True
    )


def metric_estimates(own: Comparer, leader: Array) -> Difference:
    """Reports hold every pair with the reward's leader. If that has had no value, the arm with the most stands in."""
    counts = own.view["counts"]
    has_values = np.take_along_axis(counts, leader[..., None], -1)[..., 0] > 0
    return estimates(own, np.where(has_values & (leader >= 0), leader, counts.argmax(-1)))


def metric_documents(comparer: Comparer, leader: Array) -> dict[str, dict[str, Any]]:
    spec, documents = comparer.spec, {}
    for name, metric in sorted(spec.metrics.items()):
        own, breach = metric_comparer(comparer, name), comparer.guardrails.breaches.get(name)
        found = metric_estimates(own, leader)
        means, low, high = map(numbers, found)
        documents[name] = {
            "goal": metric.goal,
            "limit": metric.limit,
            "counts": numbers(own.view["counts"]),
            "means": means,
            "intervals": [list(pair) for pair in zip(low, high, strict=True)],
            "comparisons": comparison_documents(own, leader, found),
            "breached": [] if breach is None else [spec.arms[arm] for arm in np.flatnonzero(breach.sure).tolist()],
        }
    return documents
