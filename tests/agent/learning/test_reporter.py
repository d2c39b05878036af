"""`min_batch` guards all that leaves a site."""

import numpy as np

from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.outcome import Outcome
from fedbandit_agent.learning.reporter import Reporter
from fedbandit_agent.policies import Policy
from fedbandit_agent.rows import Rows
from fedbandit_protocol.experiment.revisions import Change, revise
from tests.support.plans import plan_of


class Talkative(Policy):
    """It shares each arm's sum, the sum of all arms, and the tally's counts as it saw them at its last decision."""

    def probabilities(self, s):
        return np.ones(4)

    def extras(self, s):
        sums = s.tally.counts * s.tally.means
        return {"sums": sums, "all": sums.sum(-1, keepdims=True), "memory": s.state.get("seen", np.full(1, -1.0))}


def test_extras_reveal_no_reward_before_min_batch_lets_it_go():
    sync = {"mode": "live", "extras": {"sums": "sum", "all": "sum", "memory": "max"}}
    spec = plan_of(arms=2, sync=sync).spec
    reporter = Reporter(learner := Learner(spec, Talkative(), Rows.of(spec, [0], [0])), min_batch=2)

    def report(*outcomes):
        for arm, reward in outcomes:
            learner.learn(Outcome(arm, reward, 0))
        learner.situation.state["seen"] = learner.tally.counts.copy()
        return reporter.next_arrays(0.0).to_report(0, False).extras

    assert report((0, 1), (1, 10)) == {"sums": [0, 0], "all": [0, 0], "memory": [-1, -1]}
    assert report((0, 2)) == {"sums": [3, 0], "all": [3, 0], "memory": [2, -1]}
    spec = revise(spec, Change(add_arms=["new"]))
    learner.revise(spec, Talkative(), Rows.of(spec, [0], [0]))
    assert report((0, 4), (1, 20), (2, 100)) == {"sums": [3, 30, 0], "all": [3, 33, 0], "memory": [2, 2, -1]}
