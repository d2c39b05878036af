"""Which agents take part, which of them are absent, and which sites have gone."""

import math

from fedbandit_protocol.experiment.spec import Spec

from .experiment import ExperimentState
from .member import Member, stands_for_folded

_MEETING_GRACE = 2.0
"""Seconds for which a meeting may await an agent before that one counts as absent."""


def members_of(experiment: ExperimentState) -> list[Member]:
    """The listed agents, or where anyone may join, those that have reported."""
    spec, members = experiment.spec, experiment.members
    if spec.agents is None:
        removed = [name for name in spec.removed if name in members and members[name].has_reported]
        return [members[name] for name in experiment.reports.names() + removed]
    return [members.get(name) or Member(name) for name in spec.agent_index]


def absent_agents(experiment: ExperimentState, members: list[Member], now: float) -> set[str]:
    spec, meetings = experiment.spec, experiment.meetings
    if meetings:
        due = meetings.closed + (meetings.opened is not None and now - meetings.opened > _MEETING_GRACE)
        late = [member for member in members if member.seq < max(due, 0)]
    else:
        since = now - experiment.silence_allowed
        late = [each for each in members if each.seq < 0 or (each.last_sync < since and each.last_seen < since)]
        late = [member for member in late if not _is_done(spec, member)]
    return {member.name for member in late if not stands_for_folded(member.name)} - experiment.removed


def _is_done(spec: Spec, member: Member) -> bool:
    if spec.horizon is None or not member.has_reported:
        return False
    return member.decisions >= spec.horizon // (spec.agents[spec.agent_index[member.name]].gap if spec.agents else 1)


def absent_sites(members: list[Member], absent: set[str]) -> set[str]:
    """Those that have absent agents, and no others."""
    sites = {member.site for member in members if member.name in absent}
    return sites and sites - {m.site for m in members if m.name not in absent and not stands_for_folded(m.name)}


def gone_sites(experiment: ExperimentState, members: list[Member]) -> set[str]:
    """Those that have stayed silent while another reported twice. So none is gone just because the server was away."""
    since = max((member.earlier_at for member in members), default=0.0) - experiment.silence_allowed
    silent = {member.site for member in members if member.last_sync < since and member.last_seen < since}
    return silent and silent - {member.site for member in members if member.last_heard >= since}


def next_absence(experiment: ExperimentState, members: list[Member], now: float) -> float:
    """When the next live agent becomes absent, unless it is heard from."""
    since = now - experiment.silence_allowed
    heard = min((at for member in members if (at := member.last_heard) >= since), default=math.inf)
    return heard + experiment.silence_allowed
