"""A decision's probabilities as a site keeps them until its reward comes: bytes that name only the arms with a chance.

A decision among three of 10,000 arms then keeps 30 bytes, and equal probabilities are easy to keep only once.
"""

from collections.abc import Sequence

import numpy as np

from fedbandit_protocol.arrays import Array

_ENTRY = np.dtype([("arm", "<u2"), ("probability", "<f8")])
NO_CHANCES = bytes(_ENTRY.itemsize)
"""For a decision that must enter no evidence."""


def to_keep(probabilities: Array) -> bytes:
    """Of a single row."""
    row = probabilities.ravel()
    entries = np.empty(np.count_nonzero(row), _ENTRY)
    entries["arm"] = arms = row.nonzero()[0]
    entries["probability"] = row[arms]
    return entries.tobytes()


def as_tables(kept: Sequence[bytes | None], arms: int) -> Array:
    """Shaped (tables, 1, 1, arms), and NaN for None. An arm that has been added since had no chance."""
    entries = np.frombuffer(b"".join(filter(None, kept)), _ENTRY)
    sizes = np.array([len(each or b"") for each in kept]) // _ENTRY.itemsize
    tables = np.zeros((len(kept), arms))
    tables[np.arange(len(kept)).repeat(sizes), entries["arm"]] = entries["probability"]
    tables[sizes == 0] = np.nan
    return tables[:, None, None]
