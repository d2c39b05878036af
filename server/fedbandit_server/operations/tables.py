"""The jobs that give some arms' figures over time, and at each site."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import NO_ARM, Array, numbers
from fedbandit_protocol.verdict.estimates import estimates

from ..model.experiment import ExperimentState
from ..storage import history
from . import periods
from .preferences import preferences
from .transaction import Transaction

_BEFORE_ADDED = {"estimates": None, "counts": 0, "means": None, "shares": 0, "recent": None}
"""A point's arrays, and their values for an arm that came later."""
_NAMED_SITES = 6
_FIRM = 10
"""A mean of fewer rewards is not set against others."""


def get_history(
    transaction: Transaction,
    arms: int,
    since: float | None = None,
    until: float | None = None,
    wanted: Collection[str] = (),
) -> dict[str, Any]:
    """The history of the best `arms` arms, in the spec's order. The leader, the wanted arms and the control count as
    the best."""
    experiment, spec = transaction.experiment, transaction.experiment.spec
    leader = int(experiment.reports.standing().leader)
    priority = np.array(
        [4 * (i == leader) + 2 * (arm in wanted) + (i == spec.control) for i, arm in enumerate(spec.arms)]
    )
    chosen = sorted(_ranked_arms(experiment, priority)[:arms].tolist())
    points = periods.within(history.points(transaction.connection, experiment, transaction.now), since, until)
    for point in points:
        point["rewards"] = sum(point["counts"])
        point.pop("removed", None)
        point.pop("evidence", None)
        for name in _BEFORE_ADDED.keys() & point.keys():
            point[name] = [point[name][arm] if arm < len(point[name]) else _BEFORE_ADDED[name] for arm in chosen]
    return {"arms": [spec.arms[arm] for arm in chosen], "points": points}


def sites(transaction: Transaction, agents: int, offset: int, arms: int, arm_offset: int) -> dict[str, Any]:
    """Some sites' own means and counts, for some of the best arms, in the spec's order."""
    experiment = transaction.experiment
    chosen = _ranked_arms(experiment, np.zeros(len(experiment.spec.arms)))[arm_offset : arm_offset + arms]
    return _cells(experiment, experiment.reports.site_names()[offset : offset + agents], np.sort(chosen))


def sites_by_preference(
    transaction: Transaction, agents: int, offset: int, arms: int, arm_offset: int
) -> dict[str, Any]:
    """The sites that prefer another arm come first. So do their arms, after the leader, however poor elsewhere."""
    experiment, spec, reports = transaction.experiment, transaction.experiment.spec, transaction.experiment.reports
    leader, compared = int(reports.standing().leader), reports.compared_names()
    preferred, clear = preferences(reports.comparer(), leader)
    differs, rows = (preferred != NO_ARM) & (preferred != leader), {name: row for row, name in enumerate(compared)}
    ranks = (2 * ~differs + ~clear).tolist()
    names = sorted(reports.site_names(), key=lambda name: ranks[rows[name]])
    shown = names[offset : offset + agents]

    def of_sites(some: list[str]) -> list[dict[str, Any]]:
        found = [rows[name] for name in some if preferred[rows[name]] != NO_ARM]
        return [{"agent": compared[row], "arm": spec.arms[preferred[row]], "clear": bool(clear[row])} for row in found]

    # Those of the sites on show go first, so that no marked cell is out of sight.
    priority = np.zeros(len(spec.arms))
    priority[preferred[differs]] = 1
    priority[[spec.arm_index[each["arm"]] for each in of_sites(shown)]] = 2
    priority[np.arange(len(spec.arms)) == leader] = 3
    summary = {"count": int(differs.sum()), "first": of_sites(names[:_NAMED_SITES]), "listed": of_sites(shown)}
    chosen = _ranked_arms(experiment, priority)[arm_offset : arm_offset + arms]
    return _cells(experiment, shown, chosen) | {"preferences": summary}


def _cells(experiment: ExperimentState, names: list[str], arms: Array) -> dict[str, Any]:
    """Privacy's noise may take a mean past the bounds, where no true one lies."""
    spec, reports = experiment.spec, experiment.reports
    rows = {name: row for row, name in enumerate(reports.compared_names())}
    counts, means, _ = reports.comparer().reports.tally[[rows[name] for name in names]]
    means = np.where(counts > 0, means.clip(*spec.reward.bounds), np.nan)
    return {
        "arms": [spec.arms[arm] for arm in arms],
        "agents": names,
        "agent_count": len(reports.site_names()),
        "counts": [numbers(row) for row in counts[:, arms]],
        "means": [numbers(row) for row in means[:, arms]],
        "gaps": [numbers(row) for row in _gaps(means * spec.reward.sign, spec.in_play & (counts >= _FIRM))[:, arms]],
    }


def _gaps(values: Array, firm: Array) -> Array:
    """How far each firm value lies behind its row's best, over the median of those gaps; NaN for the others."""
    gaps = np.where(firm, values.max(-1, keepdims=True, where=firm, initial=-np.inf) - values, np.nan)
    behind = np.sort(gaps[gaps > 0])
    return np.asarray((gaps / (behind[len(behind) // 2] if len(behind) else 1.0)).round(3))


def _ranked_arms(experiment: ExperimentState, priority: Array) -> Array:
    """Their positions: by priority, then those in play, and then the best first."""
    spec, reports = experiment.spec, experiment.reports
    recent = reports.recent()
    values = estimates(reports.comparer(), reports.standing().leader).value if recent is None else recent.estimates
    return np.lexsort((-spec.reward.sign * values, ~spec.in_play, -priority))
