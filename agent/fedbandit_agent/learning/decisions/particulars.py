"""What an outcome brings in an experiment with context or metrics, on its way through the learner's queue."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.features import Features, Given


class Particulars(NamedTuple):
    """Arrays over the rows; or for a single row, lists."""

    context: Any = None
    """As `Features.coded` gives it."""
    metrics: Any = None


Queued = Particulars | Given | None
"""A ledger queues a context just as it was given, since coding many at once is far cheaper."""


def stacked_metrics(queued: Sequence[Queued], rows: tuple[int, ...], metrics: int) -> Array:
    return _stacked([each.metrics if isinstance(each, Particulars) else None for each in queued], (*rows, metrics))


def stacked_contexts(queued: Sequence[Queued], rows: tuple[int, ...], features: Features) -> Array:
    coded = [each.context if isinstance(each, Particulars) else None for each in queued]
    array = _stacked(coded, (*rows, len(features.names)))
    if given := {i: each for i, each in enumerate(queued) if type(each) is tuple}:
        array[[*given], 0, 0] = features.all_coded([*given.values()])
    return array


def _stacked(values: list[Any], shape: tuple[int, ...]) -> Array:
    """NaN stands for None."""
    given, array = [i for i, each in enumerate(values) if each is not None], np.full((len(values), *shape), np.nan)
    array[given] = np.reshape([values[i] for i in given], (len(given), *shape))
    return array
