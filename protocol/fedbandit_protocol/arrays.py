"""Small operations on arrays whose last axis is the arms."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NO_ARM = -1
"""In place of an arm's position."""


def ratio(top: Array, bottom: Array, empty: float = 0.0) -> Array:
    """top / bottom, and `empty` where bottom is not positive."""
    known = bottom > 0
    return top / bottom if known.all() else np.where(known, top / np.where(known, bottom, 1.0), empty)


def widened(values: Array, arms: int, fill: float = 0.0) -> Array:
    """The array with room for arms that were added since it was made."""
    missing = arms - values.shape[-1]
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)], constant_values=fill) if missing else values


def over_arms(values: Array) -> Array:
    """The sum over the last axis, which is kept. A row's sum has the same bits in any batch and any memory order."""
    total: Array = np.add.reduce(np.ascontiguousarray(values), -1, keepdims=True)
    return total


def of_arm(values: Array, arm: Array) -> Array:
    """Each row's value for its own arm. The last axis is kept."""
    return np.take_along_axis(values, np.broadcast_to(arm, values.shape[:-1])[..., None], -1)


def flat(values: Array) -> Array:
    """The array as one axis, in memory order. It shares the array's memory."""
    return values.ravel("K")


def cells_of(values: Array, arms: Array) -> Array:
    """Where each row's arm lies in `flat(values)`, for values of (trials, agents, arms)."""
    starts, stride = _row_starts(values.shape, values.strides, values.itemsize)
    cells: Array = arms * stride
    cells += starts
    return cells


@lru_cache(16)
def _row_starts(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[Array, int]:
    trial, agent = np.indices(shape[:2])
    return np.asfortranarray(trial * strides[0] + agent * strides[1]) // size, strides[2] // size


def numbers(values: Array) -> list[Any]:
    """One row for the wire, exactly: whole numbers as integers, NaN as null."""
    return [None if x != x else int(x) if x.is_integer() and abs(x) < 2**53 else x for x in values.tolist()]
