"""Pulling from a table: a random reward of the site and arm, or each reward once."""

from collections.abc import Sequence

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.spec import Spec

from ...randomness import Stream
from ...rows import Rows
from ..base import Rewards
from .log import EVERYWHERE, Log

_WEIGHTED_SLOTS = 2**36
"""The slots of one group, where its rows take them in proportion to their weights."""


def arm_places(log: Log, spec: Spec) -> Array:
    """For each of the table's arms, by its number, its place in the spec; -1 if the experiment leaves it out."""
    places = np.empty(len(log.arms), dtype=np.int64)
    places[list(log.arms.values())] = [spec.arm_index.get(arm, -1) for arm in log.arms]
    return places


def counts_hits(log: Log, spec: Spec) -> bool:
    """Whether a row with a count stands for zeros and ones. If not, each of its rewards is their mean."""
    low, high = spec.reward.bounds
    return log.counts is not None and (
        spec.reward.kind == "binary" or (not log.first_not_hits and low <= 0 < 1 <= high)
    )


def nth_hit(rates: Array, n: Array) -> Array:
    """The n-th, from 0, of zeros and ones that are spread evenly at that rate: round((n + 1)·rate) - round(n·rate)."""
    hits: Array = np.minimum(np.floor((n + 1) * rates + 0.5) - np.floor(n * rates + 0.5), 1.0)
    return hits


class _Groups:
    """Some sites' rewards, in groups of one site, arm and time. After the last comes an empty group, for no rewards.

    A pull takes one of its group's slots. A row has one slot, or one for each reward that it stands for. With
    `weighted`, it has slots in proportion to count / probability, which undoes the logging policy's preferences.
    """

    def __init__(self, log: Log, spec: Spec, sites: Sequence[str], weighted: bool) -> None:
        spans = [log.rows(site) for site in sites]

        def own(values: Array) -> Array:
            return np.concatenate([values[span] for span in spans])

        pairs = np.r_[tuple(map(log.span, sites))]
        sizes = np.diff(log.edges)[pairs]
        starts, self._keys = sizes.cumsum() - sizes, None
        self._periods, self._first_of_pair = log.period_count, np.arange(len(pairs) + 1)
        if log.periods is not None:
            keys = np.repeat(np.arange(len(pairs)), sizes) * self._periods + own(log.periods)
            groups = np.flatnonzero(np.diff(keys, prepend=-1))
            self._keys = np.append(keys[groups], len(pairs) * self._periods)
            self._first_of_pair, starts = np.append(groups.searchsorted(starts), len(groups)), groups
        self._pairs = self._pairs_by_site_and_arm(log, spec, sites)

        counts = None if log.counts is None else own(log.counts)
        values = (own(log.rewards) / (1 if counts is None else counts)).clip(*spec.reward.bounds)
        weights = counts if log.probabilities is None else (1 if counts is None else counts) / own(log.probabilities)
        edges = np.append(starts, len(values))
        # mean = Σ weight·reward / Σ weight
        totals = np.diff(edges) if weights is None else np.add.reduceat(weights, starts)
        sums = np.add.reduceat(values if weights is None else values * weights, starts)
        self.means, self._values = np.append(sums / totals, np.nan), np.append(values, np.nan)

        slots = counts
        if weighted and weights is not None and log.probabilities is not None:
            slots = np.rint(weights / np.repeat(totals, np.diff(edges)) * _WEIGHTED_SLOTS)
        self._row_starts = None if slots is None else np.append(0, slots.astype(np.int64).cumsum())
        self.starts = edges if self._row_starts is None else self._row_starts[edges]
        self.sizes = np.append(np.diff(self.starts), 0)
        self._hits = counts_hits(log, spec)

    def _pairs_by_site_and_arm(self, log: Log, spec: Spec, sites: Sequence[str]) -> Array:
        """Each pair's number among these sites' pairs; where it has no rows, the number after the last."""
        numbers = np.full((len(sites), len(spec.arms)), len(self._first_of_pair) - 1)
        places, first = arm_places(log, spec), 0
        for i, site in enumerate(sites):
            arms = places[log.pairs[log.span(site)] % MAX_ARMS]
            numbers[i, arms[arms >= 0]] = first + np.flatnonzero(arms >= 0)
            first += len(arms)
        return numbers

    def in_period(self, period: int) -> Array:
        """The group of each site and arm: that of the latest time so far at which it has rows, or else its first."""
        if self._keys is None:
            return self._pairs
        latest = self._keys.searchsorted(self._pairs * self._periods + period, "right") - 1
        groups: Array = np.maximum(latest, self._first_of_pair[self._pairs])
        return groups

    def rewards(self, slots: Array) -> Array:
        rows = slots if self._row_starts is None else self._row_starts.searchsorted(slots, "right") - 1
        values: Array = self._values[rows]
        return (
            nth_hit(values, slots - self._row_starts[rows]) if self._hits and self._row_starts is not None else values
        )


class TableRewards(Rewards):
    """It holds its own sites' rewards and no others, since it is sent to their processes.

    Where the table has no sites, all agents draw from all rows. In one pass, the rewards are dealt to them in turn,
    as a reward that counted at each agent would make the verdict too sure.
    """

    def __init__(self, log: Log, spec: Spec, rows: Rows, sequential: bool) -> None:
        shared = EVERYWHERE in log.sites
        self._groups = _Groups(log, spec, [EVERYWHERE] if shared else rows.names, weighted=not sequential)
        self._agents, self._shape = np.arange(len(rows.names)), rows.shape[1:]
        self._stream = None if sequential else Stream(spec.seed, rows.trials, rows.names, "reward")
        self._periods, self._horizon = log.period_count, spec.horizon or 1
        self.change_rounds = _change_rounds(self._periods, self._horizon)
        self._period, self._stride = -1, 1
        self._starts: Array
        self.sizes: Array
        """The first slot of each agent and arm at this time, and how many it has."""
        self.go_to(0)
        if sequential and shared and rows.positions is not None and rows.fleet:
            skipped = (np.array(rows.positions)[:, None] - self._starts) % rows.fleet
            self._starts, self._stride = self._starts + skipped, rows.fleet
            self.sizes = -((skipped - self.sizes) // rows.fleet)
        self.supply, self.pulls_many = self.sizes[None] if sequential else None, True

    def go_to(self, round: int) -> None:
        period = min(max(round - 1, 0) * self._periods // self._horizon, self._periods - 1)
        if period != self._period:
            groups = np.broadcast_to(self._groups.in_period(period), self._shape)
            self._period, self.means = period, self._groups.means[groups][None]
            self._starts, self.sizes = self._groups.starts[groups], self._groups.sizes[groups]

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        starts, sizes = self._starts[self._agents, arms], self.sizes[self._agents, arms]
        if self._stream is not None:
            return self._groups.rewards(starts + (self._stream.at(step) * sizes).astype(np.int64))
        assert taken is not None
        taken = taken.astype(np.int64)
        return self._groups.rewards(np.where(taken < sizes, starts + taken * self._stride, self._groups.starts[-1]))


def _change_rounds(periods: int, horizon: int) -> Sequence[int]:
    """Round t is in period ⌊(t - 1)·periods / horizon⌋."""
    if periods >= horizon:
        return range(2, horizon + 1)
    return [-(-period * horizon // periods) + 1 for period in range(1, periods)]
