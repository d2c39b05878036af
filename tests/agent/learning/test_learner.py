import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_agent.learning.learner import NO_ARM, Learner
from fedbandit_agent.learning.rows import Rows
from fedbandit_agent.policies import Policy
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.tally import Tally
from tests.support.plans import plan_of


def learner_with(probabilities=lambda s: np.ones(4), life=1, **keys):
    class Own(Policy):
        def probabilities(self, s):
            return probabilities(s)

        def valid_until(self, t, arms):
            return t + life

    spec = plan_of(**keys).spec
    return Learner(spec, Own(), Rows.of(spec, [0], [0]))


def record(learner, arm, reward):
    learner.record(np.array([[arm]]), np.array([[reward]], dtype=float))


@pytest.mark.parametrize("goal", ["max", "min"])
@settings(derandomize=True, max_examples=30, deadline=None)
@given(pulls=st.lists(st.tuples(st.integers(0, 3), st.floats(1e6, 1e6 + 10)), min_size=1, max_size=30))
def test_the_tally_is_that_of_the_rewards_in_the_users_sign(goal, pulls):
    learner = learner_with(reward={"goal": goal})
    for pull in pulls:
        record(learner, *pull)
    for found, expected in zip(learner.tally, Tally.of(*map(np.array, zip(*pulls, strict=True)), 4), strict=True):
        assert found[0, 0] == pytest.approx(expected, abs=1e-6)


def test_an_unseen_reward_counts_as_a_decision_only():
    learner = learner_with()
    record(learner, 2, np.nan)
    record(learner, NO_ARM, np.nan)
    assert learner.situation.decisions.item() == 1 and not learner.tally.counts.any()


def test_probabilities_last_until_they_are_stale_or_a_view_comes():
    asked = []
    learner = learner_with(lambda s: asked.append(s.t) or np.ones(4), life=5)
    for t in range(1, 14):
        learner.choose(t)
        if t == 7:
            learner.receive(View.empty(4), learner.tally)
    assert asked == [1, 6, 8, 13]


def test_what_is_derived_from_a_view_is_renewed_with_it():
    def agents(s):
        return [s.view.agents]

    learner = learner_with()
    first = learner.situation.per_view(agents)
    assert learner.situation.per_view(agents) is first
    learner.receive(View(7, {}), learner.tally)
    assert learner.situation.per_view(agents) == [7]


def test_pooled_counts_own_rewards_once():
    learner = learner_with()
    record(learner, 0, 1.0)
    view = View(2, {"counts": np.array([3.0, 0, 0, 0]), "pooled_means": np.array([2.0, *[np.nan] * 3])})
    learner.receive(view, learner.tally)
    assert [values.ravel().tolist() for values in learner.situation.pooled()] == [[3, 0, 0, 0], [2, 0, 0, 0]]
    record(learner, 0, 6.0)
    record(learner, 1, -1.0)
    assert [values.ravel().tolist() for values in learner.situation.pooled()] == [[4, 1, 0, 0], [3, -1, 0, 0]]


def test_a_row_with_no_arm_left_sits_out():
    learner = learner_with()
    assert learner.choose(1, np.array([[[False, False, True, False]]])).item() == 2
    assert learner.choose(1, np.zeros((1, 1, 4), bool)).item() == NO_ARM


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [(lambda s: 1 / 0, "failed: ZeroDivisionError"), (lambda s: np.ones((2, 1, 4)), "not one per arm")],
)
def test_a_faulty_policy_is_named(probabilities, message):
    with pytest.raises(FedbanditError, match=message):
        learner_with(probabilities).choose(1)
