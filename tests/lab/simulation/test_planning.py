"""`plan`, and the figures that an owner decides by. benchmarks/planning.py has the long forms."""

import json

import numpy as np
import pytest

from fedbandit import InputError, plan
from tests.support import decision_cases as cases
from tests.support.commands import fedbandit, write_file

BINARY = {"arms": 2, "reward": {"kind": "binary"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "baseline", "deviation"), [(BINARY, 0.2, None), ({"arms": 2, "policy": cases.FIXED}, 5.0, 8.0)]
)
def test_other_seeds_reach_the_planned_power(keys, baseline, deviation):
    assert cases.power_reached(keys, baseline, 0.3, deviation, 150, seed=1, sites=2)[1] == pytest.approx(0.8, abs=0.08)


def test_the_command_gives_whole_weeks_beside_an_even_split_and_counts_the_last_window_in(tmp_path):
    reward = {"kind": "binary", "goal": "min", "default": 0, "window": 7 * 86_400}
    file = write_file(
        tmp_path / "e.toml", name="e", arms=2, reward=reward, policy=cases.FIXED, context={"age": "number"}
    )
    found = json.loads(fedbandit("plan", file, "--baseline", "40%", "--lift", "25%", "--daily", 1000, "--json").stdout)
    assert found.pop("even_split") == found and found["days"] == 14
    assert found["regret"] == pytest.approx(found["decisions"] * 0.1 / 2, rel=0.03)
    assert "ends in %" in fedbandit("plan", file, "--baseline", 0.4, "--lift", 25, "--daily", 1, status=2).stderr


@pytest.mark.parametrize(
    ("keys", "arguments", "cause"),
    [
        (BINARY, (2, "20%", 100), "write a rate as 0.02"),
        (BINARY, (0.02, "0%", 100), "neither can be 0"),
        (BINARY, (0.02, "a fifth", 100), "such as"),
        (BINARY, (0.02, "20%", 0), "above 0"),
        ({"arms": 2}, (5, "20%", 100), "need `deviation`"),
        (BINARY | {"objective": "personal"}, (0.02, "20%", 100), "one winner"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(keys, arguments, cause):
    with pytest.raises(InputError, match=cause):
        plan(keys, *arguments)


@pytest.mark.slow
def test_lift_metrics_and_groups_hold_the_truth_under_a_trend():
    assert (cases.coverage(cases.under_a_trend(600, cases.FIXED, seed=1), range(20)).mean(1) >= 0.9).all()


@pytest.mark.slow
def test_a_feature_that_predicts_the_reward_brings_the_winner_sooner_and_a_wrong_model_names_no_false_one():
    def median(features):
        return np.median(cases.first_winners(cases.with_features(0.13, features, 1000), range(60))["decisions"])

    assert median(cases.SPEND) < 0.75 * median({})
    tie = cases.first_winners(cases.with_features(0.0, cases.OPPOSITE, 600), range(60))
    assert np.isfinite(tie["decisions"]).mean() <= 0.05
