"""When a site heard that an arm had been resumed. Its guardrails judge only the decisions since then."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.metrics import resumptions
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic, Step


@dataclass(frozen=True)
class Resumptions(SiteStatistic):
    name: ClassVar[str] = "resumptions"

    counts: Array
    since: Array
    """The time of each arm's last one. It is infinite until the next step, which comes before any decision."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.has_guardrails

    def follow(self, spec: Spec, view: View) -> None:
        self.since[self.counts < resumptions(spec)] = np.inf
        self.counts[...] = np.maximum(self.counts, resumptions(spec))

    def advance(self, step: Step) -> None:
        self.since[self.since == np.inf] = step.now

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        if self.counts.any():
            outcomes.before_resuming = np.broadcast_to(outcomes.times, outcomes.arms.shape)[..., None] < self.since
