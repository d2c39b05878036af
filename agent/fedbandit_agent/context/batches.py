"""The regression's sums as they may leave the site: in batches that give no one visitor's numbers away."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, ratio
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.context.linear import Linear, as_triangles, with_more_arms
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.registry import Statistics
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic, Step

LEAST_VISITORS = 20
_MOST_WAITING = 64


@dataclass(frozen=True)
class VisitorBatches(SiteStatistic):
    """An arm's visitors wait until 20 can go together. One who would be alone in a category waits for a second, as
    that category's sums would be this visitor's own numbers.

    So would Σ r·x be, in a batch with one click. It goes out as if the average visitor had clicked, and the rest
    follows with that of another click.
    """

    name: ClassVar[str] = "visitor batches"

    sums: Array
    """Of the visitors who have gone, as `Linear.sums`."""
    queue: Array
    """Each waiting visitor's columns and reward, (..., arms, places · size). An empty place is all 0."""
    covariances: Array
    """The Σ r·(x - mean x) that has yet to go, (..., arms, columns)."""
    unusual: Array
    """How many unusual rewards, such as clicks, that rests on: in all, and of visitors who had each number."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.context)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        shape, columns = (*rows, len(spec.arms)), spec.context_columns
        places = min(LEAST_VISITORS + columns + 2, _MOST_WAITING)
        sizes = places * (columns + 1), columns, 1 + len(Features.of(spec).numbers)
        queue, covariances, unusual = (np.zeros((*shape, size)) for size in sizes)
        return cls(Linear.start(spec, rows).sums, queue, covariances, unusual)

    def widened(self, arms: int) -> Self:
        return self.map(lambda values: with_more_arms(values, arms))

    def going_on_from(self, spec: Spec, reported: Statistics) -> Self:
        return replace(self, sums=self.sums + cast(Linear, reported[Linear.name]).about_zero())

    @property
    def _queues(self) -> Array:
        """(rows · arms, places, size)."""
        size = self.covariances.shape[-1] + 1
        return self.queue.reshape(-1, self.queue.shape[-1] // size, size)

    def add(self, outcomes: Outcomes) -> None:
        assert outcomes.columns is not None
        known = ~np.isnan(outcomes.columns[..., 0] + outcomes.rewards)
        visitors = np.concatenate([outcomes.columns[known], outcomes.rewards[known, None]], axis=-1)
        cells = (np.arange(known[0].size).reshape(known.shape[1:]) * self.sums.shape[-2] + outcomes.arms)[known]
        by_cell, queues = cells.argsort(stable=True), self._queues
        cells, visitors = cells[by_cell], visitors[by_cell]
        while len(cells):
            places = queues[cells, :, 0].sum(-1).astype(int) + np.arange(len(cells)) - cells.searchsorted(cells)
            fits = places < queues.shape[1]
            queues[cells[fits], places[fits]] = visitors[fits]
            self._release(cells[places == queues.shape[1] - 1])
            cells, visitors = cells[~fits], visitors[~fits]

    def advance(self, step: Step) -> None:
        self._release(np.flatnonzero(self._queues[:, LEAST_VISITORS - 1, 0]))

    def _release(self, cells: Array) -> None:
        """A full queue that has no batch drops its older half, which then informs only this site."""
        if not len(cells):
            return
        waiting = self._queues[cells]
        going = _in_company(waiting, self.unusual.shape[-1] - 1)
        going &= going.sum(-1, keepdims=True) >= LEAST_VISITORS
        self._add(cells, waiting * going[..., None])
        stuck = (waiting[:, -1:, 0] > 0) & ~going.any(-1, keepdims=True)
        leaving = going | (stuck & (np.arange(going.shape[-1]) < going.shape[-1] // 2))
        staying = waiting * ~leaving[..., None]
        self._queues[cells] = np.take_along_axis(staying, (staying[..., :1] == 0).argsort(1, stable=True), 1)

    def _add(self, cells: Array, batches: Array) -> None:
        sums, covariances, unusual = (
            each.reshape(-1, each.shape[-1]) for each in (self.sums, self.covariances, self.unusual)
        )
        products, present, rewards = np.einsum("cpi,cpj->cij", batches, batches), batches[..., 0] > 0, batches[..., -1]
        average = products[:, 0, :-1] * ratio(products[:, 0, -1:], products[:, 0, :1])
        covariances[cells] += products[:, :-1, -1] - average
        has, usual = _has_numbers(batches, unusual.shape[-1] - 1), (0.0, rewards.max(-1, keepdims=True))
        unusual[cells] += np.minimum(*((has * (rewards != each)[..., None]).sum(1) for each in usual))
        due = (unusual[cells] != 1).all(-1, keepdims=True) & present.any(-1, keepdims=True)
        products[:, :-1, -1] = average + covariances[cells] * due
        sums[cells] += as_triangles(products)
        covariances[cells] *= ~due
        unusual[cells] *= ~due


def _in_company(visitors: Array, numbers: int) -> Array:
    """A mask of the most visitors among whom none is alone: in a category or in lacking a number, or as the only one
    of those to have some number."""
    kept, has = visitors[..., 0] > 0, _has_numbers(visitors, numbers)
    groups = np.concatenate([visitors[..., :1], visitors[..., 1 + numbers : -1]], axis=-1)
    while True:
        alone = (groups * kept[..., None]).swapaxes(-1, -2) @ has == 1
        if not (exposed := kept & ((groups @ alone) * has).any(-1)).any():
            return np.asarray(kept)
        kept = kept & ~exposed


def _has_numbers(visitors: Array, numbers: int) -> Array:
    """1 for being there, and then 1 for each number that the visitor had."""
    return np.concatenate(
        [visitors[..., :1], visitors[..., :1] - visitors[..., 1 + numbers : 1 + 2 * numbers]], axis=-1
    )
