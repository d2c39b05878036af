"""The jobs that read an experiment and give a document."""

import json
from dataclasses import asdict, replace
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fedbandit_protocol import RELEASE
from fedbandit_protocol.arrays import numbers
from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.messages.briefing import briefing_document
from fedbandit_protocol.messages.view import FIELDS, LEVELLED, MARKS
from fedbandit_protocol.verdict.events import delivery_trouble
from fedbandit_protocol.verdict.groups import group_figures
from fedbandit_protocol.verdict.judge import Verdict, judge

from ..model.experiment import ExperimentState, Traffic
from ..model.member import Member, stands_for_folded
from ..model.presence import absent_agents, absent_sites, members_of
from ..model.running_totals import lifetime
from ..model.shares import recent_shares
from ..model.timers import Timer
from ..storage import history
from . import events, periods, upkeep
from .syncing import check_release
from .transaction import Transaction

MAX_ARMS_IN_METRICS = 20
_SUMMARISED_AFRESH = 50_000
"""With more agents times arms, the verdict in a summary is kept for its `lifetime`."""
_kept_verdicts: WeakKeyDictionary[ExperimentState, tuple[Timer, int, dict[str, Any]]] = WeakKeyDictionary()


def briefing(transaction: Transaction, agent: str | None, release: str | None = RELEASE) -> dict[str, Any]:
    """The id and the spec; or with an agent and its release, that agent's briefing."""
    experiment = transaction.experiment
    if agent is None:
        return experiment.identity()
    transaction.member(agent)
    experiment.check_agent(agent)
    check_release(release)
    return briefing_document(experiment.id, experiment.spec, agent, next(reversed(experiment.tags)))


def stored_report(transaction: Transaction, agent: str) -> dict[str, Any]:
    member = transaction.member(agent)
    if member.report is None:
        transaction.experiment.check_agent(agent)
        raise Problem("no-report", f"the agent {shown(agent)} has not reported yet")
    return dict(json.loads(member.report), writer=member.writer)


def current_events(transaction: Transaction) -> dict[str, Any]:
    if transaction.experiment.is_behind_on_review(transaction.now):
        upkeep.review(transaction)
    return events.list_events(transaction)


def summary(transaction: Transaction) -> dict[str, Any] | None:
    """An experiment's line in the list; None if it has just been deleted."""
    if transaction.found is None:
        return None
    verdict, experiment = _short_verdict(transaction), transaction.found
    spec, members = experiment.spec, members_of(experiment)
    absent = absent_agents(experiment, members, transaction.now)
    return verdict | {
        "name": spec.name,
        "id": experiment.id,
        "policy": spec.policy_name,
        "mode": spec.sync.mode,
        "revision": spec.revision,
        "finished": spec.finished,
        "arms": len(spec.arms),
        "paused": len(spec.paused),
        "agents": experiment.reports.size,
        "absent": len(absent),
        "present": sum(
            m.has_reported and not (m.name in absent or m.name in experiment.removed or stands_for_folded(m.name))
            for m in members
        ),
        "decisions": _number(experiment.reports.decisions()),
        "last_sync": max((member.last_sync for member in members), default=0) or None,
        "traffic": asdict(experiment.traffic) | {"measured": True},
        "meeting": _meeting(experiment, 0),
    }


def _short_verdict(transaction: Transaction) -> dict[str, Any]:
    timer, revision, kept = _kept_verdicts.get(transaction.experiment, (Timer(), 0, {}))
    if not timer.has_run_out(transaction.now) and revision == transaction.experiment.spec.revision:
        return kept
    verdict, experiment = _verdict(transaction), transaction.experiment
    shares, recent = recent_shares(experiment), experiment.reports.recent()
    estimates = np.array(verdict.estimates, float) if recent is None else recent.estimates
    top = np.argsort(-shares, stable=True)[:MAX_ARMS_IN_METRICS]
    columns = zip(top.tolist(), numbers(shares[top]), numbers(estimates[top]), strict=True)
    kept = {key: getattr(verdict, key) for key in ("outcome", "leader", "winner", "gain", "changes", "message")}
    trouble, comparer = experiment.reports.trouble(), experiment.reports.comparer()
    kept |= {"held": len(trouble.held), "failing": len(trouble.failing)}
    kept["losing_rewards"] = bool(delivery_trouble(comparer, experiment.reports.standing()))
    kept["top_arms"] = [
        {"arm": experiment.spec.arms[i], "share": share, "estimate": value} for i, share, value in columns
    ]
    if experiment.cells > _SUMMARISED_AFRESH:
        _kept_verdicts[experiment] = Timer(transaction.now, lifetime(experiment.cells)), experiment.spec.revision, kept
    return kept


def status(
    transaction: Transaction,
    agents: int | None = None,
    since: float | None = None,
    until: float | None = None,
    find: str = "",
) -> dict[str, Any]:
    """All about an experiment, with at most `agents` of its agents, absentees first, whose names hold `find`."""
    verdict, experiment = _verdict(transaction), transaction.experiment
    comparer = experiment.reports.comparer()
    members, view, leaders = members_of(experiment), comparer.view, verdict.site_leaders
    absent = absent_agents(experiment, members, transaction.now)
    wanted = [m for m in members if find.casefold() in f"{m.name}\n{m.site}".casefold()] if find else members
    first = (sorted(wanted, key=lambda member: member.name not in absent) if absent else wanted)[:agents]
    recent, whole_life = experiment.reports.recent(), since is None and until is None
    return experiment.identity() | {
        "view": replace(view, statistics={}).document([name for name in FIELDS if name not in (*MARKS, LEVELLED)]),
        **verdict.document(),
        "site_leaders": leaders and {member.site: leaders[member.site] for member in first if member.site in leaders},
        "groups": group_figures(comparer, experiment.reports.standing().leader, experiment.reports.compared_names()),
        "shares": numbers(recent_shares(experiment)),
        "recent": recent and {name: numbers(values) for name, values in recent._asdict().items()},
        "period": None if whole_life else periods.figures(transaction, since, until),
        "statistics": comparer.reports.merged_statistics() if view.agents else {},
        "decisions": _number(experiment.reports.decisions()),
        "agents": [
            {
                "name": member.name,
                "site": member.site,
                "seq": member.seq if member.has_reported else None,
                "decisions": _number(member.decisions),
                "last_sync": member.last_sync or None,
                "version": member.release,
                "revision": member.revision,
                "absent": member.name in absent,
                "removed": member.name in experiment.removed,
                "traffic": {"syncs": member.syncs, "bytes_up": member.bytes_up, "bytes_down": member.bytes_down},
            }
            for member in first
        ],
        "sites": _sites(members, {member.site for member in first}, absent),
        "agent_count": len(members),
        "absent_count": len(absent),
        "traffic": asdict(experiment.traffic) | {"measured": True},
        "other_traffic": _other_traffic(experiment, members),
        "meeting": _meeting(experiment, agents),
        "first_report": history.first_time(transaction.connection, experiment),
        "last_report": max((member.at for member in members), default=0) or None,
        "last_event": events.last_id(transaction),
        "time": transaction.now,
    }


def _sites(members: list[Member], wanted: set[str], absent: set[str]) -> list[dict[str, Any]]:
    """Of the wanted sites, those that are more than an agent of the same name."""
    named = {member.named_site for member in members if member.named_site in wanted and member.site != member.name}
    by_site: dict[str, list[Member]] = {}
    for member in members if named else ():
        if member.site in named:
            by_site.setdefault(member.site, []).append(member)
    return [
        {
            "name": site,
            "agent_count": sum(not stands_for_folded(member.name) for member in own),
            "absent_count": sum(member.name in absent for member in own),
            "decisions": _number(sum(member.decisions for member in own)),
            "last_sync": max(member.last_sync for member in own) or None,
            "traffic": {key: sum(getattr(member, key) for member in own) for key in asdict(Traffic())},
        }
        for site, own in by_site.items()
    ]


def _other_traffic(experiment: ExperimentState, members: list[Member]) -> dict[str, int]:
    """The bytes of the names that are no row of the status: they were refused, or have never reported."""
    up, down = sum(member.bytes_up for member in members), sum(member.bytes_down for member in members)
    return {
        "syncs": 0,
        "bytes_up": experiment.traffic.bytes_up - up,
        "bytes_down": experiment.traffic.bytes_down - down,
    }


def _verdict(transaction: Transaction) -> Verdict:
    upkeep.review(transaction)
    experiment, first_decision_at = transaction.experiment, None
    comparer = experiment.reports.comparer()
    if experiment.reports.decisions() and not comparer.view["counts"].any():
        points = history.points(transaction.connection, experiment, transaction.now)
        first_decision_at = next((point["time"] for point in points if point["decisions"]), None)
    reports, members = experiment.reports, members_of(experiment)
    absent = len(absent_sites(members, absent_agents(experiment, members, transaction.now)))
    found, sites = reports.standing(), reports.compared_names()
    return judge(comparer, found, sites, absent, first_decision_at, reports.recent(), reports.trouble())


def _meeting(experiment: ExperimentState, most: int | None) -> dict[str, Any] | None:
    if not (meetings := experiment.meetings):
        return None
    closed = meetings.closed if meetings.closed >= 0 else None
    return {"closed": closed, "waiting_for": list(islice(meetings.awaited(), most))}


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value
