"""The evidence for each metric: the same sums as the reward's, over the metric's values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import NO_ARM, Array, widened
from ..errors import InputError
from ..experiment.limits import MAX_ARMS
from ..experiment.spec import Spec
from ..messages.view import View
from .evidence import Evidence, named_leader
from .levels import Levels
from .metrics import resumptions
from .outcomes import Outcomes
from .statistic import Batching, Encoded


@dataclass(frozen=True)
class MetricEvidence(Evidence):
    """Its last axis of rows is the metrics, in the order of their names. An arm starts anew on its own, when it is
    resumed, so `restarts` is (..., metrics, arms)."""

    name: ClassVar[str] = "metric_evidence"
    sends_counts: ClassVar[bool] = True

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and 0 < len(spec.metrics) * len(spec.arms) <= MAX_ARMS

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        shape = *rows, len(spec.metrics), len(spec.arms)
        return replace(cls.empty(shape), restarts=np.zeros(shape))

    def follow(self, spec: Spec, view: View) -> None:
        self.restart(np.maximum(self.restarts, resumptions(spec)))
        self.name_anchors(named_leader(view)[..., None], NO_ARM if spec.control is None else spec.control)

    def add(self, outcomes: Outcomes) -> None:
        """Each metric of each agent is taken for an agent of its own."""
        if outcomes.metrics is None or np.isnan(outcomes.metrics).all():
            return
        values, (n, trials, _, metrics) = outcomes.metrics, outcomes.metrics.shape
        if outcomes.before_resuming is not None:
            outdated = (outcomes.before_resuming & (outcomes.probabilities[outcomes.tables] > 0)).any(-1, keepdims=True)
            values = np.where(outdated, np.nan, values)
        as_rewards = Outcomes(
            outcomes.arms.repeat(metrics, -1),
            values.reshape(n, trials, -1),
            np.zeros(1),
            outcomes.probabilities.repeat(metrics, -2),
            outcomes.tables,
            outcomes.contexts,
        )
        Evidence(*(each.reshape(trials, -1, *each.shape[3:]) for each in self)).add(as_rewards)

    def widened(self, arms: int) -> Self:
        return replace(super().widened(arms), restarts=widened(self.restarts, arms))

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """A metric's values come apart from the rewards, so each of its arms waits for a batch of its own."""
        news = Levels.of(self.levels).counts - Levels.of(earlier.since(self.restarts).levels).counts
        return super().withheld(earlier, batching._replace(released=(news >= batching.least) | (news == 0)))

    def encoded(self) -> Encoded:
        """Each array holds that of the first metric's evidence, then that of the second, and so on."""
        own = self[(0,) * (self.rewards.ndim - 2)]
        parts = [Evidence.encoded(own[i]) | {"restarts": own.restarts[i].tolist()} for i in range(len(own.rewards))]
        return {key: [value for part in parts for value in part[key]] for key in parts[0]}

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        metrics = len(spec.metrics)
        if len(encoded.get("restarts", ())) != metrics * arms or any(len(v) % metrics for v in encoded.values()):
            raise InputError("statistics.metric_evidence takes the evidence of each metric, with each arm's `restarts`")
        for part in _by_metric(encoded, metrics):
            super().check(spec, part, arms)

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        parts = [part for each in encoded for part in _by_metric(each, len(spec.metrics))]
        return (
            super().decoded(spec, parts, arms).map(lambda v: v.reshape(len(encoded), len(spec.metrics), *v.shape[1:]))
        )

    @classmethod
    def restarts_size(cls, arms: int) -> int:
        return arms

    def of_metric(self, place: int, resumed: Array) -> Evidence:
        """One metric's evidence, with nothing for an arm that has not been resumed so often."""
        axis = self.rewards.ndim - 2
        own = Evidence(*(values.take(place, axis) for values in self.since(resumed)))
        return replace(own, restarts=np.zeros_like(own.rewards))


def _by_metric(encoded: Encoded, metrics: int) -> list[Encoded]:
    sizes = {key: len(values) // metrics for key, values in encoded.items()}
    return [{key: encoded[key][i * size : (i + 1) * size] for key, size in sizes.items()} for i in range(metrics)]
