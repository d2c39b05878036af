"""Arrays in a state file."""

from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array


def packed(values: Array) -> list[Any]:
    return [values.dtype.str, values.shape, values.tobytes()]


def unpacked(saved: list[Any]) -> Array:
    dtype, shape, data = saved
    return np.frombuffer(data, dtype=dtype).reshape(shape).copy()
