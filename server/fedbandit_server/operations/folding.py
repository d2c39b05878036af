"""Folding agents away: their reports become one for each site, which makes room and loses no reward.

A folded agent's row stays in the database, though not in memory. It tells that the name is taken, as another report
under it would count its rewards twice; and it lets the agent be admitted again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.errors import InputError, listed
from fedbandit_protocol.experiment.revisions import Change
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.reports.report_arrays import ReportArrays

from ..model.member import STRANGERS, Member, folded_name, stands_for_folded
from ..storage import agent_rows, store
from .transaction import Transaction

_BATCH_CELLS = 50_000


def to_fold_and_unfold(transaction: Transaction, change: Change) -> tuple[list[Member], list[Member]]:
    experiment, names = transaction.experiment, set(change.fold_agents)
    if experiment.spec.agents is not None:
        return [], []
    silent_since = -np.inf if change.fold_absent is None else transaction.now - change.fold_absent
    silent = {name for name, member in experiment.members.items() if member.last_heard < silent_since}
    transaction.load([*names, *silent, *change.remove_agents, *(agent.name for agent in change.admit_agents)])
    if unknown := sorted(name for name in names if name not in experiment.members or name in experiment.removed):
        raise InputError(f"the experiment has no agent {listed(unknown)} to fold")
    names |= {
        name
        for name in silent - experiment.removed - {*change.remove_agents}
        if experiment.members[name].last_heard < silent_since
    }
    merged = {name for name in change.remove_agents if name in experiment.members and experiment.members[name].folded}
    if merged := merged | names.intersection(change.remove_agents):
        raise InputError(
            f"the agent {listed(sorted(merged))} cannot be removed once it is folded, as its rewards are then merged "
            "with others'; bring it back with --admit-agent first"
        )
    members = [experiment.members[name] for name in sorted(names - {STRANGERS}) if not stands_for_folded(name)]
    returning = [transaction.member(agent.name) for agent in change.admit_agents]
    return [member for member in members if not member.folded], [member for member in returning if member.folded]


def fold(transaction: Transaction, leaving: list[Member], returning: list[Member]) -> None:
    """It writes the rows. The experiment must then be read anew."""
    experiment, by_site = transaction.experiment, defaultdict(list)
    for member in (*leaving, *returning):
        experiment.member_to_change(member.name).folded = not member.folded
        by_site[member.named_site].append(member)
    if returning:
        store.save(transaction.connection, experiment)
    for site, members in by_site.items():
        parts: Iterable[Member] = [transaction.member(name := folded_name(site)), *members]
        if not all(member.folded for member in members):  # Nothing can be taken out, so the rest are merged again.
            parts = _of_site(agent_rows.folded(transaction.connection, experiment.key), site)
        experiment.members[name] = _merged(experiment.spec, parts, site)
        experiment.member_to_change(name)


def _of_site(members: Iterable[Member], site: str | None) -> Iterator[Member]:
    return (member for member in members if getattr(member.stored(), "site", None) == site)


def _merged(spec: Spec, members: Iterable[Member], site: str | None) -> Member:
    merged, rest, report = Member(folded_name(site)), iter(members), None
    while batch := list(islice(rest, 1 + _BATCH_CELLS // len(spec.arms))):
        for member in batch:
            merged.syncs, merged.at = merged.syncs + member.syncs, max(merged.at, member.at)
            merged.bytes_up, merged.bytes_down = (
                merged.bytes_up + member.bytes_up,
                merged.bytes_down + member.bytes_down,
            )
        if reports := [each for each in (report, *(member.stored() for member in batch)) if each is not None]:
            report = _as_one(spec, reports)
    if report is not None:
        merged.keep(report.model_copy(update={"site": site}))
    merged.earlier_at = merged.last_sync = merged.at
    return merged


def _as_one(spec: Spec, reports: list[Report]) -> Report:
    arrays = ReportArrays.from_reports(spec, reports)
    statistics = {name: each.total() for name, each in arrays.statistics.items()}
    one = ReportArrays.of(statistics, aggregate(spec, arrays, ["counts"]).extras, arrays.decisions.sum())
    return Report.model_validate(one.to_report(0, with_variances=True).document())
