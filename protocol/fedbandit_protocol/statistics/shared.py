"""A statistic that also travels back: the view holds all sites' part of it, for a policy to learn from."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arrays import Array
from ..experiment.spec import Spec
from .statistic import Statistic

Sums = dict[str, Array]


class Moment(NamedTuple):
    """Now, on either clock that a statistic may fade by."""

    seconds: float
    rewards: Any
    """All sites' together: a number, or in a simulation one for each trial."""


@dataclass(frozen=True)
class SharedStatistic(Statistic):
    """A server adds the sites' terms up, and follows a new report by taking the old one's terms out again."""

    def arrive(self, now: Moment) -> None:
        """Called, on the reports as the server keeps them, before `summed`."""

    @abstractmethod
    def summed(self, spec: Spec, now: Moment, reported_at: Array, weights: Array) -> Sums:
        """Over the agents, which are the last axis of rows. `weights` are theirs in the objective."""

    @classmethod
    @abstractmethod
    def faded(cls, spec: Spec, sums: Sums, since: Moment, now: Moment) -> Sums:
        """What `summed` would give now."""

    @classmethod
    @abstractmethod
    def for_view(cls, spec: Spec, sums: Sums, now: Moment) -> dict[str, Array]:
        """Each array has the trials, if any, and then one axis."""
