import numpy as np
import pytest

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.messages.view import View
from tests.support.plans import learner_with

NONE = [0] * 4


def test_probabilities_last_until_they_are_stale_or_a_view_comes():
    asked = []
    chooser = Chooser(learner := learner_with(lambda s: asked.append(s.t) or np.ones(4), life=5))
    for t in range(1, 14):
        chooser.choose(t, NONE)
        if t == 7:
            learner.receive(View.empty(4), learner.tally)
    assert asked == [1, 6, 8, 13]


def test_a_burst_of_outcomes_renews_its_own_row_alone():
    """The policy takes the arm with the most rewards. Five outcomes are as many as the decisions that were planned."""
    learner = learner_with(lambda s: s.tally.counts + 1e-9 * (np.arange(4) == 0), life=5, trials=[0, 1])
    chooser = Chooser(learner)
    assert chooser.choose(1, NONE)[0].ravel().tolist() == [0, 0]
    for i in range(5):
        learner.learn(np.array([[2], [3]]), np.array([[1.0], [1.0 if i else np.nan]]), 0, None)
    assert [chooser.choose(t, NONE)[0].ravel().tolist() for t in (2, 5, 6)] == [[2, 0], [2, 0], [2, 3]]


@pytest.mark.parametrize("weights", [np.array([1.0, 0.0, 3.0, 4.0]), np.array([True, True, False, True])])
@pytest.mark.parametrize("among", [None, frozenset({0, 3})])
def test_a_single_row_draws_as_an_array_does(weights, among):
    chooser, narrowed = Chooser(learner_with(lambda s: weights)), learner_with(lambda s: weights)
    narrowed.situation.allowed &= np.isin(range(4), list(among or range(4)))
    for_arrays = Chooser(narrowed)
    for t in range(1, 200):
        (arms, distribution), (arm, probability, _) = for_arrays.choose(t, NONE), chooser.choose_one(t, NONE, among)
        assert (arm, probability) == (arms.item(), distribution.probabilities[0, 0, arm])


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [(lambda s: 1 / 0, "failed: .*ZeroDivisionError"), (lambda s: np.ones((2, 1, 4)), "not one per arm")],
)
def test_a_faulty_policy_is_named(probabilities, message):
    with pytest.raises(FedbanditError, match=message):
        Chooser(learner_with(probabilities)).choose(1, NONE)
