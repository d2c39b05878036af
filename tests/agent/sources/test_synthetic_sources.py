import numpy as np
import pytest

from fedbandit_agent.rows import Rows
from fedbandit_protocol.errors import InputError
from tests.support.plans import plan_of


def opened(source, trials=1, positions=None, **keys):
    plan = plan_of(source=source, **keys)
    return plan.source.open(plan.spec, Rows.of(plan.spec, range(trials), positions))


def pulled(rewards, arm):
    """24,000 rewards of a source that was opened for 200 trials."""
    return np.array([rewards.pull(np.full((200, 3), arm), step, None) for step in range(40)])


def test_gaussian_noise_is_sigma_unless_stated():
    source = {"kind": "gaussian", "means": [0, 5, 0, 0]}
    for more, noise in (({}, 2), ({"noise": 0.5}, 0.5)):
        rewards = pulled(opened(source | more, 200, reward={"sigma": 2}), 1)
        assert (rewards.mean(), rewards.std()) == pytest.approx((5, noise), abs=0.03 * noise)


def test_spread_draws_each_sites_means_anew_in_each_trial():
    source = {"kind": "gaussian", "means": [0, 5, 0, 0], "spread": 2}
    means = opened(source, 2000).means
    assert means.mean(0) == pytest.approx(np.tile([0, 5, 0, 0], (3, 1)), abs=0.2)
    assert means.std(0) == pytest.approx(np.full((3, 4), 2), abs=0.15)
    assert (opened(source, 1, [2]).means[0, 0] == means[0, 2]).all()


def test_the_true_mean_of_clipped_rewards_is_their_mean():
    rewards = opened({"kind": "gaussian", "means": [0.9, 0, 0, 0]}, 200, reward={"min": 0, "max": 1, "clip": True})
    values = pulled(rewards, 0)
    assert (values.min(), values.max()) == (0, 1) and values.mean() == pytest.approx(rewards.means[0, 0, 0], abs=0.01)


def test_each_agent_has_its_row_of_bernoulli_rates():
    rewards = opened({"kind": "bernoulli", "means": [[0] * 4, [0.3] * 4, [1] * 4]}, 200)
    assert pulled(rewards, 2).mean((0, 1)) == pytest.approx([0, 0.3, 1], abs=0.02)


@pytest.mark.parametrize(
    ("source", "reward", "message"),
    [
        ({"kind": "gaussian", "means": [1, 2]}, {}, "2 entries, but there are 4 arms"),
        ({"kind": "gaussian", "means": [[0] * 4] * 2}, {}, "has 2 rows"),
        ({"kind": "gaussian", "means": [0] * 4}, {"kind": "binary"}, "bernoulli"),
        ({"kind": "gaussian", "means": [0] * 4}, {"min": 0}, "clip = true"),
        ({"kind": "bernoulli", "means": [0, 0, 0, 1.5]}, {}, "not 1.5"),
        ({"kind": "bernoulli", "means": [0] * 4}, {"min": 0.5}, "must admit"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(source, reward, message):
    with pytest.raises(InputError, match=message):
        opened(source, reward=reward)
