"""Sites that learn from made-to-order rewards and report to a server in this process."""

import numpy as np

from fedbandit_agent.deciding.ledger import SLICE
from fedbandit_agent.deciding.sticky import Sticky
from fedbandit_agent.local_experiment import LocalExperiment, SiteOptions
from fedbandit_agent.rewards import Reward
from fedbandit_agent.storage.sticky_keys import StickyKeys
from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.view import View
from fedbandit_server.operations import status


class ReportingSite:
    """It has no connection and no threads, and so is quick and repeatable."""

    def __init__(self, replica, name, **options):
        self._replica, self._name, self._seq = replica, name, 0
        spec = (briefing := self._briefing()).spec
        self.keys = StickyKeys(None) if spec.sticky else None
        sticky = self.keys and Sticky(str(spec.seed), self.keys)
        self.experiment = LocalExperiment(briefing, name, SiteOptions(**options), sticky, None)
        self.random = np.random.default_rng(list(name.encode()))

    def _briefing(self):
        return parse_reply(Briefing, self._replica.call("e", status.briefing, self._name))

    def decide(self, arms=None, context=None, key=None):
        decision, ledger = self.experiment.decider.decide(key, arms, context, self._replica.clock())[0], self.ledger
        self._learn(ledger.make_room() if ledger.is_over_cap else [])
        return decision

    @property
    def ledger(self):
        return self.experiment.ledger

    def _learn(self, outcomes):
        for outcome in outcomes:
            self.experiment.learner.learn(outcome)

    def reward(self, decision, value, metric=None):
        """`decision` may be its key."""
        names = (None, decision) if isinstance(decision, str) else (decision.id, None)
        self._learn(self.ledger.credit(Reward(*names, float(value), metric=metric), self._replica.clock())[1])

    def play(self, decisions, reward, arms=None, syncs=10):
        """`reward` maps an arm's name to a number, or is a function that gives one or None."""
        for part in np.array_split(range(decisions), syncs):
            self.sync()
            for _ in part:
                decision = self.decide(arms)
                value = reward(decision.arm) if callable(reward) else reward[decision.arm]
                if value is not None:
                    self.reward(decision, value)
        self.sync()
        return self

    def serve(self, visitors, rewards, syncs=10):
        """Each visitor is a context. `rewards` gives, for an arm and a visitor, the values by metric; the reward's is
        under None. It gives the decisions."""
        made = []
        for part in np.array_split(range(len(visitors)), syncs):
            self.sync()
            for visitor in map(visitors.__getitem__, part):
                made.append(self.decide(context=visitor))
                for metric, value in rewards(made[-1].arm, visitor).items():
                    self.reward(made[-1], value, metric)
        self.sync()
        return made

    def around(self, means, noise):
        return lambda arm: means[arm] + noise * self.random.uniform(-1, 1)

    def at_rates(self, rates):
        return lambda arm: self.random.random() < rates[arm]

    def sync(self):
        experiment, self._seq = self.experiment, self._seq + 1
        if (briefing := self._briefing()).spec.revision > experiment.spec.revision:
            experiment.revise(briefing)
        for _ in range(1 + (self.ledger.records.end - self.ledger.records.first) // SLICE):
            self._learn(self.ledger.expire(self._replica.clock(), self._replica.clock()))
        experiment.make_report(self._seq, self._replica.clock())
        sent = experiment.report.document() | {"fields": list(experiment.learner.view_fields)}
        experiment.take_view(View.from_document(self._replica.sync(self._name, sent)))


def in_turns(server, sites, turns, decisions, rates):
    """The sites play binary rewards in turn, ten seconds a turn. It gives the status after each turn."""
    for _ in range(turns):
        server.clock.now += 10
        for site in sites:
            site.play(decisions, site.at_rates(rates), syncs=1)
        yield server.status()
