"""A decision's probabilities as a site keeps them until its reward comes: bytes that name only the arms with a chance.

A decision among three of 10,000 arms then keeps 30 bytes, and equal probabilities are easy to keep only once.
"""

import struct
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from fedbandit_protocol.arrays import Array

_ENTRY = np.dtype([("arm", "<u2"), ("probability", "<f8")])
_pack_entry = struct.Struct("<Hd").pack
NO_CHANCES = bytes(_ENTRY.itemsize)
"""For a decision that must enter no evidence."""


def to_keep(probabilities: Array) -> bytes:
    """Of a single row."""
    row = probabilities.ravel()
    entries = np.empty(np.count_nonzero(row), _ENTRY)
    entries["arm"] = arms = row.nonzero()[0]
    entries["probability"] = row[arms]
    return entries.tobytes()


def listed_to_keep(arms: list[int], probabilities: list[float]) -> bytes:
    return b"".join(map(_pack_entry, arms, probabilities))


def as_tables(kept: Sequence[bytes | None], arms: int) -> tuple[Array, Array]:
    """The distinct ones, shaped (tables, 1, 1, arms), and each one's place among them.

    None gives NaN. An arm that has been added since had no chance.
    """
    distinct: dict[bytes, int] = {}
    places, lengths = [], []
    for each, run in groupby(kept):  # Runs are mostly long.
        places.append(distinct.setdefault(each or b"", len(distinct)))
        lengths.append(len([*run]))
    entries = np.frombuffer(b"".join(distinct), _ENTRY)
    sizes = np.array([*map(len, distinct)]) // _ENTRY.itemsize
    tables = np.zeros((len(distinct), arms))
    tables[np.arange(len(distinct)).repeat(sizes), entries["arm"]] = entries["probability"]
    tables[sizes == 0] = np.nan
    return tables[:, None, None], np.repeat(places, lengths)
