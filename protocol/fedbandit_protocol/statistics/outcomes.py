"""Outcomes: closed decisions, which are all that a statistic learns from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Array, cells_of, ratio

OPENED, CLOSED, SILENT, EARLY = 1, 2, 4, 8
"""What can befall a decision, as bits. It is opened when it is made, and closed when no reward can enter the tally for
it any more. It may close silent, with no reward and no `default`, or early."""


class Groups(NamedTuple):
    """Outcomes that share their row, their arm and their probabilities. Each array is (groups, 1)."""

    rows: Array
    arms: Array
    tables: Array
    """Where their probabilities are, among those of all tables and rows."""
    counts: Array
    means: Array
    squares: Array
    """The sum of their rewards' squared deviations from `means`."""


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
    categories: Array | None = None
    """A mask of each visitor's `compared_categories`, (n, trials, agents, categories)."""
    adjustments: Array | None = None
    """With `[context]`, how far each visitor's reward was expected to lie from the average one's, whatever the arm."""
    steps: Array | None = None
    """With `[privacy]`, each reward as a whole number of steps above `min`."""
    metrics: Array | None = None
    """The values of the metrics in the order of their names, (n, trials, agents, metrics); NaN for none. A metric may
    count before or after its decision's reward, and the reward is then NaN."""
    before_resuming: Array | None = None
    """For each arm, whether the decision was made before that arm was last resumed, (n, trials, agents, arms)."""
    events: Array | None = None
    """The bits of what has befallen each decision. None where every reward comes at once."""
    late: Array | None = None
    """For a reward that came too late: how many it stands for, and what it would have added, (n, trials, agents, 2)."""
    floor_ends: bool = False
    """`Spec.floor_ends`."""
    key_buckets: Array | None = None
    """With `sticky`, a number from 1 to 64 and a sign, which a key's draw has at every site; else 0."""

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
        events = None if self.events is None else self.events.copy()
        if events is not None:
            events[places] = 0
        return replace(self, rewards=rewards, metrics=metrics, events=events)

    def with_probabilities(self) -> Array:
        """A mask of the outcomes that have a reward, and whose probabilities are known."""
        known: Array = (self.rewards == self.rewards) & ~np.isnan(self.probabilities[..., 0])[self.tables]
        return known

    def groups(self, part: slice, taken: Array, adjusted: bool = False) -> Groups:
        """Those of a part of the first axis that the mask marks; if `adjusted`, less their `adjustments`."""
        _, trials, agents, arms = self.probabilities.shape
        rows = np.arange(trials * agents).reshape(trials, agents)
        keys = ((self.tables[part, None, None] * rows.size + rows) * arms + self.arms[part])[taken]
        rewards, counts = self.rewards[part][taken], np.bincount(keys)
        if adjusted and self.adjustments is not None:
            rewards = rewards - self.adjustments[part][taken]
        means = np.bincount(keys, rewards) / np.maximum(counts, 1)
        squares = np.bincount(keys, (rewards - means[keys]) ** 2)
        groups = counts.nonzero()[0][:, None]
        tables, chosen = np.divmod(groups, arms)
        return Groups(tables % rows.size, chosen, tables, counts[groups] * 1.0, means[groups], squares[groups])

    def groups_of_stretch(self) -> Groups:
        counts, means, variances = (values.ravel() for values in self.by_arm)
        groups = counts.nonzero()[0][:, None]
        rows, arms = np.divmod(groups, self.probabilities.shape[-1])
        return Groups(rows, arms, rows, counts[groups], means[groups], counts[groups] * variances[groups])
