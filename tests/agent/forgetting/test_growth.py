import numpy as np

from fedbandit_agent.forgetting.growth import _growth


def test_an_arm_with_no_new_reward_has_no_news_of_its_rounding_error():
    seen = np.array([[10.0, 10.0], [3.0, 3.0]])
    assert _growth(seen, np.array([[12.0, 10.0], [4.0, 3.0 + 1e-12]])).tolist() == [[2, 0], [1, 0]]
