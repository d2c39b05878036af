"""Outcomes: closed decisions, which are all that a statistic learns from."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array


@dataclass(slots=True)
class Outcomes:
    """Some outcomes of each row, shaped (n, trials, agents), in the order in which they closed.

    A real agent is one row. Where a row has fewer than n outcomes, the rest have the reward NaN and mean nothing.
    """

    arms: Array
    rewards: Array
    """In the user's units and sign."""
    times: Array
    """When each decision was made. It broadcasts to the shape of the others."""
    probabilities: Array
    """The chance that each arm had of being chosen and observed, (tables, trials, agents, arms); NaN where that is not
    known. Decisions share a table for long stretches."""
    tables: Array
    """Which table is each outcome's, (n,). Both are given only to a statistic that `needs_probabilities`."""

    def with_probabilities(self) -> Array:
        """A mask of the outcomes whose probabilities are known. An earlier release's open decisions kept none."""
        known: Array = (self.rewards == self.rewards) & ~np.isnan(self.probabilities[..., 0])[self.tables]
        return known
