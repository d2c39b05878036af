"""What follows from new reports: a look at the verdict, a point of history, and a notice to the agents that watch.

One replica at a time does it, under the experiment's lock. One that finds the lock taken leaves it for later.
"""

from ..storage import history, store
from .transaction import Transaction

_SHORTEST_REVIEW = 0.2
_CELLS_A_SECOND = 20_000
"""A review goes over all reports, so a large experiment has fewer of them."""
_SHORTEST_NOTICE, _SYNCS_A_SECOND = 1.0, 200
"""A notice has every agent sync, so a large fleet gets fewer of them."""


def after_syncs(transaction: Transaction) -> None:
    experiment, now = transaction.experiment, transaction.now
    if not transaction.locked or (experiment.meetings and experiment.meetings.closed == experiment.saved_meeting):
        return  # in lockstep, all waits for a meeting to close
    if experiment.reviews.has_run_out(now):
        review(transaction)
    if experiment.history.has_run_out(now):
        history.record(transaction.connection, transaction.experiment, now)
    if experiment.surprised and experiment.notices.has_run_out(now):
        store.add_notice(transaction.connection, experiment)
        experiment.surprised = False
        experiment.notices.start(now, max(_SHORTEST_NOTICE, experiment.reports.size / _SYNCS_A_SECOND))


def review(transaction: Transaction) -> None:
    """Act on the verdict of a live experiment. In lockstep, each meeting does as it closes."""
    experiment = transaction.experiment
    experiment.reviews.start(transaction.now, max(_SHORTEST_REVIEW, experiment.cells / _CELLS_A_SECOND))
    if not experiment.meetings:
        experiment.reports.look_for_a_change()
