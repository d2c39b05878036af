"""Turning a policy's weights and a uniform random number into an arm."""

from functools import cached_property

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError

from ..learning.outcome import packed

_COMPARED_AT_ONCE = 2**22


class Distribution:
    """Each row's chances of the arms, from weights or from a mask of equally likely arms. It never changes."""

    def __init__(self, weights: Array) -> None:
        self.weights = weights
        self._running_totals = weights.cumsum(-1, dtype=float)
        self._totals = self._running_totals[..., -1]
        if not (weights.min() >= 0 and self._totals.max() < np.inf):
            raise FedbanditError("the policy gave a probability that is negative, infinite or NaN")
        if not self._totals.all():
            raise FedbanditError(
                "the policy gave no allowed arm any probability; look for a NaN, such as an untried arm's mean in "
                "the view, and for a maximum that is not taken over the last axis"
            )

    @cached_property
    def probabilities(self) -> Array:
        probabilities: Array = self.weights / self._totals[..., None]
        return probabilities

    @cached_property
    def packed(self) -> bytes:
        """A single row's probabilities, as an open decision keeps them."""
        return packed(self.probabilities)

    def draw(self, uniforms: Array) -> Array:
        """Each row's first arm whose running total exceeds the row's uniform number times its total.

        `uniforms` ends in the axes of the rows, and the result has its shape.
        """
        marks = uniforms * self._totals
        if self._totals.size == 1:  # NumPy can search a single row only, which is several times as fast.
            return np.asarray(self._running_totals.ravel().searchsorted(marks, "right"))
        arms, step = np.zeros_like(marks, np.intp), max(1, _COMPARED_AT_ONCE // marks.size)
        for start in range(0, self.weights.shape[-1], step):
            arms += (self._running_totals[..., start : start + step] <= marks[..., None]).sum(-1, dtype=np.int16)
        return arms
