"""What `thompson` is for, on smaller runs than the benchmark's, and the cases in which a plainer form of it fails."""

from dataclasses import replace

import numpy as np
import pytest

from fedbandit_lab.simulation.trials import simulate
from fedbandit_lab.studies.instances import MODELS, partial_observation
from tests.support.needs import shared_data
from tests.support.thompson_cases import (
    BINARY,
    LIVE,
    bernoulli,
    gaussian,
    paced,
    plan_of,
    seattle,
    simulation_of,
    varied,
)
from tests.support.thompson_yardsticks import each_alone

pytestmark = pytest.mark.slow

modes = pytest.mark.parametrize("mode", ["lockstep", "live"])


def regrets(plan, trials):
    return simulate(plan, range(trials)).regrets[:, -1]


def leaders(plan, trials):
    return [verdict["leader"] for verdict in simulate(plan, range(trials)).verdicts]


def as_in_the_paper(plan):
    sync = {"mode": plan.spec.sync.mode, "every": 10}
    return varied(plan, policy={"name": "feducb-ue"}, sync=sync, reward={"sigma": 1.0})


@modes
@pytest.mark.parametrize("objective", ["sites", "traffic"])
def test_it_has_less_regret_than_feducb_ue_on_far_fewer_syncs(objective, mode):
    plan = plan_of(gaussian(MODELS["Model 2"], 1.0), objective=objective, horizon=2000, sync={"mode": mode})
    plan = varied(
        plan, policy={"floor": 0}, reward={"half_life": "never"}
    )  # The paper names no winner, in a still world.
    ours, theirs = simulate(plan, range(20)), simulate(as_in_the_paper(plan), range(20))
    assert ours.regrets[:, -1].mean() < 0.5 * theirs.regrets[:, -1].mean()
    assert ours.syncs.mean() < 0.25 * theirs.syncs.mean()


def test_under_partial_observation_it_has_less_regret_than_aae_lcb():
    plan = partial_observation("aae-lcb", 5, 3000, seed=0)
    assert regrets(varied(plan, policy={}, sync={}), 3).mean() < 0.2 * regrets(plan, 3).mean()


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1, 1000), (0.001, -5)])
def test_the_units_of_a_reward_change_the_regret_only_by_their_scale(factor, shift):
    centres = np.array(MODELS["Model 2"])
    plan = plan_of(gaussian(centres, 1.0), horizon=1000)
    moved = replace(plan, source=gaussian(centres * factor + shift, factor, factor))
    assert regrets(moved, 10) / factor == pytest.approx(regrets(plan, 10), rel=1e-6)


def test_personal_shares_what_sites_have_in_common_and_no_more():
    alike = np.tile(np.linspace(0.3, 0.7, 10), (20, 1))
    unlike = np.random.default_rng(0).permuted(alike, axis=1)
    for rates, most in ((alike, 0.3), (unlike, 1.05)):
        ours = regrets(plan_of(bernoulli(rates), objective="personal", horizon=2000), 10)
        assert ours.mean() < most * each_alone(rates, 10, 2000, seed=0).mean()


def test_live_traffic_shares_are_not_those_of_stale_reports():
    """The arms tie at the true shares, 3 to 1. Reports up to twice as old would shift the difference by up to 0.4."""
    source = gaussian([[0.5, -0.5], [-1.5, 1.5]], noise=0.01)
    plan = plan_of(
        source,
        agents=paced([1, 3]),
        horizon=6000,
        sync=LIVE | {"growth": 2},
        policy={"floor": 0.5},
        reward={"half_life": "never"},
    )
    differences = []

    def look(simulation, synced):
        if synced and simulation.t > 500:
            differences.append(np.diff(simulation.server.view()["estimates"]).item())

    simulation_of(plan, range(1)).run(watch=look)
    assert len(differences) > 4 and np.abs(differences).max() < 0.02


def test_an_arm_with_a_few_close_rewards_is_not_taken_for_noiseless():
    keys = {"horizon": 6000, "reward": {"goal": "min"}}
    result = simulate(seattle(shared_data("seattle_latency.csv"), "rtt", **keys), range(20))
    assert [verdict["leader"] for verdict in result.verdicts].count("26") >= 18


def test_rare_clicks_are_not_given_the_noise_of_a_coin():
    plan = plan_of(bernoulli([0.01] + [0.004] * 4), horizon=6000)
    as_a_coin = varied(plan, policy={"scale": 0.5 / 0.005**0.5})
    assert regrets(plan, 10).mean() < 0.4 * regrets(as_a_coin, 10).mean()


def test_among_a_thousand_arms_it_learns_before_any_site_could_have_tried_them_all():
    means = np.random.default_rng(0).normal(size=1000)
    at_random = (means.max() - means.mean()) * 20 * 500
    assert regrets(plan_of(gaussian(means), horizon=500), 2).max() < 0.4 * at_random


def sites_that_tried(plan):
    simulation = simulation_of(plan, range(3))
    simulation.run()
    return (simulation.server.reports.tally.counts > 0).mean((0, 1))


def test_a_sample_of_a_large_fleet_rules_out_a_bad_arm_but_not_a_close_one():
    tried = sites_that_tried(plan_of(gaussian([0.0, -0.1] + [-3.0] * 8, 0.5), agents=100, horizon=1500))
    assert tried[1] > 0.95 and tried[2:].max() < 0.25


def test_a_best_arm_whose_first_rewards_are_four_errors_too_low_is_not_ruled_out_for_long():
    plan = plan_of(gaussian(-0.05 * np.arange(10), 0.2), objective="sites", horizon=4000, seed=1)
    simulation, estimates = simulation_of(plan, range(75, 76)), {}
    simulation.run(watch=lambda s, synced: synced and estimates.update({s.t: s.server.view()["estimates"][0, 1]}))
    assert simulation.truth.means(0)[0].mean(0).argmax() == 1 and estimates[15] < -1
    assert simulation.server.reports.tally.counts[0, :, 1].all()


def test_under_personal_every_site_tries_an_arm_that_the_others_dislike():
    plan = plan_of(gaussian([0.0, -0.1, -3.0]), agents=50, horizon=1500, objective="personal")
    assert sites_that_tried(plan).min() > 0.95


@modes
def test_an_arm_does_not_win_by_being_allowed_only_where_all_arms_do_well(mode):
    agents = [{"name": i, "allowed": [0, 1] if i else [0, 1, 2]} for i in range(4)]
    source = gaussian(np.array([1.0, 0.5, 0.0]) + np.array([[5], [0], [0], [0]]))
    keys = {"agents": agents, "objective": "sites", "horizon": 1500, "sync": {"mode": mode}}
    assert set(leaders(plan_of(source, **keys), 20)) == {"0"}


def test_a_site_with_five_decisions_does_not_hold_the_rest_back():
    def regret(gaps):
        keys = {"agents": paced(gaps), "objective": "sites", "horizon": 4000, "sync": LIVE, "policy": {"floor": 0}}
        return regrets(plan_of(gaussian(MODELS["Model 1"]), **keys), 20).mean()

    assert regret([1] * 10 + [800]) < 2 * regret([1] * 10)


def test_a_floor_is_kept_for_every_arm():
    plan = plan_of(bernoulli([0.9, 0.1, 0.1]), agents=2, horizon=4000, policy={"floor": 0.1}, reward=BINARY)
    shares = np.bincount(simulate(plan, range(1), trace=True).trace["arm"]) / 8000
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
