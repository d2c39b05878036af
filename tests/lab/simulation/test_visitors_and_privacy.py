"""Context and privacy in the simulator. benchmarks/visitors.py and benchmarks/privacy.py have the long forms."""

import numpy as np
import pytest

from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import simulate
from tests.support.commands import fedbandit, write_file
from tests.support.needs import shared_data
from tests.support.privacy_cases import private
from tests.support.visitors import devices, forest, plan_from

pytestmark = pytest.mark.slow


def test_context_earns_what_no_single_arm_can():
    keys = {"rates": (0.3, 0.3, 0.25), "effect": 0.1, "agents": 4, "horizon": 1000}
    best_single_arms_regret = 4000 * 0.1
    assert final_regrets(simulate(devices(**keys), range(3))).mean() < 0.2 * best_single_arms_regret


def test_sites_together_learn_the_forest_from_raw_numbers_sooner_than_one_alone():
    path = shared_data("covertype.csv")
    together, alone = (simulate(forest(path, agents=agents, horizon=600), range(1)) for agents in (20, 1))
    assert 1 - final_regrets(together)[0] / 12_000 > 0.05 + 1 - final_regrets(alone)[0] / 600


def test_under_privacy_a_tie_seldom_gives_a_winner_and_a_clear_gap_does():
    keys = {"agents": 5, "horizon": 5000, "policy": {"floor": 0.1}}
    for rate in (0.02, 0.5):
        assert simulate(private([rate] * 3, 0.5, **keys), range(60)).document()["winners"]["wrong"] <= 0.05
    assert simulate(private([0.65, 0.5, 0.5], 0.5, **keys), range(10)).document()["winners"]["right"] == 1


def test_more_privacy_costs_more_regret_and_a_seed_repeats_it():
    def regret(epsilon):
        return final_regrets(
            simulate(private(np.linspace(0.1, 0.5, 5), epsilon, agents=5, horizon=3000), range(10))
        ).mean()

    assert regret(None) < regret(1) == regret(1) < regret(0.2) < 0.3 * 15_000 * 0.2


@pytest.mark.parametrize(
    ("keys", "words"), [({"privacy": {"epsilon": 0.5}}, "ε = 0.5"), ({"context": {"age": "number"}}, "columns")]
)
def test_check_says_what_it_will_cost(keys, words, tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=3, reward={"kind": "binary"}, **keys)
    assert words in fedbandit("check", file).stdout


@pytest.mark.parametrize(("default", "counted"), [(None, 0.63), (0, 1.0)])
def test_a_metric_is_as_late_as_a_reward(default, counted):
    """With a mean delay of one window, 63% of the values come in time."""
    source = {"kind": "gaussian", "means": [0, 0], "delay": 20, "metrics": {"errors": [0.5, 0.5]}}
    metrics = {"errors": {"kind": "binary", "default": default}}
    plan = plan_from(
        sync={"mode": "live"},
        arms=2,
        agents=2,
        horizon=2000,
        reward={"window": 20},
        metrics=metrics,
        source=source,
        policy={"name": "fixed"},
    )
    [verdict] = simulate(plan, range(1)).verdicts
    errors, delivery = verdict["metrics"]["errors"], verdict["delivery"]
    assert sum(errors["counts"]) == pytest.approx(4000 * counted, rel=0.05) and sum(errors["counts"]) < 4000
    assert errors["means"] == pytest.approx([0.5 if default is None else 0.5 * 0.63] * 2, abs=0.04)
    assert sum(delivery["served"]) == 4000 and sum(delivery["silent"]) == pytest.approx(4000 * 0.37, rel=0.1)
