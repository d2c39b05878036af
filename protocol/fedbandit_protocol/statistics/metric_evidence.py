"""The evidence for each metric: the same sums as the reward's, over the metric's values."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import NO_ARM, Array, widened
from ..experiment.limits import MAX_ARMS
from ..experiment.spec import Spec
from ..messages.view import View
from .evidence import Evidence, named_leader
from .layered_evidence import LayeredEvidence
from .levels import Levels
from .metrics import resumptions
from .outcomes import Outcomes
from .statistic import Batching


@dataclass(frozen=True)
class MetricEvidence(LayeredEvidence):
    """Its layers are the metrics, in the order of their names. An arm starts anew on its own, when it is
    resumed, so `restarts` is (..., metrics, arms)."""

    name: ClassVar[str] = "metric_evidence"

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and 0 < len(spec.metrics) * len(spec.arms) <= MAX_ARMS

    @classmethod
    def layers(cls, spec: Spec) -> int:
        return len(spec.metrics)

    def follow(self, spec: Spec, view: View) -> None:
        self.restart(np.maximum(self.restarts, resumptions(spec)))
        self.name_anchors(named_leader(view)[..., None], NO_ARM if spec.control is None else spec.control)

    def add(self, outcomes: Outcomes) -> None:
        if outcomes.metrics is None or np.isnan(outcomes.metrics).all():
            return
        values = outcomes.metrics
        if outcomes.before_resuming is not None:
            outdated = (outcomes.before_resuming & (outcomes.probabilities[outcomes.tables] > 0)).any(-1, keepdims=True)
            values = np.where(outdated, np.nan, values)
        self._add_values(replace(outcomes, adjustments=None), values)

    def widened(self, arms: int) -> Self:
        return replace(super().widened(arms), restarts=widened(self.restarts, arms))

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """A metric's values come apart from the rewards, so each of its arms waits for a batch of its own."""
        news = Levels.of(self.levels).counts - Levels.of(earlier.since(self.restarts).levels).counts
        return super().withheld(earlier, batching._replace(released=(news >= batching.least) | (news == 0)))

    @classmethod
    def restarts_size(cls, arms: int) -> int:
        return arms

    def of_metric(self, place: int, resumed: Array) -> Evidence:
        """One metric's evidence, with nothing for an arm that has not been resumed so often."""
        axis = self.rewards.ndim - 2
        own = Evidence(*(values.take(place, axis) for values in self.since(resumed)))
        return replace(own, restarts=np.zeros_like(own.rewards))
