"""The sums behind a linear model of each arm's reward: Σ z·zᵀ, where z is a visitor's columns and then the reward.

They travel in single precision, which would lose a number's spread beside a large mean. So each number is taken from a
centre, which travels with them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isqrt
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, ratio
from ..errors import InputError
from ..experiment.spec import Spec
from ..statistics.outcomes import Outcomes
from ..statistics.statistic import (
    Batching,
    Encoded,
    SharedStatistic,
    are_finite,
    gathered,
    in_single,
    to_single,
)


@dataclass(frozen=True)
class Linear(SharedStatistic):
    name: ClassVar[str] = "linear"
    shown: ClassVar[bool] = False

    sums: Array
    """Each arm's upper triangle, row by row, (..., arms, entries)."""
    centres: Array
    """(..., numbers). At a site they are 0."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.context)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        entries, numbers = _sizes(spec)
        return cls(np.zeros((*rows, len(spec.arms), entries)), np.zeros((*rows, numbers)))

    def add(self, outcomes: Outcomes) -> None:
        if outcomes.columns is None:
            return
        columns, rewards = outcomes.columns, outcomes.rewards
        known = ~np.isnan(columns[..., 0] + rewards)
        for arm in np.unique(outcomes.arms[known]).tolist():
            own = known & (outcomes.arms == arm)
            some = own.any((1, 2))
            z = np.concatenate([columns[some], rewards[some, ..., None]], axis=-1)
            z[~own[some]] = 0.0
            used = np.flatnonzero(z.any((0, 1, 2)))  # Most columns of categories and of missing values are all 0.
            part, (first, second) = np.moveaxis(z[..., used], 0, -1).copy(), _upper(len(used))
            entries = _entry_of_cell(z.shape[-1])[used[first], used[second]]
            # Σ z·zᵀ. `@` would wake the BLAS threads of the user's process, which then spin for a tenth of a second.
            self.sums[..., arm, entries] += np.einsum("...in,...jn->...ij", part, part)[..., first, second]

    def about_zero(self) -> Array:
        """`sums` as they would be with centres of 0."""
        return _moved(self.sums, self.centres) if self.centres.any() else self.sums.astype(float)

    def merged(self, other: Self) -> Self:
        sums = self.about_zero() + other.about_zero()
        return type(self)(sums, np.zeros_like(self.centres))

    def widened(self, arms: int) -> Self:
        return replace(self, sums=with_more_arms(self.sums, arms))

    def reported(self) -> Self:
        sums, centres = _centred(self.about_zero(), self.centres.shape[-1])
        return type(self)(sums.astype(np.float32), centres)

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """The centres are worked out again, as they are means over all arms."""
        sums = np.where(batching.released[..., None], self.about_zero(), earlier.about_zero())
        return type(self)(sums, np.zeros_like(self.centres)).reported()

    def encoded(self) -> Encoded:
        own = self if self.sums.dtype == np.float32 else self.reported()
        return {"centres": in_single(own.centres), "sums": in_single(own.sums)}

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        entries, numbers = _sizes(spec)
        sizes = {"centres": numbers, "sums": arms * entries}
        if not (
            encoded.keys() == sizes.keys()
            and all(are_finite(encoded[name], size) for name, size in sizes.items())
            and np.diagonal(as_matrices(np.reshape(encoded["sums"], (arms, -1))), axis1=1, axis2=2).min() >= 0
        ):
            raise InputError(
                f"statistics.linear takes `centres` and `sums`, with {numbers} and {sizes['sums']} finite "
                "numbers, no square being negative"
            )

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        sums = gathered(encoded, "sums").reshape(len(encoded), arms, -1).astype(np.float32)
        return cls(sums, gathered(encoded, "centres"))

    def summed(self) -> Array:
        """Every reward counts alike, whatever its site's weight."""
        return np.asarray(self.about_zero().sum(-3))

    @classmethod
    def for_view(cls, spec: Spec, sums: Array) -> dict[str, Array]:
        centred, centres = _centred(sums, _sizes(spec)[1])
        return {"centres": centres, "sums": centred.reshape(*centred.shape[:-2], -1)}

    @classmethod
    def from_view(cls, spec: Spec, shared: Mapping[str, Array]) -> Self:
        rows, entries = shared["sums"].shape[:-1], _sizes(spec)[0]
        sums = shared["sums"].reshape(*rows, -1, entries)
        return cls(sums, shared["centres"]).widened(len(spec.arms))


def with_more_arms(values: Array, arms: int) -> Array:
    """`widened`, for arms on the last axis but one."""
    return np.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, arms - values.shape[-2]), (0, 0)])


def as_matrices(sums: Array) -> Array:
    """From (..., entries) to (..., size, size)."""
    return sums.take(_entry_of_cell(isqrt(2 * sums.shape[-1])), -1)


def as_triangles(matrices: Array) -> Array:
    rows, columns = _upper(matrices.shape[-1])
    return matrices[..., rows, columns]


def number_means(sums: Array, numbers: int) -> tuple[Array, Array]:
    """Over all arms, how often each number was given, and its mean."""
    first_row = sums[..., : 1 + 2 * numbers].sum(-2)
    counts = first_row[..., :1] - first_row[..., 1 + numbers :]
    counts = np.where(counts > 1e-6 * first_row[..., :1], counts, 0.0)  # less is rounding
    return counts, ratio(first_row[..., 1 : 1 + numbers], counts)


def shifted(matrices: Array, shifts: Array) -> Array:
    """Σ z·zᵀ, had each number that was not missing been larger by its shift. It changes `matrices`."""
    numbers, shifts = shifts.shape[-1], shifts[..., None, :, None]
    for side in (matrices, matrices.swapaxes(-1, -2)):
        side[..., 1 : 1 + numbers, :] += shifts * (side[..., :1, :] - side[..., 1 + numbers : 1 + 2 * numbers, :])
    return matrices


def _moved(sums: Array, shifts: Array) -> Array:
    return as_triangles(shifted(as_matrices(sums.astype(float)), shifts))


def _centred(sums: Array, numbers: int) -> tuple[Array, Array]:
    """Rounding must not leave a square below 0."""
    centres = to_single(number_means(sums, numbers)[1])
    sums, squares = _moved(sums, -centres), np.diagonal(_entry_of_cell(isqrt(2 * sums.shape[-1])))
    sums[..., squares] = np.maximum(sums[..., squares], 0.0)
    return to_single(sums), centres


def _sizes(spec: Spec) -> tuple[int, int]:
    """The entries of a triangle, and the features that are numbers."""
    size = spec.context_columns + 1
    return size * (size + 1) // 2, sum(isinstance(kind, str) for kind in spec.context.values())


@lru_cache(64)
def _upper(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size)


@lru_cache(16)
def _entry_of_cell(size: int) -> Array:
    entries, upper = np.zeros((size, size), np.intp), _upper(size)
    entries[upper] = entries[upper[::-1]] = np.arange(len(upper[0]))
    return entries
