"""What an owner hands on, and what happened when, in real Chromium."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from fedbandit import Agent
from tests.support.staging import ROUNDING, Experiment, number

pytestmark = pytest.mark.slow

BINARY = {"kind": "binary"}


@pytest.fixture(scope="module")
def shop(server):
    """Two offers beat the control, at two sites of two agents each. A few rewards come too late to count."""
    rates, luck = {"none": 0.2, "discount": 0.4, "shipping": 0.4}, np.random.default_rng(0)
    shop = Experiment(
        server,
        arms=list(rates),
        reward=BINARY,
        policy={"name": "fixed"},
        verdict={"control": "none"},
        context={"device": ["phone", "desktop"]},
        metrics={"errors": BINARY | {"goal": "min", "limit": 0.05}},
    )
    for name in ("eu-0", "eu-1", "us-0", "us-1"):
        server.clock.now += 10
        with Agent(shop.server, shop.name, name, site=name[:2]) as site:
            for visitor in range(1500):
                decision = site.decide(context={"device": ("phone", "desktop")[visitor % 2]})
                late = {"time": datetime(2200, 1, 1, tzinfo=UTC)} if visitor % 500 == 0 else {}
                site.reward(decision.id, luck.random() < rates[decision.arm], **late)
                site.reward(decision.id, luck.random() < 0.01, metric="errors")
    return shop


def test_it_leads_with_the_decision_the_lift_metrics_groups_and_delivery(tab, show, shop):
    show(shop)
    status, cards = shop.status(), tab["#experiment h2:visible"].all_text_contents()
    assert cards[1:6] == ["Against the control, none", "Metric: errors", "By group", "Delivery", "Arms"]
    assert tab.text("#verdict .badge") == "Safe to ship" and "either is safe to ship" in tab.text("#verdict")
    assert tab.text("#facts").startswith(f"{datetime.fromtimestamp(status['first_report'], UTC):%b %-d, %Y}")
    lifts = {re.sub("leader$", "", row["Arm"]): number(row["Lift"].split()[0]) for row in tab.rows("control")}
    assert lifts == pytest.approx({c["arm"]: c["relative"]["value"] for c in status["comparisons"]}, abs=ROUNDING)
    assert {*tab.column("groups", "Group")} == {"site eu", "site us", "device phone", "device desktop"}
    assert sum(map(number, tab.column("delivery", "Too late"))) == 12
    assert "at most 5.0" in tab.text("#metrics")


def test_a_line_says_why_an_estimate_is_not_the_plain_mean(tab, show, server):
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, objective="sites")
    shop.report("lima", [1000, 1000], [0.5, 0.25])
    show(shop)
    assert "plain mean" not in tab.text("#arms")
    shop.report("oslo", [9000, 1000], [0.9, 0.25])
    expect(tab["#arms"]).to_contain_text("The plain mean of 'a' is 86%")


def test_it_prints_on_one_or_two_sheets_with_nothing_to_press(new_tab, shop):
    new_tab.go(shop.page)
    new_tab.rows("sites")
    assert 1 <= len(re.findall(rb"/Type\s*/Page\b", new_tab.page.pdf(format="A4"))) <= 2
    new_tab.page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
    new_tab.page.emulate_media(media="print")
    assert new_tab["select:visible, input:visible, .command button:visible, .chart:visible"].count() == 0
    assert new_tab["#groups"].is_visible() and new_tab.run("document.documentElement.scrollWidth") <= 688


def test_a_site_opens_to_its_agents(tab, show, shop):
    show(shop)
    assert tab.column("agents", "Decisions") == ["3,000"] * 2 and tab.column("sites", "Site") == ["eu", "us"]
    tab.click("#agents button.opener")
    assert tab.column("agents", "Site") == ["eu2 agents", "eu-0", "eu-1", "us2 agents"]


def test_events_stand_on_a_time_line_with_the_latest_first(tab, show, server):
    shop = Experiment(server, arms=["a", "<b>", "c"], reward=BINARY)
    shop.report("lima", [2000] * 3, [0.5, 0.25, 0.25])
    show(shop)
    shop.revise(pause_arms=["<b>"])
    expect(tab["#events .badge"]).to_have_text(["revision", "winner"])
    assert "'<b>'" in tab.text("#events li:first-child") and tab["#events b"].count() == 0
