"""`half_life` in a changing world. benchmarks/forgetting.py has the long forms."""

import numpy as np
import pytest

from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import simulate
from tests.support.changing_worlds import changing
from tests.support.sites import OfflineSite

pytestmark = pytest.mark.slow

OUTAGE = {0: np.array([0.95, 0.85, 0.8]), 1000: np.array([0.6, 0.85, 0.8]), 2000: np.array([0.95, 0.85, 0.8])}
SMALL = {"agents": 4, "horizon": 3000}


def regret(means=OUTAGE, half_life="auto", **keys):
    return final_regrets(simulate(changing(means, half_life, **SMALL | keys), range(3))).mean()


@pytest.fixture(scope="module")
def never_forgetting():
    return regret(half_life=None)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"half_life": 100},
        {"objective": "sites"},
        {"objective": "pooled", "sync": {"watch": True}},
        {"objective": "personal"},
        {"sync": {"mode": "lockstep", "every": 20}},
    ],
    ids=str,
)
def test_it_leaves_a_broken_arm_and_comes_back(keys, never_forgetting):
    assert regret(**keys) < 0.5 * never_forgetting


def test_real_rewards_may_be_in_any_unit_and_sign():
    plain = regret(noise=0.3)
    scaled = regret({t: 5000 - 1000 * means for t, means in OUTAGE.items()}, noise=300, reward={"goal": "min"})
    assert plain < 0.5 * regret(half_life=None, noise=0.3) and scaled / 1000 == pytest.approx(plain, rel=0.4)


def test_traffic_returns_after_a_short_outage_that_dwarfs_the_noise():
    """Staying on the second arm after the recovery would cost 45 more."""
    healthy, broken = [0.01, 0.06, 0.12, 0.5], [0.5, 0.06, 0.12, 0.5]
    keys = {"reward": {"goal": "min"}, "sync": {"interval": 15}, "policy": {"floor": 0.02}, "agents": 3, "horizon": 600}
    regrets = final_regrets(simulate(changing({0: healthy, 200: broken, 300: healthy}, noise=0.01, **keys), range(50)))
    assert regrets.max() < np.median(regrets) + 20


def test_a_change_brings_syncs_and_a_steady_world_few():
    syncs = [simulate(changing(means, **SMALL), range(3)).syncs.mean() / 4 for means in ({0: OUTAGE[0]}, OUTAGE)]
    assert syncs[0] < syncs[1] < 80


@pytest.mark.parametrize("seconds_apart", [0.001, 60])
def test_a_site_with_no_server_adapts_by_itself_at_any_rate_and_whatever_its_clock(seconds_apart):
    site, luck = OfflineSite(arms=["a", "b"], reward={"kind": "binary", "half_life": "auto"}), np.random.default_rng(0)
    for rates, best in (({"a": 0.9, "b": 0.6}, "a"), ({"a": 0.2, "b": 0.6}, "b")):
        chosen, site.skew = [], site.skew - 86_400
        for _ in range(3000 if best == "a" else 300):
            site.now += seconds_apart
            chosen.append((decision := site.decide()).arm)
            site.reward(decision.id, float(luck.random() < rates[decision.arm]))
        assert chosen[-100:].count(best) > 85
