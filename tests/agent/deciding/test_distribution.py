import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedbandit_agent.deciding.distribution import Distribution
from fedbandit_protocol.errors import FedbanditError

LAST = np.nextafter(1, 0)


def draw(weights, uniforms):
    return Distribution(weights).draw(uniforms)


def test_each_arm_gets_its_share_of_the_unit_interval():
    uniforms = (np.arange(1000) / 1000 + 1e-4)[None]
    arms = draw(np.tile([1.0, 0.0, 3.0, 4.0, 0.0], (1, 1000, 1)), uniforms)
    assert np.bincount(arms.ravel(), minlength=5).tolist() == [125, 0, 375, 500, 0]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    arrays(bool, (2, 3, 5)).map(lambda mask: mask | ~mask.any(-1, keepdims=True)),
    arrays(float, (2, 3), elements=st.floats(0, LAST)),
)
def test_masks_and_weights_in_either_layout_give_the_same_marked_arm(mask, uniforms):
    arms = draw(mask, uniforms)
    assert np.take_along_axis(mask, arms[..., None], -1).all()
    for weights in (mask, np.asfortranarray(mask), mask * 1.0, np.asfortranarray(mask * 1.0)):
        assert (draw(weights, uniforms) == arms).all()


@pytest.mark.parametrize("dtype", [bool, float])
def test_the_ends_of_the_interval_reach_the_ends_of_ten_thousand_arms(dtype):
    weights = np.ones((1, 2, 10_000), dtype)
    assert draw(weights, np.array([[0, LAST]])).tolist() == [[0, 9_999]]


@pytest.mark.parametrize("row", [[0.0, 0.0], [False, False], [1.0, np.nan], [2.0, -1.0], [np.inf, 1.0]])
def test_weights_that_are_no_probabilities_are_refused(row):
    with pytest.raises(FedbanditError, match="the policy gave"):
        draw(np.array([[row]]), np.array([[0.5]]))
