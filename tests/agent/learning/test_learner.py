import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_agent.learning.outcome import Outcome
from fedbandit_protocol.messages.view import View
from tests.support.plans import learner_with
from tests.support.tallies import tally_of


def record(learner, arm, reward):
    learner.learn(Outcome(arm, reward, 0))


@pytest.mark.parametrize("goal", ["max", "min"])
@settings(derandomize=True, max_examples=30, deadline=None)
@given(pulls=st.lists(st.tuples(st.integers(0, 3), st.floats(1e6, 1e6 + 10)), min_size=1, max_size=30))
def test_the_tally_is_that_of_the_rewards_in_the_users_sign(goal, pulls):
    learner = learner_with(reward={"goal": goal})
    for pull in pulls:
        record(learner, *pull)
    for found, expected in zip(learner.tally, tally_of(*map(np.array, zip(*pulls, strict=True)), 4), strict=True):
        assert found[0, 0] == pytest.approx(expected, abs=1e-6)


def test_a_row_with_no_reward_learns_nothing():
    learner = learner_with(trials=[0, 1])
    learner.learn(Outcome(np.array([[2], [1]]), np.array([[np.nan], [5.0]]), np.zeros((2, 1))))
    assert learner.tally.counts[:, 0].tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]


def test_what_is_derived_from_a_view_is_renewed_with_it():
    def agents(s):
        return [s.view.agents]

    learner = learner_with()
    first = learner.situation.per_view(agents)
    assert learner.situation.per_view(agents) is first
    learner.take_view(View(7, {}), learner.tally)
    assert learner.situation.per_view(agents) == [7]


def test_pooled_counts_own_rewards_once():
    learner = learner_with()
    record(learner, 0, 1.0)
    view = View(2, {"counts": np.array([3.0, 0, 0, 0]), "pooled_means": np.array([2.0, *[np.nan] * 3])})
    learner.take_view(view, learner.tally.reported())
    assert [values.ravel().tolist() for values in learner.situation_at(1, [0] * 4).pooled()] == [
        [3, 0, 0, 0],
        [2, 0, 0, 0],
    ]
    record(learner, 0, 6.0)
    record(learner, 1, -1.0)
    assert [values.ravel().tolist() for values in learner.situation_at(1, [0] * 4).pooled()] == [
        [4, 1, 0, 0],
        [3, -1, 0, 0],
    ]
