"""How many of each arm's real rewards were 0. An arm that has had little else may yet hide a rare, large one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..arrays import Array, cells_of, flat
from ..experiment.spec import Spec
from .evidence import Evidence
from .outcomes import Outcomes
from .statistic import Encoded, Statistic


@dataclass(frozen=True)
class Zeros(Statistic):
    name: ClassVar[str] = "zeros"
    shown: ClassVar[bool] = False

    counts: Array

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Evidence.needed(spec) and spec.reward.kind == "real" and not spec.privacy

    def add(self, outcomes: Outcomes) -> None:
        if (zero := outcomes.rewards == 0).any():
            np.add.at(flat(self.counts), cells_of(self.counts, outcomes.arms)[zero], 1.0)

    def merged(self, other: "Zeros") -> "Zeros":
        return Zeros(self.counts + other.counts)

    def encoded(self) -> Encoded:
        return super().encoded() if self.counts.any() else {}
