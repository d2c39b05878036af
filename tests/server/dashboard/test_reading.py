"""Reading an experiment in real Chromium: the page says nothing that the figures do not."""

import colorsys
import re
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.servers import eventually
from tests.support.staging import ROUNDING, Experiment, number

pytestmark = pytest.mark.slow

BINARY, LATENCY = {"kind": "binary"}, {"goal": "min"}
PHONE = {"width": 360, "height": 740}
MARKUP = "<img src=x onerror=alert(1)>"
_PIXELS = "Object.fromEntries(chart.data.map(line => [line.name, chart._fullLayout.yaxis.d2p(line.y.at(-1))]))"


def marked(tab):
    """The outlined cells of the heat map, as site and arm."""
    where = (
        "cell => [cell.parentElement.cells[0].textContent, cell.closest('table').rows[0].cells[cell.cellIndex].title]"
    )
    return tab["#sites td.best, #sites td.favoured"].evaluate_all(f"cells => cells.map({where})")


def heights(tab):
    """Where each line of the estimates ends, in pixels from the top."""
    return tab.chart("estimates", _PIXELS)


def test_its_figures_are_the_apis_names_stay_text_and_nothing_comes_from_another_host(tab, show, server):
    rates = {MARKUP: 0.8, "<b>plain</b>": 0.4, "third": 0.2}
    shop = Experiment(
        server, arms=list(rates), agents=["berlin", MARKUP, "quiet"], reward=BINARY, policy={"floor": 0.2}
    )
    shop.play("berlin", 1500, rates)
    show(shop)
    shop.revise(add_arms=["<i>late</i>"], retire_arms=["<i>late</i>"])
    shop.play(MARKUP, 1500, rates)
    status = shop.status()
    expect(tab["#totals .figure"].nth(2)).to_have_text(f"{status['traffic']['syncs']:,}")
    expect(tab["#totals .figure"].first).to_have_text("3,000")

    assert status["winner"] == MARKUP and status["message"].partition(": `")[0] in tab.text("#verdict")
    assert tab.column("arms", "Arm")[:3] == [MARKUP + "winner", "<b>plain</b>beaten", "thirdbeaten"]
    for i, row in enumerate(tab.rows("arms")[:3]):
        assert number(row["Observed"]) == status["view"]["counts"][i]
        assert number(row["Rate"]) == pytest.approx(status["estimates"][i], abs=ROUNDING)
        assert number(row["Share"]) == pytest.approx(status["shares"][i], abs=ROUNDING)
        assert [*map(number, row["Interval"].split(" to "))] == pytest.approx(status["intervals"][i], abs=ROUNDING)
    assert (tab.rows("agents")[0]["Agent"], tab.rows("agents")[0]["Last sync"]) == ("quietabsent", "never")
    assert [*map(number, tab.column("agents", "Syncs"))] == [agent["traffic"]["syncs"] for agent in status["agents"]]
    eventually(lambda: tab.series("syncs")["syncs"][-1] == status["traffic"]["syncs"])

    tab["#estimates .js-plotly-plot"].hover()
    expect(tab["#estimates .hoverlayer"]).to_contain_text("<b>plain</b>")
    assert MARKUP in tab.text("#sites") and "<i>late</i>" in tab.text("#revisions")
    assert tab["main img, main b, main i"].count() == 0 and not tab.faults
    assert all(url.startswith(shop.server + "/") for url in tab.requests)


def test_a_site_that_has_all_but_left_the_leader_is_marked_and_named(tab, show, server):
    own = Experiment(server, arms=["a", "b", "c"], objective="personal", reward=BINARY)
    for site in ("berlin", "boston"):
        own.report(site, [4000, 150, 150], [0.8, 0.3, 0.1])
    own.report("lima", [1, 1, 998], [0, 0, 0.7])
    show(own)
    assert own.status()["leader"] == "a" and marked(tab)[0] == ["lima", "c"]
    assert "c at lima" in tab.text("#sites p")


def test_an_arm_that_is_fast_at_one_site_alone_is_shown_and_every_arm_can_be_reached(tab, show, server):
    arms = [f"mirror-{i}" for i in range(16)]
    mirrors = Experiment(server, arms=arms, reward=LATENCY)
    for site in ["lima", *(f"site-{i}" for i in range(11)), "zagreb"]:
        means = [100.0 + i for i in range(15)] + [10 if site == "zagreb" else 900]
        for seq in (1, 2):
            mirrors.report(site, [100 * seq] * 16, means, noise=0.1)
    show(mirrors)
    assert marked(tab) == [["zagreb", "mirror-15"]] and "mirror-15 at zagreb" in tab.text("#sites p")
    seen = set(tab.rows("sites")[0])
    tab["#sites"].get_by_label("Next arms").click()
    expect(tab["#sites thead .cell"]).to_have_count(4)
    assert seen | set(tab.rows("sites")[0]) == {"Site", *arms}

    assert "mirror-15" not in tab.series("estimates")
    tab["#arms"].get_by_label("Next arms").click()
    tab.page.get_by_label("Add mirror-15 to the charts").click()
    eventually(lambda: {"mirror-0", "mirror-15"} <= set(tab.series("estimates")))


def test_identical_sites_are_not_marked(tab, show, server):
    """With 300 sites of ten equal arms, several cells are three standard errors ahead of the leader's by chance."""
    same, random = Experiment(server, arms=10, reward=BINARY), np.random.default_rng(0)
    rates = random.binomial(400, 0.3, (300, 10)) / 400
    for site, own in enumerate(rates):
        same.report(f"site-{site}", [400] * 10, own.tolist(), after=0)
    assert (rates - rates[:, [int(same.status()["leader"])]] > 3 * np.sqrt(2 * 0.21 / 400)).any()
    show(same)
    assert marked(tab) == [] and "No site is clearly better off" in tab.text("#sites p")


def test_small_latencies_can_be_read_beside_a_large_one(tab, show, server):
    means = [0.021, 0.034, 0.048, 5]
    mirrors = Experiment(server, arms=["a", "b", "c", "slow"], reward=LATENCY)
    for seq in range(1, 4):
        for site in "xyz":
            mirrors.report(site, [200 * seq] * 4, means, noise=0.1)
    show(mirrors)
    assert [[number(row[arm]) for arm in ("a", "b", "c", "slow")] for row in tab.rows("sites")] == [means] * 3
    assert [*map(number, tab.column("arms", "Estimate"))] == means
    cells = tab["#sites tbody tr:first-child td"]
    blues = cells.evaluate_all("cells => cells.map(cell => parseInt(cell.style.getPropertyValue('--strength')))")
    assert all(stronger - weaker >= 15 for stronger, weaker in pairwise(blues))
    dots = [dot.bounding_box()["x"] for dot in tab["#arms .dot"].all()]
    assert dots[1] - dots[0] > 10 and dots[2] - dots[1] > 10 and tab["#arms .beyond"].count() == 1
    assert all(lower - upper > 8 for lower, upper in pairwise(heights(tab).values()))
    assert "logarithmic" in tab.text("#estimates p.quiet")

    tab["#estimates .legend"].get_by_text("slow").click()
    eventually(lambda: "slow" not in heights(tab))
    assert all(lower - upper > 50 for lower, upper in pairwise(heights(tab).values()))


def test_a_zoom_outlasts_updates_until_it_is_reset(tab, show, server):
    pair = Experiment(server, arms=["a", "b"])
    for seq in range(1, 6):
        pair.report("x", [200 * seq] * 2, [1, 2])
    show(pair)
    whole = tab.chart("estimates", "chart.layout.yaxis.range")
    for x, y, press in ((50, 5, tab.page.mouse.down), (300, 60, tab.page.mouse.up)):
        tab["#estimates .nsewdrag"].hover(position={"x": x, "y": y}, force=True)
        press()
    expect(tab["#estimates .unzoom"]).to_be_visible()
    zoomed = tab.chart("estimates", "chart.layout.yaxis.range")
    pair.report("x", [2000] * 2, [1, 2])
    eventually(lambda: len(tab.series("estimates")["a"]) == 6)
    assert tab.chart("estimates", "chart.layout.yaxis.range") == zoomed and zoomed[0] > 1.5
    tab.click("#estimates .unzoom")
    eventually(lambda: tab.chart("estimates", "chart.layout.yaxis.range") == whole)


def test_one_early_click_on_a_new_arm_does_not_flatten_the_chart(tab, show, server):
    clicks = Experiment(server, arms=["a", "b"], reward=BINARY)
    for seq in range(1, 6):
        clicks.report("x", [10_000 * seq] * 2, [0.012, 0.015])
    clicks.revise(add_arms=["new"])
    for count in (1, 20, 150):
        clicks.report("x", [50_000 + count, 50_000, count], [0.012, 0.015, 1 / count])
    show(clicks)
    assert max(filter(None, tab.series("estimates")["new"])) == 1
    assert heights(tab)["a"] - heights(tab)["b"] > 100


def test_the_split_is_steady_through_syncs_in_turn_a_pause_and_a_readmission(tab, show, server):
    split, rounds = Experiment(server, arms=["a", "b", "c"], objective="personal", sync={"interval": 3}), [0] * 3

    def take_turns(times, sites=range(3)):
        for site in [*sites] * times:
            rounds[site] += 1
            split.report(str(site), [rounds[site] * (900 if arm == site else 50) for arm in range(3)], [1] * 3)

    take_turns(6)
    pause = server.clock.now
    server.clock.now += 600
    take_turns(6)
    removal = server.clock.now
    split.revise(remove_agents=["2"])
    take_turns(1, [0, 1])
    rounds[2] += 1  # It has gone on deciding.
    since = server.clock.now
    split.revise(admit_agents=["2"])
    take_turns(4)
    show(split)
    shares = np.array([tab.series("allocation")[arm] for arm in "abc"]).T
    times = np.array(tab.chart("allocation", "chart.data[0].x.map(time => time / 1000)"))
    assert (
        shares[times == pause].tolist() == [[0, 0, 0]] and tab.chart("allocation", "chart.data[0].line.shape") == "hv"
    )
    for with_all_three in (times < pause, (times > pause) & (times < removal), times > since):
        assert shares[with_all_three & (times >= times[2])] == pytest.approx(1 / 3, abs=0.07)
        assert with_all_three.sum() >= 5

    show(split, f"?since={since}")
    assert [*map(number, tab.column("period", "Share"))] == pytest.approx([1 / 3] * 3, abs=0.1)


def test_sites_that_tell_of_a_pause_in_turn_do_not_seem_to_trade_traffic(tab, show, server):
    """Each makes 1,000 decisions a second, but for 15 s in the middle, and goes on syncing every 3 s."""
    split = Experiment(server, arms=["a", "b", "c"], objective="personal", sync={"interval": 3})
    for second in range(1, 61):
        site, made = second % 3, 1000 * (min(second, 20) + max(0, second - 35))
        split.report(str(site), [made * (arm == site) for arm in range(3)], [1] * 3)
    show(split)
    shares = np.array([tab.series("allocation")[arm] for arm in "abc"]).T[6:]
    gap = ~shares.any(-1)
    assert 10 <= gap.sum() <= 15 and shares[~gap] == pytest.approx(1 / 3, abs=0.05)


def test_arms_in_play_come_first_and_retired_ones_are_marked(tab, show, server):
    old = [f"old-{i}" for i in range(8)]
    renewed = Experiment(server, arms=old)
    renewed.report("x", [500] * 8, [9] * 8)
    renewed.revise(add_arms=["new-1", "new-2"], retire_arms=old)
    for seq in (1, 2):
        renewed.report("x", [500] * 8 + [200 * seq] * 2, [9] * 8 + [1, 1.01])
    show(renewed)
    assert tab.column("arms", "Arm") == ["new-2leader", "new-1", *(f"{arm}retired" for arm in old)]
    assert list(tab.series("estimates"))[:2] == ["new-2", "new-1"] and tab.series("estimates")["new-2"][-1] == 1.01
    assert tab["#estimates .legend button"].all_text_contents()[1:3] == ["new-1", "old-0retired"]
    assert list(tab.rows("sites")[0])[1:4] == ["new-2", "new-1", "old-0retired"]


@pytest.mark.parametrize("size", [{"width": 1280, "height": 900}, PHONE], ids=["desktop", "phone"])
def test_names_that_differ_only_in_their_last_words_can_be_told_apart(size, tab, show, server):
    arms = [f"Checkout page with the new one-step address form, variant {end}" for end in ("one", "two", "three")]
    sites = [f"storefront-production-europe-west-availability-zone-{end}" for end in "ab"]
    long = Experiment(server, arms=arms)
    for site in sites * 2:
        long.report(site, [500] * 3, [3, 2, 1])
    tab.page.set_viewport_size(size)
    show(long)
    assert list(tab.series("estimates")) == list(tab.rows("sites")[0])[1:] == ["…one", "…two", "…three"]
    for where, names in (("#arms", arms), ("#estimates", arms), ("#agents", sites), ("#sites tbody", sites)):
        labels = tab[f"{where} .label"]
        assert labels.all_text_contents() == names
        whole = (
            "label => label.scrollWidth <= label.clientWidth + 1 && label.getBoundingClientRect().right <= innerWidth"
        )
        assert labels.evaluate_all(f"labels => labels.every({whole})")
    eventually(lambda: tab.run("document.documentElement.scrollWidth") <= size["width"])


def test_clicks_are_not_confused_with_impressions_and_rates_are_in_per_cent(tab, show, server):
    clicks = Experiment(server, arms=["a", "b"], reward=BINARY)
    clicks.report("x", [60_767, 14_254], [810 / 60_767, 0.01])
    show(clicks)
    first = tab.rows("arms")[0]
    assert [first[title] for title in ("Rate", "Observed", "Successes", "Share")] == ["1.33%", "60,767", "810", "81.0%"]
    assert tab.rows("sites")[0]["a"] == "1.33%" and not re.search(
        r"\d rewards|Rewards", tab.text("#totals") + tab.text("#arms")
    )


def test_rounding_never_makes_clear_intervals_touch(tab, show, server):
    close = Experiment(server, arms=["a", "b"])
    close.report("x", [1000, 1000], [5, 5])
    (low, high), _ = close.status()["intervals"]
    close.report("x", [1000, 1000], [5, 5 - (high - low) - 0.0002])
    show(close)
    (lower_of_best, _), (_, upper_of_other) = (
        map(number, text.split(" to ")) for text in tab.column("arms", "Interval")
    )
    assert close.status()["winner"] == "a" and lower_of_best > upper_of_other


def test_one_arm_in_play_is_not_too_early_to_stop(tab, show, server):
    alone = Experiment(server, arms=["a", "b", "c"])
    alone.report("x", [200] * 3, [1, 2, 3])
    alone.revise(retire_arms=["b"], pause_arms=["c"])
    show(alone)
    assert tab["#verdict header > *"].all_text_contents() == ["a is the only arm in play", "Nothing to compare"]


def test_the_caption_says_how_the_rows_are_ordered(tab, show, server):
    three = Experiment(server, arms=["a", "b", "c"])
    three.report("x", [10, 30, 20], [3, 2, 1])
    show(three)
    for caption, order in (
        ("Best first", "abc"),
        ("By observed, highest first", "bca"),
        ("By observed, lowest", "acb"),
    ):
        assert tab.text("#arms p").startswith(caption) and "".join(arm[0] for arm in tab.column("arms", "Arm")) == order
        tab["#arms"].get_by_role("button", name="Observed").click()
    assert tab.text("#arms p").startswith("Best first")


def test_arms_that_are_named_for_colours_are_drawn_in_them(tab, show, server):
    hues = {"red": 0, "Green button": 130, "dark-blue": 215}
    buttons = Experiment(server, arms=["shredder", *hues])
    for seq in (1, 2):
        buttons.report("x", [200 * seq] * 4, [4, 3, 2, 1])
    show(buttons)
    colours = tab.chart("estimates", "Object.fromEntries(chart.data.map(line => [line.name, line.line.color]))")
    drawn = {arm: 360 * colorsys.rgb_to_hsv(*bytes.fromhex(colour[1:]))[0] for arm, colour in colours.items()}
    assert {arm: drawn[arm] for arm in hues} == pytest.approx(hues, abs=15) and len(set(colours.values())) == 4
