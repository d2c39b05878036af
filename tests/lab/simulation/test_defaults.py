"""A live experiment with no setting. benchmarks/defaults.py has the long forms."""

import numpy as np
import pytest

from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import simulate
from fedbandit_lab.studies.instances import MODELS
from tests.support import default_cases as cases
from tests.support.thompson_cases import LIVE, gaussian, plan_of

pytestmark = pytest.mark.slow

RARELY = {"mode": "live", "interval": 200}


def test_it_names_the_winner_about_as_soon_as_an_even_split_and_then_stops_paying():
    auto, even = (
        simulate(cases.with_no_setting([0.1, 0.14], 40_000, agents=4, **keys), range(12))
        for keys in ({}, cases.EVEN_SPLIT)
    )
    assert auto.first_winners["right"].all() and all(each["winner"] == "1" for each in auto.verdicts)
    assert np.median(auto.first_winners["decisions"]) < 1.5 * np.median(even.first_winners["decisions"])
    assert final_regrets(auto).mean() < 0.25 * final_regrets(even).mean()


def test_a_tie_ends_the_floor_too():
    plan = cases.with_no_setting([0.5, 0.5, 0.2], 12_000, agents=3, verdict={"min_effect": 0.1}, sync=RARELY)
    seen = cases.watched(plan, range(6), lambda simulation, seen: seen.update(arms=simulation.server._contenders))
    assert not seen["arms"].any()


def test_a_winner_that_breaks_after_its_floor_has_ended_is_withdrawn():
    plan = cases.with_no_setting([0.9, 0.8], 16_000, {2501: [0.6, 0.8]}, agents=4)
    had_won, decisions = cases.withdrawals(plan, range(6), 2500)
    assert had_won.all() and decisions.max() < 5000


@pytest.mark.parametrize("objective", ["traffic", "sites", "pooled", "personal"])
def test_a_site_leaves_an_arm_that_is_dead_there_and_comes_back(objective):
    plan = cases.dead_at_one_site([0.9, 0.8], 1000, 2500, 4000, objective=objective, sync=RARELY)
    dead, _, back = cases.pulls_between(plan, range(3), 1000, 2500, 3000, 4000)
    assert (dead[:, 0, 0] < 150).all() and dead[:, 1:, 0].mean() > 900 and back[:, 0, 0].mean() > 500


def test_with_context_an_arm_that_breaks_for_everyone_is_left():
    plan = cases.broken_with_context([0.5, 0.4, 0.3], 0.1, 1501, 2500)
    before, after = cases.pulls_between(plan, range(2), 1000, 1500, 2500)[..., 0].sum(-1)
    assert (before > 4000).all() and (after < 2000).all()


def test_under_privacy_an_arm_that_breaks_is_left():
    def to_the_first(**reward):
        keys = {
            "privacy": {"epsilon": 1},
            "policy": {"floor": 0},
            "reward": {"kind": "binary"} | reward,
            "sync": RARELY,
        }
        plan = cases.with_no_setting([0.9, 0.7], 40_000, {5001: [0.5, 0.7]}, agents=4, **keys)
        return cases.pulls_between(plan, range(4), 8000, 10_000)[..., 0].mean()

    assert to_the_first() < 500 and to_the_first(half_life="never") > 1500


def test_where_sites_differ_as_much_as_rewards_do_forgetting_still_finds_the_best_for_all():
    plan = plan_of(gaussian(MODELS["Model 1"], 1.0), horizon=2000, sync=LIVE, policy={"floor": 0})
    assert final_regrets(simulate(plan, range(10))).mean() < 1000
