"""A live site with a clock that the test sets, and no server."""

from fedbandit_agent.learning.local_experiment import Desk
from fedbandit_agent.running.site import Setup
from fedbandit_agent.storage.state import State
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import briefing_document


class Bench:
    """`bench.now` is the time. With a folder it keeps state, and `restart` is a crash after the last `save`."""

    def __init__(self, folder=None, max_open=250_000, name="x", experiment_id="id", **keys):
        self.now, self.desk = 1000.5, None
        self._folder, self._max_open, self._name, self._id = folder, max_open, name, experiment_id
        self.spec = parse(Spec, {"name": "e", "arms": ["a", "b", "c", "d"], "sync": {"mode": "live"}} | keys)
        self.restart()

    def restart(self):
        self.close()
        state = self._folder and State(self._folder, "e")
        setup = Setup("e", self._name, Connection("http://127.0.0.1"), state)
        self.desk = Desk(setup, self._max_open, clock=lambda: self.now)
        self.desk.restore()
        self.brief(self.spec)

    def brief(self, spec):
        self.spec = spec
        self.desk.brief(briefing_document(self._id, spec, self._name))

    def close(self):
        if self.desk:
            self.desk.setup.close()
            self.desk = None

    def decide(self, key=None, arms=None):
        return self.desk.decide(key, arms)

    def reward(self, id=None, value=1.0, key=None, time=None):
        return self.desk.reward(id, key, value, time)

    def wait(self, seconds):
        self.now += seconds
        self.desk.tick()

    @property
    def counts(self):
        return self.desk.tally.counts.tolist()

    @property
    def sums(self):
        return (self.desk.tally.counts * self.desk.tally.means).tolist()
