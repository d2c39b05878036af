"""Marks: sums as they stood at some earlier moments. What has happened since one is the sums now, less the mark."""

from typing import TypeVar

_T = TypeVar("_T")
_MOST = 12
_LEAST_STEP = 0.002
"""A new mark takes this many more values, as a part of all so far."""


def with_mark(marks: dict[float, _T], values: float, mark: _T) -> dict[float, _T] | None:
    """The marks, by the count of values at the time, with one more; None if it is too soon for that."""
    kept = {at: each for at, each in marks.items() if at <= values}  # a site may have been removed
    if kept and values <= max(kept) * (1 + _LEAST_STEP):
        return None if len(kept) == len(marks) else kept
    return thinned(kept | {values: mark})


def thinned(marks: dict[float, _T]) -> dict[float, _T]:
    """Without the most crowded for its age, if there are too many. So some mark is near any moment of change."""
    if len(ats := list(marks)) <= _MOST:
        return marks
    crowded = ats[min(range(1, _MOST), key=lambda i: (ats[i + 1] - ats[i - 1]) / (ats[-1] - ats[i]))]
    return {at: mark for at, mark in marks.items() if at != crowded}
