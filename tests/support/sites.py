"""A site that serves an application, with a clock that the test sets and no server."""

from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.rewards import Reward
from fedbandit_agent.site.clock import SiteClock
from fedbandit_agent.site.setup import Setup
from fedbandit_agent.site.site import Site
from fedbandit_agent.storage.state import State
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.experiment.parsing import parse, parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing, briefing_document


class OfflineSite:
    """`now` is the time, and the wall clock is `skew` ahead. With a folder it keeps state, and `restart` is a crash
    after the last `save`."""

    def __init__(self, folder=None, max_open=250_000, name="x", experiment_id="id", feeds=(), **keys):
        self.now, self.skew, self.setup, self._feeds = 1000.5, 0.0, None, feeds
        self._folder, self._name, self._id = folder, name, experiment_id
        self._options = SiteOptions(max_open=max_open, serves_application=True)
        self.spec = parse(Spec, {"name": "e", "arms": ["a", "b", "c", "d"], "sync": {"mode": "live"}} | keys)
        self.restart()

    def restart(self):
        self.close()
        state = self._folder and State(self._folder, "e")
        link, self._site = Connection("http://127.0.0.1"), None
        self.setup = Setup("e", self._name, link, state, self._options, feeds=self._feeds)
        self._site = Site(self.setup, clock=SiteClock(lambda: self.now + self.skew, lambda: self.now))
        self.save, self.site = self._site.save, self._site
        self.brief(self.spec)

    def brief(self, spec):
        self.spec = spec
        self._site.brief(parse_reply(Briefing, briefing_document(self._id, spec, self._name)))
        self.experiment = self._site.experiment

    def close(self):
        if self.setup:
            (self._site or self.setup).close()
            self.setup = None

    def decide(self, key=None, arms=None, context=None, exclude=None):
        return self._site.decide(key, arms, context, exclude)

    def reward(self, id=None, value=1.0, key=None, time=None, metric=None, event=None):
        return self._site.reward(Reward(id, key, value, time, metric, event))

    def wait(self, seconds):
        self.now += seconds
        self._site.close_windows()

    @property
    def tally(self):
        return self.experiment.learner.tally[0, 0]

    @property
    def counts(self):
        return self.tally.counts.tolist()

    @property
    def sums(self):
        return (self.tally.counts * self.tally.means).tolist()
