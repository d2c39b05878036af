"""What follows from new reports: a review with its events, a point of history, and a notice to the agents that watch.

One replica at a time does it, under the experiment's lock. One that finds the lock taken leaves it for later.
"""

import math

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import listed
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change
from fedbandit_protocol.verdict.events import Matter, matters

from ..model.experiment import ExperimentState
from ..model.member import Member
from ..model.presence import absent_agents, gone_sites, members_of, next_absence
from ..storage import history, store
from . import events, experiments
from .transaction import Transaction

_NEXT_TRY_TO_TELL = 60.0
_SHORTEST_NOTICE, _SYNCS_A_SECOND = 1.0, 200
"""A notice has every agent sync, so a large fleet gets fewer of them."""


def after_syncs(transaction: Transaction) -> None:
    experiment, now = transaction.experiment, transaction.now
    if not transaction.locked or (experiment.meetings and experiment.meetings.closed == experiment.saved_meeting):
        return  # in lockstep, all waits for a meeting to close
    if experiment.review_is_due(now):
        review(transaction)
    experiment = transaction.experiment  # a guardrail may have revised it
    if experiment.history.has_run_out(now):
        history.record(transaction.connection, transaction.experiment, now)
    tell_of_surprises(transaction)


def tell_of_surprises(transaction: Transaction) -> None:
    """It is also a job of its own, as no further sync may come once the notice is due."""
    experiment, now = transaction.experiment, transaction.now
    if experiment.surprised and experiment.notices.has_run_out(now):
        store.add_notice(transaction.connection, experiment)
        experiment.surprised = False
        experiment.notices.start(now, max(_SHORTEST_NOTICE, experiment.reports.size / _SYNCS_A_SECOND))


def review_if_overdue(transaction: Transaction) -> None:
    """The job for an experiment that no sync has had reviewed."""
    if transaction.found and transaction.found.review_is_overdue(transaction.now):
        review(transaction)


def review(transaction: Transaction) -> None:
    """Act on the verdict of a live experiment, and store the events. In lockstep, each meeting acts as it closes."""
    experiment, members = transaction.experiment, members_of(transaction.experiment)
    experiment.put_off_review(transaction.now)
    if not experiment.meetings:
        experiment.reports.note_gone(gone_sites(experiment, members))
        pauses = experiment.reports.review()
        experiment.reports.look_for_failures()
        if experiment.reports.is_large:
            leader = int(experiment.reports.standing().leader)
            store.announce_review(transaction.connection, experiment, transaction.now, leader)
        _pause(transaction, pauses)
        _retry(transaction)
    _store_events(transaction, members)


def _pause(transaction: Transaction, pauses: dict[str, Array]) -> None:
    spec, reports = transaction.experiment.spec, transaction.experiment.reports
    guardrails, trips = reports.comparer().guardrails, reports.notes.trips
    reports.notes_unsaved |= trips.forget(trips.mended(spec, guardrails.tallies, spec.paused))

    def reason(arm: str) -> str:
        metric = spec.metrics[name := trips.by_arm[arm].metrics[0]]
        bound = guardrails.breaches[name].bound[spec.arm_index[arm]]
        return (
            f"{arm!r} is past the guardrail {name!r}: its mean has surely been "
            f"{'above' if metric.goal == 'min' else 'below'} {metric.text(bound)}, the limit is "
            f"{metric.text(metric.limit or 0)}, and another arm did better in the same decisions"
        )

    if arms := trips.note(spec, pauses, transaction.now):
        reports.notes_unsaved = True
        change = parse(Change, {"pause_arms": arms})
        experiments.revise(transaction, change, {"reason": "; ".join(map(reason, arms[:20]))})


def _retry_times(experiment: ExperimentState) -> dict[str, float]:
    return experiment.reports.notes.trips.retry_times(experiment.spec, experiment.spec.paused)


def _retry(transaction: Transaction) -> None:
    if arms := [arm for arm, time in _retry_times(transaction.experiment).items() if time <= transaction.now]:
        reason = f"the guardrail's `retry` has passed for {listed(arms)}"
        experiments.revise(transaction, parse(Change, {"resume_arms": arms}), {"reason": reason})


def _store_events(transaction: Transaction, members: list[Member]) -> None:
    experiment, reports, now = transaction.experiment, transaction.experiment.reports, transaction.now
    holding = [*matters(reports.comparer(), reports.standing(), reports.compared_names(), reports.trouble())]
    deadlines = [*_retry_times(experiment).values()]
    if not experiment.meetings:
        # Agents that found the server away get their time to come back.
        heard_by = min(experiment.first_reviewed_at, now) + experiment.silence_allowed
        holding += _absences(experiment, members, now, now >= heard_by)
        deadlines.append(heard_by if now < heard_by else next_absence(experiment, members, now))
    if not events.tell_of_news(transaction, holding):
        deadlines.append(now + _NEXT_TRY_TO_TELL)
    experiment.next_deadline = min(deadlines, default=math.inf)


def _absences(experiment: ExperimentState, members: list[Member], now: float, may_tell: bool) -> list[Matter]:
    """Its degree is when the last of the absent agents was heard from, so that each further one is news."""
    absent = absent_agents(experiment, members, now)
    heard = {member.name: member.last_heard for member in members if member.name in absent and member.has_reported}
    if not heard:
        return []

    def wording() -> str:
        count = f"{len(heard):,} agent{' is' if len(heard) == 1 else 's are'}"
        latest = sorted(heard, key=heard.__getitem__, reverse=True)
        return f"{count} absent: {listed(latest)}. What they have reported stays in, and the verdict does not wait."

    matter = Matter("agents_absent", wording, degree=max(heard.values()))
    told = experiment.reports.notes.told.get(matter.subject)
    return [matter] if may_tell else [] if told is None else [matter._replace(degree=told)]
