"""Visitors' contexts, from a table's columns."""

from collections.abc import Sequence

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import shown
from fedbandit_protocol.experiment.limits import MAX_VALUE

from ...tables.file import TableFile


def read_contexts(table: TableFile, features: Features, wanted: Sequence[str]) -> tuple[Array, Array]:
    """Each row's line, and its context as `Features.coded` gives it. An empty cell is a missing value.

    `wanted` has each feature's column, and then the column that makes a row count: its label or its reward.
    """
    numbers = table.numbers(wanted, {i: f"value of {shown(features.names[i])}" for i in features.numbers.tolist()})
    lines, parts = [], []
    for batch in table.batches(wanted):
        columns = [
            _places(batch.columns[i], features, i) if kinds else numbers.read(batch, i).clip(-MAX_VALUE, MAX_VALUE)
            for i, kinds in enumerate(features.categories)
        ]
        lines.append(batch.lines)
        parts.append(np.array(columns, float).T)
    return np.concatenate(lines), np.concatenate(parts)


def _places(cells: Sequence[str], features: Features, feature: int) -> list[float]:
    kinds, found = features.categories[feature], (features.category(feature, cell) for cell in cells)
    return [np.nan if category is None else kinds.get(category, len(kinds)) for category in found]
