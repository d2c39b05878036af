"""A statistic that stays at its site. It is saved and widened as the others are."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.statistic import Statistic
from fedbandit_protocol.statistics.tally import Tally

from .policies import Situation

Noise = Callable[[Array, Array], Array]
"""From a mask of rows and arms, and the counts that those have released so far, to a whole number for each."""


@dataclass(frozen=True, slots=True)
class Step:
    """A learner between two stretches of decisions, or before a report."""

    situation: Situation
    statistics: Statistics
    own_news: Statistics
    now: float
    noise: Noise


@dataclass(frozen=True)
class SiteStatistic(Statistic):
    goes_with_tally: ClassVar[bool] = False
    """Whether it takes outcomes as soon as the tally does, so that a step finds it up to date. It then gets only their
    arms, rewards and times."""

    @abstractmethod
    def advance(self, step: Step) -> None:
        """Act on the outcomes since the last step, in place."""

    def add(self, outcomes: Outcomes) -> None:
        """Most go by the other statistics."""

    def merged(self, other: Self) -> Self:
        return self

    def going_on_from(self, reported: Tally) -> Self:
        """For a site that takes over from another process's report, which has this tally."""
        return self
