"""An experiment's figures over a period, as the difference between two points of its history."""

from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, numbers, ratio, widened

from ...storage import history
from ...storage.history import Point
from ..transaction import Transaction

_TOTALS = ("decisions", "syncs", "bytes_up", "bytes_down")


def within(points: list[Point], since: float | None, until: float | None) -> list[Point]:
    return [p for p in points if (since is None or p["time"] >= since) and (until is None or p["time"] <= until)]


def figures(transaction: Transaction, since: float | None, until: float | None) -> dict[str, Any]:
    """It runs from the last point by `since` to the last by `until`, and says when those were. None is the start."""
    arms = len(transaction.experiment.spec.arms)
    points = within(history.points(transaction.connection, transaction.experiment, transaction.now), None, until)
    nothing: Point = dict.fromkeys(_TOTALS, 0) | {"time": None, "counts": [], "means": []}
    first, last = [nothing, *within(points, None, -np.inf if since is None else since)][-1], [nothing, *points][-1]
    (counts_before, sums_before), (counts, sums) = _counts_and_sums(first, arms), _counts_and_sums(last, arms)
    counts = np.maximum(counts - counts_before, 0.0)  # they fall when an agent is removed
    return {
        "since": first["time"],
        "until": last["time"],
        **{key: max(last[key] - first[key], 0) for key in _TOTALS},
        "counts": numbers(counts),
        "means": numbers(ratio(sums - sums_before, counts, np.nan)),
        "shares": numbers(ratio(counts, counts.sum(keepdims=True))),
    }


def _counts_and_sums(point: Point, arms: int) -> tuple[Array, Array]:
    """Release 0.1.0 kept no means, so the estimates stand in for them."""
    counts, means = (
        np.array(row, dtype=float) for row in (point["counts"], point.get("means", point.get("estimates")))
    )
    return widened(counts, arms), widened(counts * np.nan_to_num(means), arms)
