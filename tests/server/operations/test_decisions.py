"""What an owner hands on: who beats the control, lift, metrics and groups."""

import csv
import io

import numpy as np
import pytest
from rich.console import Console

from fedbandit.output import status_pages
from fedbandit_lab.results.csvfile import write_csv
from tests.support.reports import ReportingSite, in_turns
from tests.support.services import report

BINARY, FIXED = {"kind": "binary"}, {"name": "fixed"}


def page(status):
    Console(file=(text := io.StringIO()), width=200).print(status_pages.experiment_page(status, 20))
    return text.getvalue()


def table(rows):
    write_csv(text := io.StringIO(), *rows)
    return list(csv.DictReader(io.StringIO(text.getvalue().lstrip("\ufeff"))))


@pytest.mark.parametrize("policy", [FIXED, {}], ids=["fixed", "no setting"])
def test_two_equal_variants_that_beat_the_control_are_safe_to_ship(replica, policy):
    replica.create(arms=["old", "b", "c"], reward=BINARY, verdict={"control": "old"}, policy=policy)
    *_, status = in_turns(replica, [ReportingSite(replica, "x")], 20, 300, {"old": 0.2, "b": 0.32, "c": 0.32})
    assert (status["outcome"], status["beat_control"], status["stopping"]["text"]) == (
        "running",
        ["b", "c"],
        "Safe to ship",
    )
    assert "either is safe to ship" in status["message"] and "which of 'b', 'c' is best" in status["message"]
    for each, row in zip(status["comparisons"], table(status_pages.arm_rows(status))[1:], strict=True):
        relative = each["relative"]
        assert relative["value"] == pytest.approx(each["difference"] / status["estimates"][0])
        assert 0 < relative["low"] < each["low"] / status["estimates"][0] < 0.6 < relative["high"]
        assert (float(row["lift"]), row["beats_control"].lower()) == (relative["value"], "true")


def test_the_message_names_a_variants_harm_and_advises_the_other(replica):
    metrics = {"refunds": BINARY | {"goal": "min"}}
    replica.create(arms=["old", "b", "c"], reward=BINARY, verdict={"control": "old"}, policy=FIXED, metrics=metrics)
    site, rates = ReportingSite(replica, "x"), {"old": (0.2, 0.1), "b": (0.42, 0.3), "c": (0.4, 0.1)}

    def values(arm, _):
        return {name: site.random.random() < rate for name, rate in zip((None, "refunds"), rates[arm], strict=True)}

    site.serve([None] * 4000, values)
    status = replica.status()
    assert status["message"].count("but surely worse on 'refunds'") == 1 and status["commands"][0].endswith(
        "--finish c"
    )
    assert status["metrics"]["refunds"]["comparisons"][1]["relative"]["low"] >= -1
    replica.revise(finish="c")
    assert "Against 'old', 'c' is" in replica.status()["message"]


def test_an_arm_that_loses_its_failures_does_not_beat_the_control(replica):
    replica.create(reward=BINARY, verdict={"control": "a"}, policy=FIXED)
    site = ReportingSite(replica, "x")
    site.play(
        4000, lambda arm: 1 if site.random.random() < 0.3 else None if arm == "b" and site.random.random() < 0.6 else 0
    )
    assert (status := replica.status())["comparisons"][0]["low"] > 0 and status["beat_control"] == []


def test_where_lower_is_better_the_words_say_so_and_a_baseline_near_zero_has_no_lift(replica):
    replica.create(reward={"goal": "min"}, verdict={"control": "a"}, policy=FIXED)
    (site := ReportingSite(replica, "x")).play(3000, site.around({"a": 100, "b": 80}, 30))
    status = replica.status()
    assert status["comparisons"][0]["relative"]["value"] == pytest.approx(-0.2, abs=0.02)
    assert "% lower, which is better" in status["message"] and "better" in page(status).split("lift")[1]
    replica.revise(remove_agents=["x"])
    (site := ReportingSite(replica, "y")).play(3000, site.around({"a": 0, "b": -10}, 30))
    assert (status := replica.status())["comparisons"][0]["relative"] is None and status["beat_control"] == ["b"]


@pytest.mark.parametrize(("level", "outcome"), [(1000, "tie"), (10, "running")])
def test_a_relative_least_effect_goes_by_the_baseline(replica, level, outcome):
    replica.create(verdict={"control": "a", "min_effect": "2%"}, policy=FIXED)
    (site := ReportingSite(replica, "x")).play(2000, site.around({"a": level, "b": level}, 30))
    assert (status := replica.status())["outcome"] == outcome and ("(2%)" in status["message"]) == (outcome == "tie")


def test_metrics_and_groups_have_comparisons_and_only_true_differences_are_named(replica):
    context, metrics = {"device": ["phone", "desktop"]}, {"refunds": BINARY | {"goal": "min", "limit": 0.5}}
    replica.create(reward=BINARY, verdict={"control": "a"}, policy=FIXED, context=context, metrics=metrics)
    luck = np.random.default_rng(0)

    def values(arm, visitor):
        rate = 0.2 + 0.3 * (arm == "b" and visitor["device"] == "phone")
        return {None: luck.random() < rate, "refunds": luck.random() < (0.2 if arm == "b" else 0.1)}

    for name in ("=eu", "us"):
        ReportingSite(replica, name).serve([{"device": device} for device in ["phone", "desktop"] * 1500], values)
    status = replica.status()
    [refunds], groups = status["metrics"]["refunds"]["comparisons"], status["groups"]
    assert 0 < refunds["low"] < 0.1 < refunds["high"]
    truths = {(None, "=eu"): 0.15, (None, "us"): 0.15, ("device", "phone"): 0.3, ("device", "desktop"): 0.0}
    assert [(row["feature"], row["name"]) for row in groups["rows"]] == list(truths)
    for row, truth in zip(groups["rows"], truths.values(), strict=True):
        assert truth - 0.15 < row["comparisons"][0]["low"] < truth < row["comparisons"][0]["high"] < truth + 0.15
    assert groups["differ"] and "'device' surely differ" in groups["message"] and "Sites" not in groups["message"]
    assert status["stopping"]["text"] == "Safe to stop" and status["context"]["gain"] is None
    assert [row["group"] for row in table(status_pages.group_rows(status))] == ["'=eu", "us", "phone", "desktop"]
    assert "at most 50.0%" in (text := page(status)) and "device phone" in text and " 0.2" not in text


def test_no_report_tells_what_one_visitors_features_predicted_or_which_category_they_were_in(replica):
    replica.create(policy=FIXED, context={"age": "number", "device": ["phone", "desktop"]})
    site, seen = ReportingSite(replica, "x"), []
    for _ in range(400):
        visitor = {"age": site.random.uniform(18, 80), "device": site.random.choice(["phone", "desktop"])}
        site.reward(site.decide(context=visitor), visitor["age"] + site.random.normal())
        site.sync()
        statistics = site.experiment.reporter.last.statistics
        seen.append([*statistics["evidence"].levels[0, 0, 4], *statistics["category_evidence"].levels[0, 0, :, 4].flat])
    steps = np.diff(seen, axis=0)
    assert steps.any(0).all() and steps[steps > 0].min() >= 20


def test_with_only_numbers_it_is_not_safe_to_stop_where_choosing_by_them_surely_earns_more(replica):
    replica.create(context={"age": "number"}, policy={"floor": 0.2})
    site = ReportingSite(replica, "x")
    visitors = [{"age": age} for age in site.random.normal(size=5000)]
    site.serve(visitors, lambda arm, visitor: {None: site.random.normal() + (arm == "a") * (0.6 + 3 * visitor["age"])})
    status = replica.status()
    assert (status["winner"], status["stopping"]["text"]) == ("a", "Other arms lead for some visitors")


def test_a_floors_cost_is_not_called_a_loss_from_context(replica):
    replica.create(context={"age": "number"}, policy={"floor": 0.2})
    site = ReportingSite(replica, "x")
    site.serve(
        [{"age": age} for age in site.random.normal(size=3000)],
        lambda arm, _: {None: site.random.normal() + 2 * (arm == "a")},
    )
    assert (gain := replica.status()["context"]["gain"])["high"] < 0 and gain["reading"] == "only the cost of exploring"


def test_sites_that_agree_are_said_to_and_an_estimate_that_is_not_the_plain_mean_says_why(replica):
    replica.create(reward=BINARY, objective="personal")
    replica.sync("x", report(1, (1000, 1000), (0.5, 0.25)))
    assert replica.status()["estimates_note"] is None
    replica.sync("y", report(1, (9000, 1000), (0.9, 0.25)))
    status = replica.status()
    assert status["message"].endswith("all do best with 'a'.") and "plain mean of 'a' is 86%" in page(status)
