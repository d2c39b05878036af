"""The panels that show only where an experiment uses them, in real Chromium."""

import shlex
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.servers import eventually
from tests.support.staging import Experiment, number

BINARY = {"kind": "binary"}


def amend(tab, experiment, spec=None, **keys):
    """The page gets the server's status with these keys in it."""

    def answer(route):
        status = route.fetch().json()
        route.fulfill(json=status | keys | {"spec": status["spec"] | (spec or {})})

    tab.page.route(f"**{experiment.path}?*", answer)


def running(server, name=None, arms=("a", "b"), **keys):
    experiment = Experiment(server, name, arms=arms, reward=BINARY, **keys)
    for seq in (1, 2):
        experiment.report("lima", [2000 * seq] * 2, [0.5, 0.25])
    return experiment


def test_a_simple_experiment_keeps_a_simple_page(tab, show, server):
    show(running(server))
    tab.series("syncs")
    cards = ["Arms", "Sites by arm", "Estimates", "Allocation", "Agents", "Bytes", "Syncs"]
    assert tab["#experiment h2:visible"].all_text_contents() == ["a wins", *cards]
    assert "ε" not in tab.text("#experiment") and tab["input[type=search]:visible"].count() == 0


def test_arms_are_compared_with_the_control_and_the_gain_is_stated(tab, show, server):
    rates = {"new": 0.6, "old": 0.4, "same": 0.4, "bad": 0.1}
    keys = {"verdict": {"control": "old", "confidence": 0.9}, "policy": {"name": "fixed", "weights": [5, 2, 2, 1]}}
    shop = Experiment(server, arms=list(rates), reward=BINARY, **keys)
    shop.play("lima", 6000, rates)
    show(shop)
    status = shop.status()
    rows = {row["Arm"].removesuffix("winner"): row for row in tab.rows("control")}
    assert {arm: row["Reading"] for arm, row in rows.items()} == {
        "new": "better",
        "same": "not told apart",
        "bad": "worse",
    }
    for each in status["comparisons"]:
        low, high = rows[each["arm"]]["Interval"].split(" to ")
        shown = number(rows[each["arm"]]["Difference"]), number(low) / 100, number(high)
        assert shown == pytest.approx([each[key] for key in ("difference", "low", "high")], abs=0.0005)
    assert f"Gain: {100 * status['gain']['value']:+.1f}\xa0pt" in tab.text("#gain")
    assert "90% intervals" in tab.text("#control") and "90% intervals" in tab.text("#arms")


def test_a_chosen_period_has_its_own_figures_and_charts_and_stays_in_the_address(tab, show, server):
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, sync={"interval": 3600})
    server.clock.now = start = server.clock.now // 60 * 60 + 60
    for seq, mean in enumerate([0.5, 0.5, 0.4, 0.35], 1):  # The last two hours' rates are 0.2.
        shop.report("lima", [1000 * seq, 100 * seq], [mean, 0.1], after=3600 * (seq > 1))
    show(shop)
    assert tab["#period"].is_hidden() and len(tab.series("estimates")["a"]) == 4
    tab["#chooser select"].select_option("Last hour")
    expect(tab["#period"]).to_contain_text("1,100 decisions")
    assert [*tab.rows("period")[0].values()] == ["awinner", "20.0%", "1,000", "90.9%"] and tab.page.url.endswith(
        "?since=1h"
    )
    eventually(lambda: tab.series("estimates")["a"] == [0.4, 0.35])

    tab["#chooser select"].select_option("Other…")
    for field, hours in (("from", 0), ("to", 2)):
        tab[f"#chooser [name={field}]"].fill(f"{datetime.fromtimestamp(start + 3600 * hours, UTC):%Y-%m-%dT%H:%M}")
    tab["#chooser"].get_by_role("button", name="Show").click()
    expect(tab["#period"]).to_contain_text("2,200 decisions")
    assert tab.rows("period")[0]["Mean"] == "35.0%" and tab.page.url.endswith(
        f"?since={start:.0f}&until={start + 7200:.0f}"
    )
    eventually(lambda: tab.series("estimates")["a"] == [0.5, 0.5, 0.4])


def test_revisions_are_listed_and_marked_on_the_charts(tab, show, server):
    shop, times = running(server), []
    show(shop)
    for change in ({"add_arms": ["c"], "set": {"policy.floor": 0.1}}, {"pause_arms": ["b"]}):
        shop.revise(**change)
        times.append(server.clock.now)
    expect(tab["#revisions tbody tr"]).to_have_count(2)
    assert tab.column("revisions", "Change") == ["Paused b.", "Added c. Set policy.floor = 0.1."]
    for card in ("estimates", "allocation"):
        expect(tab[f"#{card} .annotation-text"]).to_have_text(["2", "3"])
        assert tab.chart(card, "chart.layout.shapes.map(line => line.x0 / 1000)") == times


def test_an_overturned_winner_is_called_so(tab, show, server):
    shop = running(server)
    amend(tab, shop, outcome="changed", winner=None)
    show(shop)
    assert tab["#verdict header > *"].all_text_contents() == ["a leads", "The earlier winner no longer holds"]


def test_recent_estimates_stand_beside_lifetime_ones(tab, show, server):
    shop = running(server)
    amend(tab, shop, recent={"estimates": [0.1, 0.3], "counts": [200, 200]}, leader="b", winner=None)
    show(shop)
    assert [(row["Recent"], row["Lifetime"]) for row in tab.rows("arms")] == [("30.0%", "25.0%"), ("10.0%", "50.0%")]


def test_metrics_show_their_guardrails(tab, show, server):
    shop = running(server)
    errors = {"goal": "min", "limit": 0.05, "counts": [900, 800], "means": [0.01, 0.09], "breached": ["b"]}
    amend(
        tab, shop, {"metrics": {"errors": BINARY}}, metrics={"errors": errors | {"intervals": [[0, 0.02], [0.06, 0.1]]}}
    )
    show(shop)
    assert [(row["Mean"], row["Guardrail"]) for row in tab.rows("metrics")] == [
        ("9.0%", "past the limit"),
        ("1.0%", "within"),
    ]
    assert "Past the limit on errors: b." in tab.text("#notices") and "at most 5%" in tab.text("#metrics")


def test_each_kind_of_visitor_has_its_best_arm_marked(tab, show, server):
    shop = running(server)
    kinds = [("phone", "b", [0.1, 0.3]), ("desktop", "a", [0.6, 0.2]), (None, None, [None, 0.2])]
    categories = [{"feature": "device", "category": c, "decisions": 9, "best": b, "estimates": e} for c, b, e in kinds]
    amend(
        tab, shop, context={"categories": categories, "gain": {"value": 0.1, "low": 0.05, "high": 0.15, "against": "a"}}
    )
    show(shop)
    assert tab.column("context", "Visitor") == ["device phone", "device desktop", "device any other"]
    assert tab["#context td.best"].all_text_contents() == ["30.0%", "60.0%"]
    assert "Gain from context: +10.0\xa0pt" in tab.text("#context-gain")


def test_a_private_experiment_states_its_epsilon(tab, show, server):
    shop = running(server)
    amend(tab, shop, {"privacy": {"epsilon": 0.5}})
    show(shop)
    assert "private, ε = 0.5" in tab.text("#facts") and "Successes" not in tab.rows("arms")[0]


def test_an_advised_command_can_be_copied_and_keeps_a_name_in_one_word(tab, show, server):
    arm = "it's $(new); `really`"
    shop = running(server, arms=[arm, "b"])
    amend(tab, shop, commands=[shlex.join(["fedbandit", "revise", shop.name, "--finish", arm])])
    show(shop)
    tab["#verdict"].get_by_role("button", name="Copy").click()
    copied = tab.run("navigator.clipboard.readText()")
    assert shlex.split(copied) == ["fedbandit", "revise", shop.name, "--finish", arm, "--server", shop.server]

    waiting = Experiment(server, arms=2, agents=[arm], sync={"mode": "live"})
    tab.go(waiting.page)
    expect(tab["#verdict"]).to_contain_text("Waiting for agents")
    assert shlex.split(tab.text("#verdict pre"))[:5] == ["fedbandit", "agent", "FILE", "--name", arm]
