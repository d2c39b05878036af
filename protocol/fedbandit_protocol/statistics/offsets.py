"""The part of each arm's rewards that is due to the site itself, where sites differ.

Sites learn what has happened lately from how the view grows. Were these left in, an arm would seem to improve
whenever a good site had been choosing it.
"""

from dataclasses import dataclass
from typing import ClassVar

from ..arrays import Array
from ..experiment.spec import Spec
from .outcomes import Outcomes
from .statistic import Encoded, Statistic


@dataclass(frozen=True)
class Offsets(Statistic):
    name: ClassVar[str] = "offsets"
    shown: ClassVar[bool] = False
    in_views: ClassVar[bool] = True

    totals: Array
    """The sum, over the arm's rewards, of how far the site then lay from the others. It is 0 at a like site."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.half_life is not None and spec.objective != "pooled" and not spec.context

    def add(self, outcomes: Outcomes) -> None:
        """The site adds to it as it works that out."""

    def merged(self, other: "Offsets") -> "Offsets":
        return Offsets(self.totals + other.totals)

    def encoded(self) -> Encoded:
        return super().encoded() if self.totals.any() else {}
