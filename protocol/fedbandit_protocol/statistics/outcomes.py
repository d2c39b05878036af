"""Outcomes: closed decisions, which are all that a statistic learns from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Array, cells_of, ratio


@dataclass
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
    contexts: Array | None = None
    """With `[context]`, the visitors' features as `Features.coded` gives them, (n, trials, agents, features)."""
    columns: Array | None = None
    """The contexts as `Features.as_columns` gives them, (n, trials, agents, columns). NaN stays out of the model."""
    steps: Array | None = None
    """With `[privacy]`, each reward as a whole number of steps above `min`."""
    metrics: Array | None = None
    """The values of the metrics in the order of their names, (n, trials, agents, metrics); NaN for none. A metric may
    count before or after its decision's reward, and the reward is then NaN."""

    @property
    def is_a_stretch(self) -> bool:
        """Whether they are several of each row, known to share one table."""
        return len(self.probabilities) == 1 and len(self.tables) > 1

    @cached_property
    def by_arm(self) -> tuple[Array, Array, Array]:
        """The count, mean and variance of each row's rewards for each arm."""
        blank = np.zeros(self.probabilities.shape[1:], order="F")
        # With the trials innermost, as a simulation has them, nothing is copied.
        cells, rewards = (values.swapaxes(1, 2).ravel() for values in (cells_of(blank, self.arms), self.rewards))
        if np.isnan(rewards.sum()):
            cells, rewards = cells[rewards == rewards], rewards[rewards == rewards]
        counts = np.bincount(cells, minlength=blank.size) * 1.0
        means = ratio(np.bincount(cells, rewards, blank.size), counts)
        squares = means.take(cells)
        np.square(np.subtract(rewards, squares, out=squares), out=squares)
        variances = ratio(np.bincount(cells, squares, blank.size), counts)
        return (
            counts.reshape(blank.shape, order="F"),
            means.reshape(blank.shape, order="F"),
            variances.reshape(blank.shape, order="F"),
        )

    def without(self, places: list[int]) -> "Outcomes":
        """These outcomes, with those at the places on the first axis made to mean nothing."""
        if not places:
            return self
        rewards, metrics = self.rewards.copy(), None if self.metrics is None else self.metrics.copy()
        rewards[places] = np.nan
        if metrics is not None:
            metrics[places] = np.nan
        return replace(self, rewards=rewards, metrics=metrics)

    def with_probabilities(self) -> Array:
        """A mask of the outcomes that have a reward, and whose probabilities are known."""
        known: Array = (self.rewards == self.rewards) & ~np.isnan(self.probabilities[..., 0])[self.tables]
        return known
