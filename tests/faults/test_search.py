"""A quick slice of the fault search, and proof that it can find faults."""

import pytest

from fedbandit_agent.running.site import Site
from fedbandit_agent.sync.known_reports import Lineage
from fedbandit_agent.sync.session import Reporter
from fedbandit_server.operations import syncing

from . import world
from .fleet import ACCIDENTS, UPHEAVALS
from .search import searching
from .world import Violation

SLICE = range(40)


def test_no_schedule_loses_or_doubles_a_reward():
    with searching() as play:
        outcomes = [play(seed) for seed in SLICE]
    assert not [str(outcome) for outcome in outcomes if outcome.failure]
    assert {event for outcome in outcomes for event in outcome.world.happened} >= {*ACCIDENTS, *UPHEAVALS, "displaced"}


def any_process_may_write(patch):
    patch.setattr(syncing, "_check_order", lambda stored, report: None)


def an_agent_never_looks_at_its_stored_report(patch):
    patch.setattr(Lineage, "holds", lambda self, stored: True)


def an_agent_sends_before_it_saves(patch):
    exchange = Reporter.exchange

    def hasty(self, *arguments):
        save = self.site.save
        self.site.save = lambda: setattr(self.site, "save", save)
        return exchange(self, *arguments)

    patch.setattr(Reporter, "exchange", hasty)


def a_stored_report_is_added_to_the_whole_tally(patch):
    adopt = Site.adopt

    def adding(self, stored):
        self.base = self.base.minus(self.base)
        adopt(self, stored)

    patch.setattr(Site, "adopt", adding)


@pytest.mark.parametrize(
    "plant",
    [
        any_process_may_write,
        an_agent_never_looks_at_its_stored_report,
        an_agent_sends_before_it_saves,
        a_stored_report_is_added_to_the_whole_tally,
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_replays(plant, monkeypatch):
    monkeypatch.setattr(world, "_MOST_STEPS", 4000)  # one bug never ends
    with searching() as play:
        with monkeypatch.context() as patch:
            plant(patch)
            caught = next(outcome for outcome in map(play, range(300)) if isinstance(outcome.failure, Violation))
            again = play(caught.seed)
        print(caught)
        assert (again.world.story, str(again)) == (caught.world.story, str(caught))
        assert play(caught.seed).failure is None
