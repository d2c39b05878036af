"""The noise that `half_life` finds in real rewards."""

import numpy as np
import pytest

from fedbandit_agent.forgetting.noise import NeighbourNoise
from fedbandit_protocol.statistics.outcomes import Outcomes
from tests.support.sites import OfflineSite

KEYS = {"arms": ["a", "b"], "reward": {"half_life": "auto"}}


def play(site, rewards):
    for reward in rewards:
        site.wait(0.01)
        site.reward(site.decide(arms=["a"]).id, reward)


def deviation(site):
    learner = site.experiment.learner
    learner.advance(site.now)
    return learner.situation.memories.noise.ravel()[0] ** 0.5


def latencies(count, seed=0):
    return np.random.default_rng(seed).normal(0.05, 0.01, count)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("seed", range(5))
def test_any_split_of_the_outcomes_gives_the_equations_sums(seed, order):
    random, shape = np.random.default_rng(seed), (60, 2, 3)
    arms, rewards = random.integers(4, size=shape), np.where(random.random(shape) < 0.8, random.random(shape), np.nan)
    scatter = NeighbourNoise.empty((2, 3, 4), order)
    for part in np.split(np.arange(60), np.sort(random.integers(60, size=6))):
        scatter.add(Outcomes(arms[part], rewards[part], part[:, None, None], np.zeros(0), np.zeros(0)))
    for trial, agent, arm in np.ndindex(2, 3, 4):
        own = rewards[:, trial, agent][arms[:, trial, agent] == arm]
        steps = np.diff(own[own == own]) ** 2
        found = scatter[trial, agent, arm]
        assert (found.count, found.freedom) == (len(steps) + 1, len(steps))
        assert found.squares == pytest.approx(np.minimum(steps[1:], steps[:-1]).sum())


def test_an_outage_is_not_noise_even_across_a_restart(tmp_path):
    site = OfflineSite(tmp_path, **KEYS)
    play(site, [*latencies(300), 5.0])
    site.save()
    site.restart()
    play(site, [*[5.0] * 20, *latencies(300, seed=1)])
    assert deviation(site) == pytest.approx(0.01, rel=0.2)
    site.close()


def test_rare_large_rewards_are_noise():
    site, rewards = OfflineSite(**KEYS), 100.0 * (np.random.default_rng(0).random(2000) < 0.02)
    play(site, rewards)
    assert deviation(site) == pytest.approx(rewards.std(), rel=0.1)


def test_an_outlier_counts_before_the_next_reward_comes():
    site, rewards = OfflineSite(**KEYS), [*latencies(100), 5.0]
    play(site, rewards)
    assert deviation(site) == pytest.approx(np.std(rewards), rel=0.1)


@pytest.mark.parametrize("seconds_apart", [0, 1e-5])
def test_requests_that_end_with_the_fastest_first_keep_their_noise(seconds_apart):
    site = OfflineSite(**KEYS)
    for burst in range(10):
        decisions = []
        for _ in range(100):
            site.wait(seconds_apart)
            decisions.append(site.decide(arms=["a"]))
        seconds = latencies(100, seed=burst)
        for place in seconds.argsort():
            site.reward(decisions[place].id, seconds[place])
        site.wait(1)
    assert deviation(site) == pytest.approx(0.01, rel=0.2)


def test_a_half_life_that_is_set_later_starts_from_the_noise_so_far():
    site = OfflineSite(**KEYS | {"reward": {"half_life": "never"}})
    play(site, latencies(300))
    reward = site.spec.reward.model_copy(update={"half_life": "auto"})
    site.brief(site.spec.model_copy(update={"reward": reward, "revision": site.spec.revision + 1}))
    assert deviation(site) == pytest.approx(0.01, rel=0.2)


def test_orders_among_late_defaults_keep_their_noise():
    site = OfflineSite(arms=["a", "b"], reward={"half_life": "auto", "window": 60, "default": 0})
    for buys in np.random.default_rng(0).random(4000) < 0.1:
        site.wait(0.2)
        decision = site.decide(arms=["a"])
        if buys:
            site.reward(decision.id, 100)
    tally = site.tally
    assert deviation(site) == pytest.approx(tally.variances[0] ** 0.5, rel=0.1)
