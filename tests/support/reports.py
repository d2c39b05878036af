"""Sites that learn from made-to-order rewards and report to a server in this process."""

import numpy as np

from fedbandit_agent.learning.local_experiment import LocalExperiment, SiteOptions
from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.view import View
from fedbandit_server.operations import status


class ReportingSite:
    """It has no connection and no threads, and so is quick and repeatable."""

    def __init__(self, replica, name, **options):
        self._replica, self._name, self._seq = replica, name, 0
        self.experiment = LocalExperiment(self._briefing(), name, SiteOptions(**options), journalled=False)
        self.random = np.random.default_rng(list(name.encode()))

    def _briefing(self):
        return parse_reply(Briefing, self._replica.call("e", status.briefing, self._name))

    def play(self, decisions, reward, arms=None):
        """`reward` maps an arm's name to a number, or is a function that gives one or None. It syncs ten times."""
        for part in np.array_split(range(decisions), 10):
            self.sync()
            among = arms and self.experiment.offered(arms)
            for _ in part:
                decision = self.experiment.decide(None, among, self._replica.clock())
                value = reward(decision.arm) if callable(reward) else reward[decision.arm]
                if value is not None:
                    self.experiment.reward(decision.id, None, float(value), None, self._replica.clock())
        self.sync()
        return self

    def around(self, means, noise):
        return lambda arm: means[arm] + noise * self.random.uniform(-1, 1)

    def at_rates(self, rates):
        return lambda arm: self.random.random() < rates[arm]

    def sync(self):
        experiment, self._seq = self.experiment, self._seq + 1
        if (briefing := self._briefing()).spec.revision > experiment.spec.revision:
            experiment.revise(briefing)
        experiment.make_report(self._seq, self._replica.clock())
        sent = experiment.report.document() | {"fields": list(experiment.learner.view_fields)}
        experiment.receive(View.from_document(self._replica.sync(self._name, sent)))
