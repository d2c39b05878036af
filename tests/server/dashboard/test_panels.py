"""The panels that show only where an experiment uses them, in real Chromium."""

import shlex
import subprocess
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from fedbandit import Agent
from fedbandit_agent.site.clock import SiteClock
from tests.support.commands import command
from tests.support.servers import eventually
from tests.support.staging import ROUNDING, Experiment, number, play

pytestmark = pytest.mark.slow

BINARY = {"kind": "binary"}


def running(server, name=None, arms=("a", "b"), **keys):
    experiment = Experiment(server, name, arms=arms, reward=BINARY, **keys)
    for seq in (1, 2):
        experiment.report("lima", [2000 * seq] * 2, [0.5, 0.25])
    return experiment


def test_a_simple_experiment_keeps_a_simple_page(tab, show, server):
    show(running(server))
    tab.series("syncs")
    cards = [
        "Against the leader, a",
        "Arms",
        "Sites by arm",
        "Estimates",
        "Allocation",
        "Events",
        "Agents",
        "Bytes",
        "Syncs",
    ]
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
        assert shown == pytest.approx([each[key] for key in ("difference", "low", "high")], abs=ROUNDING)
    assert number(tab.text("#gain strong").removeprefix("Gain: ")) == pytest.approx(
        status["gain"]["value"], abs=ROUNDING
    )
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
    assert [*tab.rows("period")[0].values()] == ["a", "20.0%", "1,000", "90.9%"] and tab.page.url.endswith("?since=1h")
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


def test_an_overturned_winner_is_called_so_and_recent_estimates_stand_beside_lifetime_ones(
    tab, show, server, monkeypatch
):
    monkeypatch.setattr("fedbandit_agent.site.site.SiteClock", lambda: SiteClock(server.clock))
    keys = {"reward": BINARY | {"half_life": 60}, "policy": {"floor": 0.25}}
    shop = Experiment(server, arms=["a", "b"], **keys)
    with Agent(shop.server, shop.name, "lima") as site:
        for rates, outcome in (({"a": 0.8, "b": 0.3}, "winner"), ({"a": 0.1, "b": 0.7}, "changed")):
            server.clock.now += 1200  # After twenty half-lives, no earlier reward is recent.
            for _ in range(100):
                server.clock.now += 30
                play(site, 50 if outcome == "changed" else 1000, rates)
                site.sync()
                if (status := shop.status())["outcome"] == outcome:
                    break
        show(shop)
        assert tab["#verdict header > *"].all_text_contents() == ["b leads", "The earlier winner no longer holds"]
        for title, values in (("Recent", status["recent"]["estimates"]), ("Lifetime", status["view"]["estimates"])):
            assert [*map(number, tab.column("arms", title))] == pytest.approx(values[::-1], abs=ROUNDING)
        recent, lifetime = (tab.series(card)["a"][-1] for card in ("recent", "estimates"))
        assert recent == status["recent"]["estimates"][0] < 0.4 and lifetime > 0.6


def test_a_guardrail_shows_its_limit_and_why_it_paused_an_arm(tab, show, server):
    errors = BINARY | {"goal": "min", "limit": 0.05}
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, policy={"name": "fixed"}, metrics={"errors": errors})
    with Agent(shop.server, shop.name, "lima") as site:
        for _ in range(1500):
            decision = site.decide()
            site.reward(decision.id, decision.arm == "b")
            site.reward(decision.id, decision.arm == "b", metric="errors")
    status = shop.status()
    show(shop)
    first = tab.rows("metrics")[0]
    assert (first["Arm"], first["Guardrail"]) == ("bpaused", "past the limit") and number(first["Mean"]) > 0.95
    assert [*map(number, tab.column("metrics", "Observed"))] == status["metrics"]["errors"]["counts"][::-1]
    decimals = len(first["Mean"].removesuffix("%").partition(".")[2])  # They depend on the table's smallest figure.
    assert tab.rows("metrics")[1]["Guardrail"] == "within" and f"at most {0.05:.{decimals}%}" in tab.text("#metrics")
    assert "past the limit" in tab.text("#notices") and "--resume-arm b" in tab.text("#notices pre")
    assert tab.column("revisions", "Change")[0].startswith("Paused b. 'b' is past the guardrail 'errors'")


def test_each_kind_of_visitor_has_its_best_arm_marked(tab, show, server):
    suits = {"phone": "b", "desktop": "a", "watch": "a"}
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, context={"device": ["phone", "desktop"]})
    with Agent(shop.server, shop.name, "lima") as site:
        for device in [*suits] * 300:
            decision = site.decide(context={"device": device})
            site.reward(decision.id, decision.arm == suits[device])
    gain = shop.status()["context"]["gain"]
    show(shop)
    assert tab.column("context", "Visitor") == ["device phone", "device desktop", "device any other"]
    arm = "cell => cell.closest('table').rows[0].cells[cell.cellIndex].title"
    assert tab["#context td.best"].evaluate_all(f"cells => cells.map({arm})") == [*suits.values()]
    shown = tab.text("#context-gain strong").removeprefix("Gain from context: ")
    assert number(shown) == pytest.approx(gain["value"], abs=ROUNDING)
    assert tab.text("#verdict .badge") == "Other arms lead for some visitors"


def test_a_private_experiment_states_its_epsilon_and_its_batches_do_not_swing_the_shares(tab, show, server):
    shop = Experiment(server, arms=["a", "b"], reward=BINARY, privacy={"epsilon": 0.5})
    for counts in ([8000, 8000], [9200, 8000], [9200, 9200], [10_500, 9200]):
        shop.report("lima", counts, [0.5, 0.25])
    show(shop)
    assert "private, ε = 0.5" in tab.text("#facts") and "Successes" not in tab.rows("arms")[0]
    assert tab.series("allocation")["a"] == pytest.approx([0.5] * 4, abs=0.04)


@pytest.mark.parametrize("name", ["shop", "-shop"])
def test_an_advised_command_can_be_copied_into_a_shell_and_does_what_it_says(name, tab, show, server):
    arm = "it's $HOME; `echo` new"
    shop = running(server, name, arms=[arm, "b"])
    show(shop)
    tab["#verdict"].get_by_role("button", name="Copy").click()
    program, _, rest = tab.run("navigator.clipboard.readText()").partition(" ")
    assert program == "fedbandit"
    subprocess.run(f"{shlex.join(command())} {rest}", shell=True, check=True, timeout=120)
    expect(tab["#verdict h2"]).to_have_text(f"Finished on {arm}")


def test_the_command_that_starts_an_agent_keeps_its_name_in_one_word(tab, server):
    waiting = Experiment(server, arms=2, agents=["lima's $shop"], sync={"mode": "live"})
    tab.go(waiting.page)
    expect(tab["#verdict"]).to_contain_text("Waiting for agents")
    assert shlex.split(tab.text("#verdict pre"))[:5] == ["fedbandit", "agent", "FILE", "--name", "lima's $shop"]
