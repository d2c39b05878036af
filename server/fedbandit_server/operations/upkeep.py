"""What follows from new reports: a look at the verdict, a point of history, and a notice to the agents that watch.

One replica at a time does it, under the experiment's lock. One that finds the lock taken leaves it for later.
"""

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change

from ..storage import history, store
from . import experiments
from .transaction import Transaction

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


def review(transaction: Transaction) -> None:
    """Act on the verdict of a live experiment. In lockstep, each meeting does as it closes."""
    experiment = transaction.experiment
    experiment.put_off_review(transaction.now)
    if not experiment.meetings:
        pauses = experiment.reports.review()
        if experiment.reports.is_large:
            leader = int(experiment.reports.standing().leader)
            store.announce_review(transaction.connection, experiment, transaction.now, leader)
        _pause(transaction, pauses)


def _pause(transaction: Transaction, pauses: dict[str, Array]) -> None:
    spec, reasons = transaction.experiment.spec, {}
    for name, marked in pauses.items():
        metric, bounds = spec.metrics[name], transaction.experiment.reports.comparer().guardrails.breaches[name].bound
        for i in marked.nonzero()[0].tolist():
            reasons[spec.arms[i]] = (
                f"{spec.arms[i]!r} is past the guardrail {name!r}: its mean has surely been "
                f"{'above' if metric.goal == 'min' else 'below'} {bounds[i]:.3g}, the limit is {metric.limit:g}, and "
                "another arm did better in the same decisions"
            )
    if reasons:
        change = parse(Change, {"pause_arms": list(reasons)})
        experiments.revise(transaction, change, {"reason": "; ".join(list(reasons.values())[:20])})
