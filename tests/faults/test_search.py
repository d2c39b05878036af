"""A quick slice of the fault search, and proof that it can find faults."""

import pytest
from greenlet import getcurrent

from fedbandit_agent.deciding.ledger import Ledger
from fedbandit_agent.feeds.positions import FeedPositions
from fedbandit_agent.local_experiment import LocalExperiment
from fedbandit_agent.site.clock import SiteClock
from fedbandit_agent.site.syncer import Syncer
from fedbandit_agent.storage.journal import Journal
from fedbandit_agent.sync.session import KnownReports
from fedbandit_server.operations import syncing

from . import world
from .fleet import ACCIDENTS, UPHEAVALS
from .live import TROUBLES
from .search import searching
from .visitors import CHANGES
from .world import Violation

pytestmark = pytest.mark.slow

SLICE = range(49)


def test_no_schedule_loses_or_doubles_a_reward():
    with searching() as play:
        schedules = [play(seed) for seed in SLICE]
    assert not [str(played) for played in schedules if played.failure]
    expected = {*ACCIDENTS, *UPHEAVALS, *TROUBLES, "feed reward", "displaced", "default", "no default", "late reward"}
    expected |= {*CHANGES, "sticky", "privacy", "metrics", "accepted by key"}
    assert {event for played in schedules for event in played.world.happened} >= expected


def any_process_may_write(patch):
    patch.setattr(syncing, "_check_order", lambda stored, report: None)


def an_agent_never_looks_at_its_stored_report(patch):
    patch.setattr(KnownReports, "holds", lambda self, stored: True)


def an_agent_sends_before_it_saves(patch):
    exchange = Syncer.exchange

    def hasty(self, *arguments):
        save, caller = self._site.save, getcurrent()
        self._site.save = lambda: None if getcurrent() is caller else save()
        try:
            return exchange(self, *arguments)
        finally:
            del self._site.save

    patch.setattr(Syncer, "exchange", hasty)


def a_stored_report_is_added_to_the_whole_tally(patch):
    adopt = LocalExperiment.adopt

    def adding(self, stored):
        everything = {name: each.reported() for name, each in self.learner.statistics.items()}
        self.learner.replace_statistics(self.learner.statistics, unreported=everything)
        adopt(self, stored)

    patch.setattr(LocalExperiment, "adopt", adding)


def a_restart_opens_closed_windows_again(patch):
    restore = Journal.restore

    def reopening(self, ledger, summary, entries):
        tag, first, _, *rest = summary
        return restore(self, ledger, [tag, first, first, *rest], entries)

    patch.setattr(Journal, "restore", reopening)


def a_window_never_ends(patch):
    credit = Ledger.credit
    patch.setattr(Ledger, "credit", lambda self, reward, now: credit(self, reward, 0.0))


def windows_close_while_a_feed_is_behind(patch):
    patch.setattr(FeedPositions, "all_heard_until", lambda self, now: now)


def windows_go_by_the_wall_clock(patch):
    patch.setattr(SiteClock, "now", lambda self: self.wall())


def an_old_copy_closes_its_decisions_again(patch):
    go_on_from = Ledger.go_on_from
    patch.setattr(Ledger, "go_on_from", lambda self, closed_there: go_on_from(self, 0))


def a_reward_by_key_goes_to_the_newest_decision(patch):
    patch.setattr(Ledger, "serve_again", lambda *_: None)


@pytest.mark.parametrize(
    "plant",
    [
        a_reward_by_key_goes_to_the_newest_decision,
        windows_close_while_a_feed_is_behind,
        windows_go_by_the_wall_clock,
        an_old_copy_closes_its_decisions_again,
        any_process_may_write,
        an_agent_never_looks_at_its_stored_report,
        an_agent_sends_before_it_saves,
        a_stored_report_is_added_to_the_whole_tally,
        a_restart_opens_closed_windows_again,
        a_window_never_ends,
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_replays(plant, monkeypatch):
    monkeypatch.setattr(world, "_MOST_STEPS", 4000)  # one bug never ends
    with searching() as play:
        with monkeypatch.context() as patch:
            plant(patch)
            caught = next(played for played in map(play, range(300)) if isinstance(played.failure, Violation))
            again = play(caught.seed)
        print(caught)
        assert (again.world.story, str(again)) == (caught.world.story, str(caught))
        assert play(caught.seed).failure is None
