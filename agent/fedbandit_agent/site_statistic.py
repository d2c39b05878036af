"""A statistic that stays at its site. It is saved and widened as the others are, and never reported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar, cast

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.statistic import Statistic

from .situation import Situation

_S = TypeVar("_S", bound=Statistic)
Noise = Callable[[Array, Array], Array]
"""Privacy's noise: from a mask of rows and arms, and the counts released so far, to a whole number for each mark."""


@dataclass(frozen=True, slots=True)
class Step:
    """The learner as a site statistic sees it, before the policy is asked or a report is made."""

    situation: Situation
    statistics: Statistics
    unreported: Statistics
    """`Learner.unreported`, or else nothing."""
    now: float
    simulated_noise: Noise | None
    is_last: bool
    """Whether no more outcomes will come, so that nothing should wait for them."""

    def of(self, kind: type[_S]) -> _S:
        return cast(_S, self.statistics[kind.name])


@dataclass(frozen=True)
class SiteStatistic(Statistic):
    """Subclass it, override the calls that it needs, and list the class in `learning.SITE_STATISTICS`."""

    rests_on: ClassVar[tuple[str, ...]] = ()
    """The names of other statistics. Where a revision starts one of those anew, it starts this one anew too."""

    def prepare(self, spec: Spec, outcomes: Outcomes) -> None:
        """Fill in a part of the outcomes, before any statistic adds them."""

    def add(self, outcomes: Outcomes) -> None:
        """Update the arrays in place, unless this statistic goes by the others."""

    def advance(self, step: Step) -> None:
        """Act on the outcomes since the last step, in place."""

    def inform(self, situation: Situation) -> None:
        """Change what the policy is about to be shown."""

    def merged(self, other: Self) -> Self:
        return self

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        """This statistic at a site that takes over from another process's report, which has those."""
        return self
