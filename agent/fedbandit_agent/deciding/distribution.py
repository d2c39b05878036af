"""The one sampler, which turns a policy's weights and a uniform number into an arm."""

from bisect import bisect
from itertools import accumulate

import numpy as np

from fedbandit_protocol.arrays import Array, every
from fedbandit_protocol.errors import FedbanditError

from ..learning.outcome import listed_to_keep, to_keep

_NONE = np.zeros(0, np.intp)


class Distribution:
    """Each row's chances of the arms, from weights or from a mask of equally likely arms. It never changes."""

    def __init__(self, weights: Array) -> None:
        self.weights = weights
        self._marked = (
            weights.ravel().nonzero()[0] if weights.dtype == bool and weights.size == weights.shape[-1] else _NONE
        )
        """A single row's equally likely arms, which need no running totals."""
        self._totals = np.array([len(self._marked)]) if len(self._marked) else _running_totals(weights)
        self._probabilities: Array | None = None
        self._kept = b""

    @property
    def probabilities(self) -> Array:
        if self._probabilities is None:
            self._probabilities = self.weights / self._totals[..., -1:]
        return self._probabilities

    @property
    def kept(self) -> bytes:
        """A single row's probabilities, as an open decision keeps them."""
        self._kept = self._kept or to_keep(self.probabilities)
        return self._kept

    def draw_one(self, uniform: float) -> tuple[int, float]:
        """`draw` for a single row, with the arm's probability."""
        totals = self._totals.ravel()
        total = totals.item(-1)
        if len(self._marked):
            return self._marked.item(int(uniform * total)), 1 / total
        arm = int(totals.searchsorted(uniform * total, "right"))
        return arm, self.weights.item(arm) / total

    def draw_many(self, uniforms: Array) -> Array:
        """`draw` for each of the first axis."""
        if self._totals.size == self._totals.shape[-1]:
            return self.draw(uniforms)
        totals = np.asfortranarray(self._totals)  # as the uniform numbers are, which is five times as fast
        marks = (uniforms * totals[..., -1]).astype(totals.dtype, copy=False)
        arms: Array = np.zeros_like(uniforms, np.uint8 if totals.shape[-1] < 256 else np.int16)
        for arm in range(totals.shape[-1] - 1):
            arms += (totals[..., arm] <= marks).view(np.uint8)
        return arms.astype(np.intp)

    def draw(self, uniforms: Array) -> Array:
        """Each row's first arm whose running total exceeds its uniform number times the whole."""
        if len(self._marked):
            marked: Array = self._marked[(uniforms * len(self._marked)).astype(np.intp)]
            return marked
        marks = (uniforms * self._totals[..., -1]).astype(self._totals.dtype)
        if self._totals.size == self._totals.shape[-1]:  # a single row, which may draw many times at once
            return np.asarray(self._totals.ravel().searchsorted(marks, "right"))
        arms: Array = (self._totals <= marks[..., None]).sum(-1, dtype=np.int16).astype(np.intp)
        return arms


def draw_from_list(arms: list[int], weights: list[float], uniform: float) -> tuple[int, float, bytes]:
    """`Distribution.draw_one` and `kept`, for the weights of some arms in their order."""
    totals = [*accumulate(weights)]
    total = totals[-1]
    place, probabilities = bisect(totals, uniform * total), [weight / total for weight in weights]
    return arms[place], probabilities[place], listed_to_keep(arms, probabilities)


def _running_totals(weights: Array) -> Array:
    totals = weights.astype(np.int16 if weights.dtype == bool else float)
    least = np.minimum.reduce(totals, None)
    if totals.flags.c_contiguous:
        np.add.accumulate(totals, -1, out=totals)
    else:  # The same sums in the same order, but along memory: see `Rows.order`.
        for arm in range(1, totals.shape[-1]):
            totals[..., arm] += totals[..., arm - 1]
    wholes = totals[..., -1]
    if not (least >= 0 and (wholes.item() if wholes.size == 1 else wholes.max()) < np.inf):
        raise FedbanditError("the policy gave a probability that is negative, infinite or NaN")
    if not every(wholes):
        raise FedbanditError("the policy gave no allowed arm any probability")
    return totals
