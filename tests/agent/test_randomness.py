import numpy as np
import pytest

from fedbandit_agent.randomness import Stream, _mixed

NAMES = [str(i) for i in range(20)]


def test_the_mixer_is_splitmix64():
    assert _mixed(np.array([0x9E3779B97F4A7C15], dtype=np.uint64))[0] == 0xE220A8397B1DCDAF  # its first from seed 0


@pytest.mark.parametrize("normal", [False, True])
def test_a_number_does_not_depend_on_the_batch_or_on_what_came_before(normal):
    many, one = Stream(7, range(50), NAMES, "reward", normal), Stream(7, [31], ["13"], "reward", normal)
    in_order = {pull: many.at(pull)[31, 13] for pull in range(-3, 300)}
    assert all(one.at(pull)[0, 0] == in_order[pull] for pull in reversed(in_order))


def test_seed_trial_agent_and_purpose_each_give_an_unrelated_stream():
    keys = [(1, 0, "a", "x"), (2, 0, "a", "x"), (1, 1, "a", "x"), (1, 0, "b", "x"), (1, 0, "a", "y")]
    rows = [Stream(s, [trial], [name], why).uniforms(np.arange(10_001))[0, 0] for s, trial, name, why in keys]
    correlations = np.corrcoef([*(row[1:] for row in rows), rows[0][:-1]])
    assert np.abs(correlations - np.eye(6)).max() < 0.04  # four standard deviations


def test_the_distributions():
    stream = Stream(3, range(10), NAMES, "reward")
    uniforms, normals = stream.uniforms(np.arange(2000)).ravel(), stream.normals(np.arange(2000)).ravel()
    assert np.bincount((uniforms * 10).astype(int)) == pytest.approx([40_000] * 10, abs=800)
    tails = [(normals > z).mean() for z in (-2, -1, 0, 1, 2, 3)]
    assert tails == pytest.approx([0.97725, 0.84134, 0.5, 0.15866, 0.02275, 0.00135], abs=0.003)
    assert (normals.mean(), normals.std()) == pytest.approx((0, 1), abs=0.006)
