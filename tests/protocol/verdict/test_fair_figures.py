"""Estimates, and the traffic that could fool a verdict. benchmarks/verdict.py has the long forms."""

import random

import pytest

from fedbandit_server.operations import status as documents
from tests.support import traffic
from tests.support.traffic import ERRORS, by_device, fleet, look

DEVICES = {"device": ["phone", "desktop"]}
RATES = {"a": {"phone": 0.08, "desktop": 0.2}, "b": {"phone": 0.02, "desktop": 0.26}}


@pytest.mark.parametrize("floor", [0.1, 0])
def test_under_context_an_estimate_is_what_the_arm_would_earn_from_all_visitors(floor):
    with fleet(2, context=DEVICES, policy={"floor": floor}) as (server, sites):
        status = by_device(server, sites, 0, 10_000, RATES)
    assert status["view"]["pooled_means"][1] > 0.18
    for (low, high), truth in zip(status["intervals"], (0.116, 0.092), strict=True):
        assert low < truth < high and (high - low < 0.12 or not floor)
    assert (status["leader"] is None) == ("set a floor" in status["message"]) == (not floor)


def test_a_floor_that_is_set_late_brings_a_leader_under_context():
    rates = {"a": {"phone": 0.5, "desktop": 0.1}, "b": {"phone": 0.1, "desktop": 0.5}}
    with fleet(1, context=DEVICES, policy={"floor": 0}) as (server, sites):
        assert by_device(server, sites, 0, 3000, rates)["leader"] is None
        server.revise(set={"policy.floor": 0.2})
        assert by_device(server, sites, 1, 4000, rates)["winner"] == "a"


@pytest.mark.parametrize("keys", [{}, {"verdict": {"control": "b"}}, {"policy": {}}, {"arms": [*"abcdefgh"]}])
def test_two_estimates_differ_by_their_comparison(keys):
    with fleet(2, context=DEVICES, **keys) as (server, sites):
        status = by_device(server, sites, 0, 3000, dict.fromkeys("abcdefgh", RATES["a"]))
    estimates = dict(zip(status["spec"]["arms"], status["estimates"], strict=True))
    compared = [each for each in status["comparisons"] if each["difference"] is not None]  # An arm may lack a batch.
    assert len(status["comparisons"]) == len(estimates) - 1 < 2 * len(compared)
    for each in compared:
        assert estimates[each["arm"]] - estimates[each["against"]] == pytest.approx(each["difference"])


@pytest.mark.parametrize("floor", [0.1, 0])
def test_an_arm_is_not_paused_for_the_visitors_that_it_is_given(floor):
    with fleet(1, context=DEVICES, metrics=ERRORS, policy={"floor": floor}) as (server, sites):
        status = by_device(server, sites, 0, 12_000, RATES, {"phone": 0.01, "desktop": 0.09})
    errors = status["metrics"]["errors"]
    assert "paused" not in status["spec"] and not errors["breached"]
    assert all(low < 0.034 < high for low, high in errors["intervals"])


def test_a_period_and_the_history_compare_arms_within_the_same_decisions():
    """The arm b has little traffic while all rewards are high, and so a lower mean of its own."""
    with fleet(1, policy={"name": "fixed", "weights": [1, 1]}, reward={}) as (server, [site]):
        for level, weights in ((0, [1, 1]), (0, [1, 1]), (10, [9, 1])):
            server.revise(set={"policy.weights": weights})
            server.clock.now += 100
            site.play(6000, site.around({"a": level, "b": level + 1}, 1))
            look(server, [site], 1)
        status = server.call("e", documents.status, 0, server.clock.now - 150)
    assert status["view"]["pooled_means"] == pytest.approx([4.7, 1.9], abs=0.2)
    assert status["estimates"] == pytest.approx([3.33, 4.33], abs=0.4)
    assert status["period"]["means"] == pytest.approx([5, 6], abs=0.6) and status["period"]["decisions"] == 12_000


@pytest.mark.parametrize("policy", [{"floor": 0.1}, {"name": "feducb-ue", "scale": 100}])
def test_a_slow_arm_leaves_the_fast_ones_their_own_noise(policy):
    with fleet(1, arms=["a", "b", "slow"], reward={"goal": "min"}, policy=policy) as (server, [site]):
        site.play(3000, lambda arm: site.random.exponential({"a": 0.1, "b": 0.12, "slow": 30}[arm]))
        intervals = server.status()["intervals"]
    for (low, high), mean in zip(intervals, (0.1, 0.12, 30), strict=True):
        assert low < mean < high and (high - low < 0.15 or mean == 30)


@pytest.mark.parametrize("bounds", [{}, {"min": 0, "max": 300}])
def test_an_arm_that_has_sold_nothing_loses_only_once_a_large_order_would_not_save_it(bounds):
    with fleet(1, reward=bounds, policy={"name": "fixed"}) as (server, [site]):
        winners = []
        for decisions in (2000, 8000):
            site.play(decisions, lambda arm: 10 * (arm == "a" and site.random.random() < 0.05))
            winners.append(server.status()["winner"])
    assert winners == [None, "a"]


def test_an_arm_that_loses_its_zeros_does_not_win_and_is_named():
    with fleet(1, reward={"kind": "binary", "window": 10}) as (server, [site]):
        for _ in range(10):
            site.play(
                2000, lambda arm: 1 if (u := site.random.random()) < 0.3 else None if arm == "b" and u > 0.72 else 0
            )
            assert (status := look(server, [site], 1))["winner"] is None
        status = look(server, [site], 11)
    assert status["comparisons"][0]["high"] < 0 and "the rewards of 'b' are lost" in status["message"]
    served, silent = status["delivery"]["served"], status["delivery"]["silent"]
    assert sum(served) == 20_000 and silent == [0, served[1] - status["view"]["counts"][1]]


@pytest.mark.parametrize(("chance", "winner"), [(0.05, None), (0.2, "b")])
def test_where_only_orders_are_sent_larger_ones_win_only_if_they_would_with_a_default(chance, winner):
    def order(arm):
        return (
            site.random.normal({"a": 20, "b": 30}[arm], 3)
            if site.random.random() < {"a": 0.2, "b": chance}[arm]
            else None
        )

    with fleet(1, reward={}, policy={"name": "fixed"}) as (server, [site]):
        site.play(10_000, order)
        status = server.status()
    assert status["winner"] == winner and ("default = 0" in status["message"]) == (winner is None)


@pytest.mark.parametrize(
    ("how", "words"),
    [("id", "--set reward.window=100`"), ("key", "--set reward.window=100`"), ("max_open", "max_open")],
)
def test_an_arm_whose_buyers_come_late_does_not_lose(how, words):
    *earlier, last = traffic.with_slow_buyers(0, how)
    assert not any(status["winner"] for status in (*earlier, last)) and words in last["message"]
    assert last["comparisons"][0]["high"] < 0 and last["delivery"]["expired"][0] == 0 < last["delivery"]["expired"][1]
    assert any(last["delivery"]["early"]) == (how == "max_open")


@pytest.mark.slow
@pytest.mark.parametrize("visits", [traffic.regulars_name_a_winner, traffic.a_balancer_names_a_winner])
def test_visitors_who_count_again_bring_no_false_winner_and_hide_no_true_one(visits):
    assert sum(visits(seed) for seed in range(12)) <= 1 and visits(0, lead=0.3)


@pytest.mark.parametrize("floor", [0.05, 0])
def test_an_outage_of_all_arms_pauses_none(floor):
    assert not any(traffic.a_shared_outage_pauses_an_arm(seed, floor) for seed in range(2))


@pytest.mark.slow
def test_an_arm_that_breaks_after_a_long_good_record_is_soon_paused():
    assert traffic.visitors_of_a_broken_arm(0, later=5000) < 3000


def test_an_arm_with_a_long_record_keeps_its_narrow_interval_when_a_newcomer_leads():
    with fleet(1, policy={"floor": 0.1}) as (server, [site]):
        site.play(10_000, site.at_rates({"a": 0.2, "b": 0.1}))
        server.revise(add_arms=["c"])
        site.play(1000, site.at_rates({"a": 0.2, "b": 0.1, "c": 0.6}))
        status = server.status()
    (low, high), (least, most) = status["intervals"][0], status["intervals"][2]
    assert status["leader"] == "c" and 0.17 < low < 0.2 < high < 0.23 and least < 0.6 < most


def test_a_cost_that_never_varies_trips_its_guardrail():
    with fleet(1, metrics={"cost": {"goal": "min", "limit": 10}}, policy={}) as (server, [site]):
        site.serve([None] * 3000, lambda arm, _: {None: arm == "a", "cost": 30 if arm == "a" else 5})
        status = server.status()
    assert status["spec"]["paused"] == ["a"] and status["metrics"]["cost"]["means"] == pytest.approx([30, 5], abs=0.5)


def test_there_is_no_winner_while_a_guardrail_has_had_no_value():
    with fleet(1, metrics=ERRORS) as (server, [site]):
        site.play(2000, site.at_rates({"a": 0.9, "b": 0.1}))
        assert server.status()["winner"] is None and "'errors' has had no value" in server.status()["message"]
        site.serve([None] * 100, lambda arm, _: {"errors": 0, None: arm == "a"})
        assert server.status()["winner"] == "a"


def test_a_resumed_arm_is_judged_only_on_later_decisions():
    metrics, luck = {"errors": ERRORS["errors"] | {"default": 0}}, random.Random(0)
    with fleet(1, metrics=metrics, reward={"kind": "binary", "window": 100}, policy={"floor": 0.3}) as (server, [site]):
        while "paused" not in look(server, [site], 10)["spec"]:
            traffic.with_errors(server, site, luck, 500, {"a": 0.5, "b": 0.0})
        site.sync()
        server.revise(resume_arms=["a"])
        for _ in range(15):
            assert "paused" not in (status := look(server, [site], 10))["spec"]
            traffic.with_errors(server, site, luck, 500, {"a": 0.0, "b": 0.0})
    assert status["metrics"]["errors"]["counts"][0] > 1000 and status["metrics"]["errors"]["means"][0] < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("name", traffic.ODD_NUMBERS)
def test_context_learns_from_numbers_as_they_really_come(name):
    assert traffic.part_suited(name, 0) >= 0.85


@pytest.mark.parametrize(
    ("declared", "sent"),
    [(["phone", "desktop"], ["Phone", "Desktop "]), ([1, 2], ["1.0", 2.0]), (["café", "ﬁn"], ["cafe\u0301", "FIN"])],
)
def test_context_learns_from_categories_however_they_are_spelt(declared, sent):
    with fleet(1, context={"kind": declared}, policy={}) as (_, [site]):
        people = [{"kind": sent[number % 2]} for number in range(1500)]

        def rewards(arm, visitor):
            return {None: site.random.random() < (0.4 if arm == "ab"[sent.index(visitor["kind"])] else 0.1)}

        arms = [each.arm for each in site.serve(people, rewards)[-200:]]
    assert arms[::2].count("a") + arms[1::2].count("b") >= 170 and not site.experiment.decider.unlisted


def test_a_private_winner_that_falls_is_withdrawn():
    with fleet(2, privacy={"epsilon": 1}, policy={"floor": 0.2}, reward={"kind": "binary", "window": 5}) as (
        server,
        sites,
    ):
        outcomes = []
        for rates in [{"a": 0.6, "b": 0.4}] * 4 + [{"a": 0.2, "b": 0.4}] * 4:
            for site in sites:
                site.play(1000, site.at_rates(rates), syncs=1)
            outcomes.append((status := look(server, sites, 10))["winner"])
    assert outcomes[3] == "a" != outcomes[-1] and status["changes"] == 1
    assert status["delivery"] | {"served": sum(status["delivery"]["served"])} == dict.fromkeys(
        ("silent", "expired", "early")
    ) | {"served": 16_000}
