"""How many sites see the same sticky key. Its draws there are one draw, and so are worth one.

Each key's draw adds +1 or -1 to one of 64 sums; its hash says which. Add all sites' sums up. If a key was drawn for m
times in all, the squares of the sums add up to Σ m² on average, as in "The Space Complexity of Approximating the
Frequency Moments" by Alon, Matias and Szegedy.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, ratio
from ..errors import InputError
from ..experiment.spec import Spec
from .outcomes import Outcomes
from .statistic import Batching, Encoded, Statistic, are_finite

BUCKETS = 64


@dataclass(frozen=True)
class SharedKeys(Statistic):
    name: ClassVar[str] = "shared_keys"
    shown: ClassVar[bool] = False

    sums: Array
    """(..., 64)."""
    draws: Array
    """How many draws they hold, (..., 1)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.sticky is not None

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(np.zeros((*rows, BUCKETS)), np.zeros((*rows, 1)))

    def add(self, outcomes: Outcomes) -> None:
        if outcomes.key_buckets is not None:
            places = np.nonzero(outcomes.key_buckets)
            buckets = outcomes.key_buckets[places]
            np.add.at(self.sums, (*places[1:], np.abs(buckets) - 1), np.sign(buckets))
            np.add.at(self.draws[..., 0], places[1:], 1.0)

    def merged(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, self.draws + other.draws)

    def repeats(self) -> Array:
        """Σ m² / Σ m, over the sites on the last axis of rows: the factor by which variances are too small."""
        squares = (self.sums.sum(-2) ** 2).sum(-1, keepdims=True)
        return np.maximum(ratio(squares, self.draws.sum(-2)), 1.0)

    def widened(self, arms: int) -> Self:
        return self

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        enough = self.draws - earlier.draws >= batching.least
        return type(self)(*(np.where(enough, new, old) for new, old in zip(self, earlier, strict=True)))

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        sums, draws = encoded.get("sums", []), encoded.get("draws", [])
        fits = len(encoded) == 2 and are_finite(sums, BUCKETS) and are_finite(draws, 1)
        if not (fits and sum(map(abs, sums)) <= draws[0]):
            raise InputError(f"statistics.shared_keys takes `sums`, {BUCKETS} of them; and `draws`, how many they hold")
