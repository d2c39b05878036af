"""An experiment's figures over time, for charts: a bounded number of points, spread about evenly."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from fedbandit_protocol.arrays import Array, numbers

from ..model.experiment import ExperimentState
from ..model.replies import encode
from .schema import history

MAX_POINTS = 240
_MAX_CELLS = 240_000
"""Points times arms."""
_SHORTEST_STEP = 0.2
_CELLS_A_SECOND = 20_000
"""A point goes over all reports, so a large experiment takes fewer of them."""
_GROWTH = 1.2
"""However soon, a point is also due once the decisions have grown so much: recent shares are taken between points."""


def record(connection: Connection, experiment: ExperimentState, now: float) -> None:
    """Add a point if one is due. The step grows with the experiment's age, and the most crowded point makes room."""
    if experiment.meetings and experiment.meetings.closed == experiment.saved_meeting:
        return  # in lockstep a point waits for a meeting to close
    decisions = experiment.reports.decisions()
    grown = decisions > _GROWTH * experiment.history_decisions
    if now < experiment.history_due and not grown:
        return
    own = history.c.experiment == experiment.key
    most = min(MAX_POINTS, _MAX_CELLS // len(experiment.spec.arms))
    times = list(connection.scalars(select(history.c.time).where(own).order_by(history.c.time)))
    cells = experiment.reporting * len(experiment.spec.arms)
    step = max(_SHORTEST_STEP, cells / _CELLS_A_SECOND, (times[-1] - times[0]) / most if times else 0)
    if not times or now >= times[-1] + step or (grown and now > times[-1]):
        connection.execute(history.insert(), {"experiment": experiment.key, "time": now, "point": _point(experiment)})
        times.append(now)
    while len(times) > most:
        crowded = min(range(1, len(times) - 1), key=lambda i: times[i + 1] - times[i - 1])
        connection.execute(history.delete().where(own, history.c.time == times.pop(crowded)))
    experiment.history_due, experiment.history_decisions = times[-1] + step, decisions


def earlier_counts(connection: Connection, experiment: ExperimentState) -> Iterator[Array]:
    """Each arm's count at the recorded points, the latest first."""
    rows = select(history.c.point).where(history.c.experiment == experiment.key).order_by(history.c.time.desc())
    return (np.array(json.loads(point)["counts"], float) for point in connection.scalars(rows).all())


def points(connection: Connection, experiment: ExperimentState) -> list[dict[str, Any]]:
    """The recorded points, and then the present one, if there has been a sync since."""
    own = history.c.experiment == experiment.key
    rows = select(history.c.time, history.c.point).where(own).order_by(history.c.time)
    found = [{"time": time} | json.loads(point) for time, point in connection.execute(rows)]
    if found and found[-1]["syncs"] != experiment.traffic.syncs:
        latest = max(found[-1]["time"], *(member.at for member in experiment.members.values()))
        found.append({"time": latest} | json.loads(_point(experiment)))
    elif found:
        found[-1] |= asdict(experiment.traffic)  # Some bytes are saved a moment after their report.
    return found


def _point(experiment: ExperimentState) -> bytes:
    view = experiment.reports.exact_view()
    return encode(
        {"decisions": experiment.reports.decisions(), "agents": view.agents}
        | asdict(experiment.traffic)
        | {name: numbers(view[name]) for name in ("estimates", "counts")}
    )
