"""Figures and words that could mislead, in real Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from fedbandit import Agent
from tests.support.staging import Experiment, number

pytestmark = pytest.mark.slow

BINARY = {"kind": "binary"}
STRENGTHS = "cells => cells.map(cell => parseInt(cell.style.getPropertyValue('--strength')))"


def test_a_quarter_hour_of_thinned_history_is_widened_to_the_points_around_it(tab, show, server):
    """Every ten minutes for four days bring 100 decisions. The rate is 10% on the first two days, and then 50%."""
    days, start = Experiment(server, arms=["a", "b"], reward=BINARY, sync={"interval": 600}), server.clock.now
    for step in range(1, 4 * 144 + 1):
        days.report("lima", [90 * step, 10 * step], [0.1 + 0.4 * max(0, step - 288) / step, 0.0], after=600)
    quarters = [{"since": start + 86_400 + 900 * i, "until": start + 86_400 + 900 * (i + 1)} for i in range(40)]
    for asked in quarters:
        found = days.status(**asked)["period"]
        assert found["since"] <= asked["since"] and asked["until"] <= found["until"] and found["widened"]
        assert found["decisions"] == (found["until"] - found["since"]) / 6 and found["means"][0] == pytest.approx(0.1)
    show(days, "?since={since:.0f}&until={until:.0f}".format(**quarters[1]))
    expect(tab["#period"]).to_contain_text("widened to the points of the history around it")
    assert tab.column("period", "Arm") == ["a", "b"] and number(tab.rows("period")[0]["Mean"]) == 0.1
    assert "winner" in tab.text("#arms")


def test_noise_takes_no_private_rate_past_its_bounds(tab, show, server):
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, privacy={"epsilon": 0.5})
    shop.report("lima", [46, 50], [-0.0435, 1.02])
    show(shop)
    assert [number(tab.rows("sites")[0][arm]) for arm in "ab"] == [0, 1]


def test_the_warning_of_a_guardrail_lasts_and_its_command_resumes_all_arms(tab, show, server):
    errors = BINARY | {"goal": "min", "limit": 0.05}
    shop = Experiment(server, arms=["a", "b", "c"], reward=BINARY, policy={"name": "fixed"}, metrics={"errors": errors})
    with Agent(shop.server, shop.name, "lima") as site:
        for _ in range(30):
            server.clock.now += 3600
            for _ in range(600):
                decision = site.decide()
                site.reward(decision.id, decision.arm != "a")
                site.reward(decision.id, decision.arm != "a", metric="errors")
            site.sync()
    show(shop)
    assert "--resume-arm b --resume-arm c" in tab.text("#notices pre") and "Safe" not in tab.text("#verdict")


def test_it_is_not_safe_to_stop_where_a_number_tells_who_wants_which_arm(tab, show, server):
    shop, luck = Experiment(server, arms=["a", "b"], reward=BINARY, context={"age": "number"}), np.random.default_rng(0)
    with Agent(shop.server, shop.name, "lima") as site:
        for age in luck.uniform(20, 80, 6000).tolist():
            decision = site.decide(context={"age": age})
            site.reward(decision.id, (decision.arm == "a") == (age > 35))
    show(shop)
    assert tab["#verdict header > *"].all_text_contents() == ["a wins", "Other arms lead for some visitors"]


def test_the_cost_of_the_floor_is_not_held_against_the_context(tab, show, server):
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, policy={"floor": 0.2}, context={"age": "number"})
    with Agent(shop.server, shop.name, "lima") as site:
        for visitor in range(4000):
            decision = site.decide(context={"age": visitor % 50})
            site.reward(decision.id, decision.arm == "a" and visitor % 7 > 0)
    show(shop)
    assert shop.status()["context"]["gain"]["high"] < 0 and "worse" not in tab.text("#context-gain")


def test_the_second_page_of_the_heat_map_keeps_the_scale_of_the_first(tab, show, server):
    many = Experiment(server, arms=16)
    many.report("lima", [100] * 16, [16.0 - i for i in range(16)], noise=0.01)
    show(many)
    first = tab["#sites tbody td"].evaluate_all(STRENGTHS)
    tab["#sites"].get_by_label("Next arms").click()
    expect(tab["#sites thead .cell"]).to_have_count(4)
    assert max(tab["#sites tbody td"].evaluate_all(STRENGTHS)) <= min(first) < 30


def test_a_site_with_little_traffic_has_an_allocation(tab, show, server):
    """It syncs every 5 seconds, and decides once a minute."""
    quiet = Experiment(server, arms=["a", "b"], sync={"interval": 5})
    for sync in range(12, 200):
        made = sync // 12
        quiet.report("lima", [3 * made, made], [2, 1], after=5)
    show(quiet)
    assert tab.series("allocation")["a"] == pytest.approx([0.75] * 188)


def test_the_list_does_not_count_an_absent_agent_as_reporting(tab, server):
    shop = Experiment(server, "half-gone", arms=2)
    shop.report("lima", [5, 5], [1, 1])
    shop.report("quito", [5, 5], [1, 1], after=3600)
    tab.go(f"{shop.server}/#/")
    [row] = (row for row in tab.rows("experiments") if row["Experiment"] == shop.name)
    assert (row["Reporting"], row["Absent"]) == ("1", "1")


def test_sites_that_all_agree_are_not_said_to_differ(tab, show, server):
    own = Experiment(server, arms=["a", "b"], objective="personal", reward=BINARY)
    for site in ("lima", "quito"):
        own.report(site, [900, 100], [0.8, 0.3])
    show(own)
    assert "all do best with 'a'" in tab.text("#verdict") and "every site does best with a" in tab.text("#sites p")
