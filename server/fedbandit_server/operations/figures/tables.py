"""The jobs that give some arms' figures over time, and at each site."""

from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, numbers

from ...model.experiment import ExperimentState
from ...storage import history
from ..transaction import Transaction
from . import periods


def get_history(
    transaction: Transaction, arms: int, since: float | None = None, until: float | None = None
) -> dict[str, Any]:
    """The history of the best `arms` arms."""
    experiment = transaction.experiment
    chosen = _best_arms(experiment, arms).tolist()
    points = periods.within(history.points(transaction.connection, experiment, transaction.now), since, until)
    for point in points:
        point["rewards"] = sum(point["counts"])
        for name, before_added in (
            ("estimates", None),
            ("counts", 0),
            ("means", None),
            ("shares", 0),
            ("recent", None),
        ):
            if name in point:
                point[name] = [point[name][arm] if arm < len(point[name]) else before_added for arm in chosen]
    return {"arms": [experiment.spec.arms[arm] for arm in chosen], "points": points}


def sites(transaction: Transaction, agents: int, offset: int, arms: int) -> dict[str, Any]:
    """Some agents' own means and counts, for the best `arms` arms."""
    experiment = transaction.experiment
    chosen, names = _best_arms(experiment, arms), experiment.reports.names()[offset : offset + agents]
    counts, means, _ = (values[:, chosen] for values in experiment.reports.of_agents(names).tally)
    return {
        "arms": [experiment.spec.arms[arm] for arm in chosen],
        "agents": names,
        "agent_count": experiment.reports.size,
        "counts": [numbers(row) for row in counts],
        "means": [numbers(row) for row in np.where(counts > 0, means, np.nan)],
    }


def _best_arms(experiment: ExperimentState, most: int) -> Array:
    """Their positions, in the spec's order. The leader is taken first, and then the other arms in play."""
    spec, reports = experiment.spec, experiment.reports
    scores, others = (
        spec.reward.sign * reports.exact_view()["estimates"],
        np.arange(len(spec.arms)) != reports.standing().leader,
    )
    return np.sort(np.lexsort((-scores, ~spec.in_play, others))[:most])
