import numpy as np
import pytest

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_agent.learning.outcome import Outcome
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.messages.view import View
from tests.support.plans import learner_with

NONE = [0] * 4


def arms_at(chooser, t, offer=None):
    return chooser.choose(range(t, t + 1), 0.0, NONE, offer)[0].ravel().tolist()


def test_probabilities_last_until_they_are_stale_or_a_view_comes():
    asked = []
    chooser = Chooser(learner := learner_with(lambda s: asked.append(s.t) or np.ones(4), life=5))
    for t in range(1, 14):
        arms_at(chooser, t)
        if t == 7:
            learner.take_view(View.empty(4), learner.tally)
    assert asked == [1, 6, 8, 13]


def test_with_a_half_life_they_last_a_sixteenth_of_it():
    asked, keys = [], {"policy": "thompson", "objective": "pooled", "reward": {"kind": "binary", "half_life": 160}}
    chooser = Chooser(learner_with(lambda s: asked.append(s.t) or np.ones(4), life=100, **keys))
    for t in range(1, 9):
        chooser.choose(range(t, t + 1), 4.0 * t, NONE)
    assert asked == [1, 4, 7]


def test_a_burst_of_outcomes_renews_its_own_row_alone():
    """The policy takes the arm with the most rewards. Five outcomes are as many as the decisions that were planned."""
    learner = learner_with(lambda s: s.tally.counts + 1e-9 * (np.arange(4) == 0), life=5, trials=[0, 1])
    chooser = Chooser(learner)
    assert arms_at(chooser, 1) == [0, 0]
    for i in range(5):
        learner.learn(Outcome(np.array([[2], [3]]), np.array([[1.0], [1.0 if i else np.nan]]), np.zeros((2, 1))))
    assert [arms_at(chooser, t) for t in (2, 5, 6)] == [[2, 0], [2, 0], [2, 3]]


@pytest.mark.parametrize("weights", [np.array([1.0, 0.0, 3.0, 4.0]), np.array([True, True, False, True])])
@pytest.mark.parametrize("offer", [None, frozenset({0, 3})])
def test_a_row_draws_the_same_alone_among_others_and_in_a_stretch(weights, offer):
    alone, among, at_once = (Chooser(learner_with(lambda s: weights, 150, trials)) for trials in ([0], [0, 1], [0]))
    arms = [arms_at(alone, t, offer)[0] for t in range(1, 151)]
    assert set(arms) == set(np.flatnonzero(weights)) & (offer or {0, 1, 2, 3})
    assert [arms_at(among, t, offer)[0] for t in range(1, 151)] == arms
    assert at_once.choose(range(1, 999), 0.0, NONE, offer)[0].ravel().tolist() == arms


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [(lambda s: 1 / 0, "failed: .*ZeroDivisionError"), (lambda s: np.ones((2, 1, 4)), "not one per arm")],
)
def test_a_faulty_policy_is_named(probabilities, message):
    with pytest.raises(FedbanditError, match=message):
        arms_at(Chooser(learner_with(probabilities)), 1)
