"""The jobs that read an experiment and give a document."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array, numbers
from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.messages.briefing import briefing_document
from fedbandit_protocol.messages.view import FIELDS, LEADING
from fedbandit_protocol.statistics.verdict.judge import Verdict, judge
from fedbandit_protocol.statistics.verdict.shares import recent_shares

from ..model.experiment import ExperimentState
from ..model.member import Member
from ..storage import history
from .service import Transaction

_MISSED_INTERVALS = 3
"""A live agent is absent once it has been silent for this many times `[sync] interval`."""
_MEETING_GRACE = 2.0
"""Seconds for which a meeting may await an agent before that one counts as absent."""


def briefing(transaction: Transaction, agent: str | None) -> dict[str, Any]:
    experiment = transaction.experiment
    if agent is None:
        return experiment.identity()
    experiment.check_agent(agent)
    return briefing_document(experiment.id, experiment.spec, agent)


def stored_report(transaction: Transaction, agent: str) -> dict[str, Any]:
    member = transaction.experiment.members.get(agent)
    if member is None or member.report is None:
        transaction.experiment.check_agent(agent)
        raise Problem("no-report", f"the agent {shown(agent)} has not reported yet")
    return dict(json.loads(member.report), writer=member.writer)


def summary(transaction: Transaction) -> dict[str, Any] | None:
    """An experiment's line in the list; None if it has just been deleted."""
    if (experiment := transaction.found) is None:
        return None
    spec, verdict = experiment.spec, _verdict(transaction)
    members, is_absent = _members(experiment), _absence_test(experiment, transaction.now)
    return {
        "name": spec.name,
        "id": experiment.id,
        "policy": spec.policy_name,
        "mode": spec.sync.mode,
        "revision": spec.revision,
        "finished": spec.finished,
        "arms": len(spec.arms),
        "agents": len(experiment.reports),
        "absent": sum(map(is_absent, members)),
        "decisions": _number(experiment.reports.decisions()),
        "last_sync": max((member.last_sync for member in members), default=0) or None,
        "outcome": verdict.outcome,
        "leader": verdict.leader,
        "winner": verdict.winner,
        "gain": verdict.gain,
        "message": verdict.message,
        "traffic": asdict(experiment.traffic) | {"measured": True},
        "meeting": _meeting(experiment, 0),
    }


def status(transaction: Transaction, agents: int | None = None) -> dict[str, Any]:
    """All about an experiment, with at most `agents` of its agents, absentees first."""
    experiment = transaction.experiment
    view = experiment.reports.exact_view()
    verdict, is_absent = _verdict(transaction), _absence_test(experiment, transaction.now)
    members = _members(experiment)
    absent = {member.name for member in members if is_absent(member)}
    first = sorted(members, key=lambda member: member.name not in absent)[:agents]
    leaders, earlier = verdict.site_leaders, history.earlier_counts(transaction.connection, experiment)
    return experiment.identity() | {
        "view": view.document([name for name in FIELDS if name != LEADING]),
        **verdict.document(),
        "site_leaders": leaders and {member.name: leaders[member.name] for member in first if member.name in leaders},
        "shares": numbers(recent_shares(view["counts"], earlier)),
        "statistics": experiment.reports.comparer().reports.merged_statistics() if view.agents else {},
        "decisions": _number(experiment.reports.decisions()),
        "agents": [
            {
                "name": member.name,
                "seq": None if member.report is None else member.seq,
                "decisions": _number(member.decisions),
                "last_sync": member.last_sync or None,
                "absent": member.name in absent,
                "removed": member.name in experiment.removed,
                "traffic": {"syncs": member.syncs, "bytes_up": member.bytes_up, "bytes_down": member.bytes_down},
            }
            for member in first
        ],
        "agent_count": len(members),
        "absent_count": len(absent),
        "traffic": asdict(experiment.traffic) | {"measured": True},
        "meeting": _meeting(experiment, agents),
        "time": transaction.now,
    }


def get_history(transaction: Transaction, arms: int) -> dict[str, Any]:
    """The history of the best `arms` arms."""
    experiment = transaction.experiment
    chosen = _best_arms(experiment, arms).tolist()
    points = history.points(transaction.connection, experiment)
    for point in points:
        point["rewards"] = sum(point["counts"])
        for name, before_added in (("estimates", None), ("counts", 0)):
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
        "agent_count": len(experiment.reports),
        "counts": [numbers(row) for row in counts],
        "means": [numbers(row) for row in np.where(counts > 0, means, np.nan)],
    }


def _verdict(transaction: Transaction) -> Verdict:
    experiment, first_decision_at = transaction.experiment, None
    comparer = experiment.reports.comparer()
    if experiment.reports.decisions() and not comparer.view["counts"].any():
        points = history.points(transaction.connection, experiment)
        first_decision_at = next((point["time"] for point in points if point["decisions"]), None)
    return judge(comparer, experiment.reports.names() or [""], first_decision_at)


def _best_arms(experiment: ExperimentState, most: int) -> Array:
    """Their positions, in the spec's order."""
    scores = experiment.spec.reward.sign * experiment.reports.exact_view()["estimates"]
    return np.sort(np.argsort(-scores, stable=True)[:most])


def _members(experiment: ExperimentState) -> list[Member]:
    """The listed agents, or where anyone may join, those that have reported."""
    spec, members = experiment.spec, experiment.members
    if spec.agents is None:
        removed = [name for name in spec.removed if name in members and members[name].report]
        return [members[name] for name in experiment.reports.names() + removed]
    return [members.get(name) or Member(name) for name in spec.agent_index]


def _absence_test(experiment: ExperimentState, now: float) -> Callable[[Member], bool]:
    spec, meetings = experiment.spec, experiment.meetings

    def is_absent(member: Member) -> bool:
        if member.name in experiment.removed:
            return False
        if member.report is None:
            return True
        if meetings:
            awaited = meetings.opened is not None and now - meetings.opened > _MEETING_GRACE
            return member.seq < meetings.closed + awaited
        gap = spec.agents[spec.agent_index[member.name]].gap if spec.agents else 1
        done = spec.horizon is not None and member.decisions >= spec.horizon // gap
        return not done and now - member.last_sync > _MISSED_INTERVALS * spec.sync.interval

    return is_absent


def _meeting(experiment: ExperimentState, most: int | None) -> dict[str, Any] | None:
    if not (meetings := experiment.meetings):
        return None
    closed = meetings.closed if meetings.closed >= 0 else None
    return {"closed": closed, "waiting_for": list(islice(meetings.awaited(), most))}


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value
