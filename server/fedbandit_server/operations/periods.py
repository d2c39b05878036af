"""An experiment's figures over a period, as the difference between two points of its history."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, numbers, ratio, widened

from ..storage import history
from ..storage.history import Point
from .transaction import Transaction

_TRAFFIC = ("syncs", "bytes_up", "bytes_down")
_NOTHING: Point = dict.fromkeys(_TRAFFIC, 0) | {"time": None, "decisions": 0, "counts": [], "means": []}


def within(points: list[Point], since: float | None, until: float | None) -> list[Point]:
    return [p for p in points if (since is None or p["time"] >= since) and (until is None or p["time"] <= until)]


def figures(transaction: Transaction, since: float | None, until: float | None) -> dict[str, Any]:
    """It runs from the last point by `since` to the last by `until`, and says when those were. None is the start."""
    arms = len(transaction.experiment.spec.arms)
    points = within(history.points(transaction.connection, transaction.experiment, transaction.now), None, until)
    before = [] if since is None else within(points, None, since)
    last = points[-1] if points else _NOTHING
    first = before[-1] if before else _NOTHING
    decisions, counts, sums = 0.0, np.zeros(arms), np.zeros(arms)
    for start, end in _stretches(points[len(before) - 1 :]) if before else [(first, last)]:
        (counts_before, sums_before), (counts_after, sums_after) = (_counts_and_sums(p, arms) for p in (start, end))
        risen = counts_after > counts_before  # a report of one's own making may lower a count
        decisions += max(end["decisions"] - start["decisions"], 0)
        counts += (counts_after - counts_before) * risen
        sums += (sums_after - sums_before) * risen
    return {
        "since": first["time"],
        "until": last["time"],
        "decisions": decisions,
        **{key: max(last[key] - first[key], 0) for key in _TRAFFIC},
        "counts": numbers(counts),
        "means": numbers(ratio(sums, counts, np.nan)),
        "shares": numbers(ratio(counts, counts.sum(keepdims=True))),
    }


def _stretches(points: list[Point]) -> Iterator[tuple[Point, Point]]:
    """The ends of each run of points with the same agents. A removal or a readmission moves the totals by an agent's
    whole past, which is no part of the period."""
    for _, run in groupby(points, lambda point: point.get("removed")):
        same = list(run)
        yield same[0], same[-1]


def _counts_and_sums(point: Point, arms: int) -> tuple[Array, Array]:
    counts, means = (np.array(point[name], dtype=float) for name in ("counts", "means"))
    return widened(counts, arms), widened(counts * np.nan_to_num(means), arms)
