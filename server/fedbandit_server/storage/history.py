"""An experiment's figures over time: a bounded number of points, close together for the last hours and ever further
apart before that."""

import json
import zlib
from bisect import bisect_right
from dataclasses import asdict
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from fedbandit_protocol.arrays import Array, numbers
from fedbandit_protocol.experiment.parsing import encode
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.estimates import estimates

from ..model.experiment import ExperimentState
from ..model.shares import recent_shares
from .schema import history

Point = dict[str, Any]
MAX_POINTS = 400
_MAX_CELLS = 240_000
"""Points times arms."""
_SHORTEST_STEP, _LONGEST_STEP = 0.2, 60.0
_CELLS_A_SECOND = 20_000
"""A point goes over all reports, so a large experiment takes fewer of them."""
_FINE_SECONDS = 3600.0
"""Points lie apart in proportion to their age plus this."""
_CLOCKS_DIFFER = 60.0
"""A point further ahead than this was made by a wrong clock."""


def record(connection: Connection, experiment: ExperimentState, now: float) -> None:
    """Add a point if one is due. The most crowded point for its age makes room; the first always stays."""
    own = history.c.experiment == experiment.key
    most = min(MAX_POINTS, _MAX_CELLS // len(experiment.spec.arms))
    times = list(connection.scalars(select(history.c.time).where(own).order_by(history.c.time)))
    past = times[: bisect_right(times, now + _CLOCKS_DIFFER)]
    even = min(_LONGEST_STEP, (past[-1] - past[0]) / most) if past else 0
    step = max(_SHORTEST_STEP, experiment.cells / _CELLS_A_SECOND, even)
    if past and now < past[-1] + step:
        experiment.history.start(now, past[-1] + step - now)
        return
    connection.execute(history.insert(), {"experiment": experiment.key, "time": now, "point": _point(experiment)})
    experiment.history.start(now, step)
    times.insert(len(past), now)
    while len(times) > most:
        gaps = {
            i: (times[i + 1] - times[i - 1]) / (abs(now - times[i]) + _FINE_SECONDS) for i in range(1, len(times) - 1)
        }
        crowded = min((i for i in gaps if times[i] != now), key=gaps.__getitem__)
        connection.execute(history.delete().where(own, history.c.time == times.pop(crowded)))


def points(connection: Connection, experiment: ExperimentState, now: float) -> list[Point]:
    """The recorded points, and then the present one, if there has been a sync since."""
    own = history.c.experiment == experiment.key, history.c.time <= now + _CLOCKS_DIFFER
    rows = select(history.c.time, history.c.point).where(*own).order_by(history.c.time)
    found = _in_true_order([{"time": time} | json.loads(point) for time, point in connection.execute(rows)])
    if found and found[-1]["syncs"] == experiment.traffic.syncs:
        found[-1] |= asdict(experiment.traffic)  # Some bytes are saved a moment after their report.
    elif experiment.traffic.syncs:
        latest = min(now, max(member.at for member in experiment.members.values()))
        found.append({"time": max(found[-1]["time"], latest) if found else latest} | json.loads(_point(experiment)))
    return found


def first_time(connection: Connection, experiment: ExperimentState) -> float | None:
    time: float | None = connection.scalar(
        select(func.min(history.c.time)).where(history.c.experiment == experiment.key)
    )
    return time


def _in_true_order(by_time: list[Point]) -> list[Point]:
    """The most points along which the count of syncs never falls. The others were made by a wrong clock."""
    ends: list[int] = []  # for each length, the point that ends such a run with the fewest syncs
    before: list[int | None] = []
    for i, point in enumerate(by_time):
        length = bisect_right(ends, point["syncs"], key=lambda end: by_time[end]["syncs"])
        before.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [i]
    kept, last = [], ends[-1] if ends else None
    while last is not None:
        kept.append(by_time[last])
        last = before[last]
    return kept[::-1]


def _point(experiment: ExperimentState) -> bytes:
    """`removed` is a checksum of the agents that are left out, so that their past is not taken for news."""
    removed = {"removed": zlib.crc32(encode(sorted(experiment.removed)))} if experiment.removed else {}
    view = experiment.reports.exact_view()
    recent = experiment.reports.recent()
    comparer, leader = experiment.reports.comparer(), experiment.reports.standing().leader
    rows = {"estimates": estimates(comparer, leader).value, "counts": view["counts"], "means": view["pooled_means"]}
    rows |= {"shares": recent_shares(experiment).round(4)} | ({} if recent is None else {"recent": recent.estimates})
    return encode(
        {"decisions": experiment.reports.decisions(), "agents": view.agents}
        | asdict(experiment.traffic)
        | removed
        | ({} if comparer.evidence is None else {"evidence": _evidence(comparer, leader)})
        | {name: numbers(values) for name, values in rows.items()}
    )


def _evidence(comparer: Comparer, leader: Array) -> dict[str, Any]:
    """All sites' W and D against the leader, and the W and T of each arm's level. A period takes differences."""
    assert comparer.evidence is not None
    pairs = sum(np.array(comparer.pair_sums(leader, part)[:2]).sum(1) for part in comparer.reports.parts())
    levels = np.einsum("sfa,s->fa", comparer.evidence.levels[:, :2], comparer.current[:, 0], dtype=float)
    sums = [numbers(row) for row in np.concatenate([pairs, levels])]
    return {"restarts": int(comparer.restarts.number), "against": int(leader), "sums": sums}
