"""The figures behind the dashboard: sites' preferences, shares and periods."""

import numpy as np
import pytest

from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.tally import Tally
from fedbandit_server.operations import status
from fedbandit_server.operations.preferences import clearly_better
from tests.support.reports import ReportingSite
from tests.support.services import report

REWARDS = {
    "even": ("binary", lambda random, shape: random.random(shape) < 0.5),
    "rare": ("binary", lambda random, shape: random.random(shape) < 0.01),
    "latencies": ("real", lambda random, shape: random.lognormal(0, 1, shape)),
    "purchases": ("real", lambda random, shape: (random.random(shape) < 0.03) * random.lognormal(3, 1, shape)),
}


@pytest.fixture
def db():
    return "sqlite://"


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.parametrize("rewards", REWARDS)
def test_identical_sites_are_seldom_marked_though_they_are_looked_at_all_the_time(rewards, goal):
    """200 experiments of 5 sites and 3 equal arms, seen 100 times. The leader gets ten times the others' rewards."""
    (kind, draw), random = REWARDS[rewards], np.random.default_rng(0)
    spec = parse(Spec, {"name": "e", "arms": 3, "reward": {"kind": kind, "goal": goal}})
    (counts, sums, squares), marked = np.zeros((3, 1000, 3)), np.zeros(1000, bool)
    for _ in range(100):
        for arm, size in enumerate((30, 3, 3)):
            new = draw(random, (1000, size)) * 1.0
            counts[:, arm] += size
            sums[:, arm] += new.sum(-1)
            squares[:, arm] += (new**2).sum(-1)
        tally = Tally(counts, sums / counts, squares / counts - (sums / counts) ** 2)
        marked |= clearly_better(spec, tally, 0, 15).any(-1)
    assert marked.reshape(200, 5).any(-1).mean() <= 0.05


def test_shares_follow_the_sites_present_traffic_and_not_their_past(replica, clock):
    """The old site has made a hundred times the new one's decisions, and now makes a third as many as it."""
    replica.create()
    for seq in range(1, 5):
        clock.now += 30
        replica.sync("old", report(seq, [1_000_000 + 1000 * seq, 0], [1, None]))
        replica.sync("new", report(seq, [0, 3000 * seq], [None, 1]))
    assert replica.status()["shares"] == pytest.approx([0.25, 0.75], abs=0.04)


def test_a_site_that_has_gone_quiet_leaves_the_shares(replica, clock):
    replica.create()
    replica.sync("quiet", report(0, [1000, 0], [1, None]))
    for seq in range(1, 6):
        clock.now += 50
        replica.sync("busy", report(seq, [0, 100 * seq], [None, 1]))
    assert replica.status()["shares"] == [0, 1]


@pytest.mark.parametrize("change", ["remove_agents", "admit_agents"])
def test_a_period_leaves_out_the_past_of_an_agent_that_goes_or_comes_back(change, replica, clock):
    replica.create()
    replica.sync("big", report(0, [9000, 9000], [5, 5]))
    if change == "admit_agents":
        replica.revise(remove_agents=["big"])
    for seq in range(1, 7):
        clock.now += 100
        replica.sync("small", report(seq, [10 * seq, 30 * seq], [1, 2]))
        if seq == 3:
            replica.revise(**{change: ["big"]})
    period = replica.call("e", status.status, 0, clock.now - 500)["period"]
    assert (period["counts"], period["decisions"]) == ([40, 120], 160) and period["means"] == pytest.approx([1, 2])


def test_one_large_order_is_no_change(replica, clock):
    replica.create()
    for seq, (count, mean) in enumerate([(20_000, 7.0), (20_001, 7.0 + 103 / 20_001)]):
        clock.now += 60
        replica.sync("x", report(seq, [10_000, count], [6.0, mean], variances=[400.0, 400.0]))
        recent = replica.status()["recent"]
    assert recent["estimates"] == pytest.approx([6, 7], abs=0.01)


def test_an_arm_with_no_rewards_since_a_change_has_no_recent_estimate(replica, clock):
    replica.create(reward={"min": -1, "max": 1})
    for seq, (count, mean) in enumerate([(1000, 0.7), (2000, 0.2)]):
        clock.now += 60
        replica.sync("x", report(seq, [count, 1000], [mean, 0.6], variances=[0.3, 0.01]))
        recent = replica.status()["recent"]
    assert recent["estimates"] == [pytest.approx(-0.3), None]


def test_a_site_with_one_reward_has_no_best_arm_and_makes_no_other_arms_interval_miss(replica):
    replica.create(objective="personal", reward={"kind": "binary"}, metrics={"slow": {"kind": "binary"}})
    ReportingSite(replica, "us").serve([None] * 3000, lambda arm, _: {None: arm == "a", "slow": 0})
    decision = (eu := ReportingSite(replica, "eu")).decide(arms=["b"])
    eu.reward(decision, 0), eu.reward(decision, 1, metric="slow"), eu.sync()
    status = replica.status()
    assert status["site_leaders"] == {"us": "a"} and status["metrics"]["slow"]["intervals"][0][0] == 0


def test_one_odd_site_that_reports_last_is_no_change(replica, clock):
    replica.create()
    for site in range(13):
        clock.now += 60
        replica.sync(str(site), report(0, [200, 200], [100, 10 if site == 12 else 900], variances=[100, 100]))
        recent = replica.status()["recent"]
    assert recent["counts"] == [2600, 2600]
