"""An outcome as the learner takes it, and many of them as the arrays that a statistic adds."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..context.rule import MANY_ARMS
from ..rows import Rows

_PACKED = np.dtype([("arm", "<u2"), ("probability", "<f8")])
_LISTED = b"\xff\xff"
"""No arm has this position."""
NO_CHANCES = bytes(_PACKED.itemsize)
"""Packed probabilities that are all 0, for a decision that must enter no evidence."""


@dataclass(slots=True)
class Outcome:
    """What has become of a decision: its reward or metrics count now, or there is news of its reward's delivery.

    A `Player` gives one for all rows at once, in arrays.
    """

    arm: int | Array
    reward: float | Array
    """NaN where no reward counts."""
    time: float | Array
    """When the decision was made."""
    probabilities: bytes | Array | None = None
    """Every arm's, perhaps `packed`. None if they are not known, or no statistic needs them."""
    context: Sequence[float] | Array | None = None
    """The visitor's features, as `Features.coded` gives them."""
    metrics: Sequence[float] | Array | None = None
    """The metrics' values in the order of their names, NaN for one that does not count now."""
    number: int | None = None
    """The decision's number in the ledger, if it came from one."""
    inherited: bool = False
    """Whether it closed from saved state, so that the process which saved that state may have reported it too."""
    events: int | Array = 0
    late: Sequence[float] | Array | None = None
    key_bucket: int = 0
    """These three are as in `Outcomes`."""


def packed(probabilities: Array) -> bytes:
    """A single row's probabilities as an open decision keeps them. Only the arms with a chance take room. Where very
    many share a few probabilities, those are listed once, and then each arm's place in the list, compressed."""
    row = probabilities.ravel()
    if np.count_nonzero(row) > MANY_ARMS and len(values := np.unique(row)) <= MANY_ARMS:
        places = zlib.compress(values.searchsorted(row).astype("u1").tobytes())
        return _LISTED + bytes([len(values)]) + values.astype("<f8").tobytes() + places
    entries = np.empty(np.count_nonzero(row), _PACKED)
    entries["arm"] = arms = row.nonzero()[0]
    entries["probability"] = row[arms]
    return entries.tobytes()


def _unpack(data: bytes, row: Array) -> None:
    """Into a row of zeros. An arm that has been added since had no chance."""
    if data.startswith(_LISTED):
        start, count = len(_LISTED) + 1, data[len(_LISTED)]
        places = np.frombuffer(zlib.decompress(data[start + 8 * count :]), "u1")
        row[: len(places)] = np.frombuffer(data, "<f8", count, start)[places]
    else:
        entries = np.frombuffer(data, _PACKED)
        row[entries["arm"]] = entries["probability"]


def as_arrays(outcomes: Sequence[Outcome], spec: Spec, rows: Rows, with_probabilities: bool) -> Outcomes:
    shape = len(outcomes), *rows.shape[:2]
    late = [each.late for each in outcomes]
    tables, places = (
        _distinct_tables([each.probabilities for each in outcomes], rows)
        if with_probabilities
        else (rows.unknown_probabilities, np.zeros(0, np.intp))
    )
    return Outcomes(
        arms=np.array([each.arm for each in outcomes], np.intp).reshape(shape),
        rewards=np.array([each.reward for each in outcomes], float).reshape(shape),
        times=np.array([each.time for each in outcomes], float).reshape(shape),
        probabilities=tables,
        tables=places,
        contexts=_stacked([each.context for each in outcomes], (*shape, len(spec.context))) if spec.context else None,
        metrics=_stacked([each.metrics for each in outcomes], (*shape, len(spec.metrics))) if spec.metrics else None,
        events=_events([each.events for each in outcomes], shape),
        late=_stacked(late, (*shape, 2)) if any(each is not None for each in late) else None,
        key_buckets=_events([each.key_bucket for each in outcomes], shape) if spec.sticky else None,
    )


def _distinct_tables(probabilities: list[bytes | Array | None], rows: Rows) -> tuple[Array, Array]:
    """`Outcomes.probabilities` and `Outcomes.tables`. Decisions with the same probabilities share one object."""
    distinct = {id(each): each for each in probabilities}
    tables = np.zeros((len(distinct), *rows.shape))
    for table, each in zip(tables, distinct.values(), strict=True):
        if isinstance(each, bytes):
            _unpack(each, table[0, 0])
        else:
            table[...] = np.nan if each is None else each
    places = {key: place for place, key in enumerate(distinct)}
    return tables * rows.observes, np.array([places[id(each)] for each in probabilities])


def _events(values: list[Any], shape: tuple[int, ...]) -> Array | None:
    """None if there are none. A plain number stands for all rows."""
    if all(type(each) is int for each in values):
        return np.broadcast_to(np.reshape(values, (-1, 1, 1)), shape) if any(values) else None
    return np.array([np.broadcast_to(each, shape[1:]) for each in values])


def _stacked(values: list[Any], shape: tuple[int, ...]) -> Array:
    """The values in an array of that shape, with NaN for None."""
    given, array = [i for i, each in enumerate(values) if each is not None], np.full(shape, np.nan)
    array[given] = np.reshape([values[i] for i in given], (len(given), *shape[1:]))
    return array
