"""An experiment's figures over a period, as the difference between two points of its history."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, numbers, ratio, widened
from fedbandit_protocol.statistics.evidence import ALL_PAIRS_SENT

from ..storage import history
from ..storage.history import Point
from .transaction import Transaction

_TRAFFIC = ("syncs", "bytes_up", "bytes_down")
_NOTHING: Point = dict.fromkeys(_TRAFFIC, 0) | {"time": None, "decisions": 0, "counts": [], "means": []}


def within(points: list[Point], since: float | None, until: float | None) -> list[Point]:
    return [p for p in points if (since is None or p["time"] >= since) and (until is None or p["time"] <= until)]


def _up_to(points: list[Point], until: float | None) -> list[Point]:
    """With the first that is not before `until`; but none if all is later."""
    end = len(points) if until is None else bisect_left(points, until, key=itemgetter("time")) + 1
    return points[:end] if within(points[:1], None, until) else []


def figures(transaction: Transaction, since: float | None, until: float | None) -> dict[str, Any]:
    """It is widened to the points that enclose it, and says when those were. None is the start."""
    arms = len(transaction.experiment.spec.arms)
    points = _up_to(history.points(transaction.connection, transaction.experiment, transaction.now), until)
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
    fair = _estimates(points[len(before) - 1 :] if before else points, not before, arms)
    means = np.where((counts > 0) & ~np.isnan(fair), fair, ratio(sums, counts, np.nan))
    early = first is not last and first["time"] is not None and first["time"] != since
    return {
        "since": first["time"],
        "until": last["time"],
        "widened": early or (until is not None and last["time"] is not None and last["time"] > until),
        "decisions": decisions,
        **{key: max(last[key] - first[key], 0) for key in _TRAFFIC},
        "counts": numbers(counts),
        "means": numbers(means.clip(*transaction.experiment.spec.reward.bounds)),
        "shares": numbers(ratio(counts, counts.sum(keepdims=True))),
    }


def _estimates(points: list[Point], from_the_start: bool, arms: int) -> Array:
    """From the evidence that came between the points: the last leader's level, plus each arm's difference from it. An
    arm that was not compared with that has its own level, or else NaN."""
    points = [point for point in points if "evidence" in point]
    if not points:
        return np.full(arms, np.nan)
    leader, sums = points[-1]["evidence"]["against"], np.zeros((4, arms))
    if from_the_start:
        points = [points[0] | {"evidence": points[0]["evidence"] | {"sums": [[0]] * 4}}, *points]
    for start, end in pairwise(points):
        then, now = start["evidence"], end["evidence"]
        if (start.get("removed"), then["restarts"]) == (end.get("removed"), now["restarts"]):
            gained = widened(np.array(now["sums"], float), arms) - widened(np.array(then["sums"], float), arms)
            same_leader = then["against"] == now["against"] == leader
            sums[:2] += gained[:2] * same_leader
            sums[2:] += gained[2:] * (same_leader or arms <= ALL_PAIRS_SENT)
    differences, levels = ratio(sums[1], sums[0], np.nan), ratio(sums[3], sums[2], np.nan)
    return np.where(np.isnan(levels[leader] + differences), levels, levels[leader] + differences)


def _stretches(points: list[Point]) -> Iterator[tuple[Point, Point]]:
    """The ends of each run of points with the same agents. A removal or a readmission moves the totals by an agent's
    whole past, which is no part of the period."""
    for _, run in groupby(points, lambda point: point.get("removed")):
        same = list(run)
        yield same[0], same[-1]


def _counts_and_sums(point: Point, arms: int) -> tuple[Array, Array]:
    counts, means = (np.array(point[name], dtype=float) for name in ("counts", "means"))
    return widened(counts, arms), widened(counts * np.nan_to_num(means), arms)
