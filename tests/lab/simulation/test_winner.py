"""Someone looks after every sync: a tie seldom gives a winner, and a clear gap nearly always gives the true one."""

import numpy as np
import pytest

from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.reports.registry import STATISTICS
from fedbandit_protocol.statistics.delivery import Delivery
from fedbandit_protocol.statistics.evidence import Evidence
from tests.support import verdict_cases as cases
from tests.support import verdict_measures as measures
from tests.support.needs import shared_data
from tests.support.thompson_cases import bernoulli, one_pass_of_clicks, plan_of

pytestmark = pytest.mark.slow

TIES = cases.moving_ties(1500) | cases.uneven_ties(1500)
GAPS = cases.clear_gaps(horizon=16_000)
STEADY = cases.steady_gaps(1000)
RARE, BAD, HEALTHY = cases.rare_orders(30_000), cases.bad_deliveries(1000), cases.healthy_deliveries(2000)
SERVED = cases.served_to_all(800)


def false_winners(case, trials=60):
    return np.isfinite(case.first_winners(range(trials))["decisions"]).mean()


@pytest.mark.parametrize("case", TIES)
def test_a_tie_seldom_gives_a_winner(case):
    assert false_winners(TIES[case]) <= 0.05


def test_nor_does_one_at_the_daily_rates_of_real_airports():
    assert false_winners(cases.flights(shared_data("flights_daily.csv"), rounds_a_day=8)) <= 0.05


@pytest.mark.parametrize("case", [case for case in TIES if "convert at 20%" in case or "three tenths" in case])
def test_lifetime_means_fail_these_cases(case, monkeypatch):
    monkeypatch.delitem(STATISTICS, Evidence.name)
    assert false_winners(cases.moving_ties(5000)[case], 20) > 0.2


@pytest.mark.parametrize("case", [case for case in GAPS if "σ" in case])
def test_a_clear_gap_gives_the_true_winner(case):
    first = GAPS[case].first_winners(range(10))
    assert first["right"].mean() >= 0.8 and first["right"][np.isfinite(first["decisions"])].all()


@pytest.mark.parametrize("case", STEADY)
def test_intervals_hold_the_truth_after_every_sync(case):
    assert measures.coverage(STEADY[case], range(40)).mean(1).min() >= 0.95


@pytest.mark.parametrize("case", RARE)
def test_an_arm_that_sells_seldom_and_dear_wins_in_the_end(case):
    first = RARE[case].first_winners(range(20))
    assert (np.isfinite(first["decisions"]) & ~first["right"]).mean() <= 0.05 and first["right"].mean() >= 0.6


@pytest.mark.parametrize("case", BAD)
def test_rewards_that_are_lost_or_late_bring_no_false_winner(case):
    first = BAD[case].first_winners(range(40))
    assert (np.isfinite(first["decisions"]) & ~first["right"]).mean() <= 0.05


def test_without_the_check_on_delivery_they_would(monkeypatch):
    monkeypatch.delitem(STATISTICS, Delivery.name)
    assert false_winners(BAD["Equal arms at 50%; one loses 40% of its zeros"], 10) > 0.5


@pytest.mark.parametrize("case", HEALTHY)
def test_a_harmless_loss_holds_no_winner_up(case):
    held, won = measures.held_up(HEALTHY[case], range(40)).mean(1)
    assert held <= 0.05 and won > 0


@pytest.mark.parametrize("case", SERVED)
def test_estimates_and_metrics_hold_the_truth_after_every_sync(case):
    assert measures.estimates_coverage(SERVED[case], range(40))[:2].mean(1).min() >= 0.95


def test_one_pass_over_a_small_log_of_real_clicks_gives_no_winner():
    result = simulate(one_pass_of_clicks(shared_data("obd_random_men.csv"), seed=0), range(1))
    assert result.document()["winners"] == {"right": 0, "wrong": 0, "decisions": None}


def test_a_winner_is_right_or_wrong_by_the_means_of_the_round_that_names_it():
    keys = {"agents": 2, "horizon": 2000, "policy": {"name": "fixed"}}
    early = simulate(plan_of(bernoulli([0.9, 0.1], {1000: [0.1, 0.9]}), **keys), range(5)).document()
    assert early["winners"]["right"] == 1 and 50 < early["winners"]["decisions"] < 1000 and early["true_best"] == "1"
    stale = plan_of(bernoulli([0.9, 0.1], {1000: [0.5, 0.5]}), sync={"every": 1000}, **keys)
    assert simulate(stale, range(5)).document()["winners"] == {"right": 0, "wrong": 1, "decisions": 2000}
