"""Surprises: rewards that the other sites should hear of before the schedule's next sync."""

from dataclasses import dataclass
from types import EllipsisType
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

from ..memories import Expected, Sums
from ..site_statistic import SiteStatistic
from .growth import has_memories

_SURPRISE = 2.5
"""In standard errors, of an arm's rewards since the last report against what was expected of them then."""


@dataclass(frozen=True)
class Surprises(SiteStatistic):
    name: ClassVar[str] = "surprises"

    counts: Array
    totals: Array
    """The rewards since the last report."""
    expected_counts: Array
    expected_means: Array
    """What was expected of each arm at the first of those, and how many rewards that rested on."""
    squared_errors: Array
    """How far apart the two are."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        """Under privacy or with context, the time of a sync must not depend on a visitor."""
        return has_memories(spec) and spec.sync.mode == "live" and not (spec.context or spec.privacy)

    def learn(self, new: Sums, expected: Expected) -> None:
        first = ~self.counts.any(-1, keepdims=True)
        np.copyto(self.expected_counts, expected.counts, where=first)
        np.copyto(self.expected_means, expected.means, where=first)
        self.counts[...] += new.counts
        self.totals[...] += new.totals
        squares = self.counts * expected.deviance(Sums(self.counts, self.totals).means, self.expected_means)
        self.squared_errors[...] = squares / (1 + self.counts / np.maximum(self.expected_counts, 1.0))

    def note_report(self, rows: Array | EllipsisType) -> None:
        self.counts[rows] = self.totals[rows] = self.squared_errors[rows] = 0.0

    @property
    def surprised(self) -> Array:
        """A mask of the rows."""
        return np.asarray((self.squared_errors > _SURPRISE**2).any(-1))
