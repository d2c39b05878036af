"""Operating a fleet from the dashboard in real Chromium: outages, tokens, searching, phones and the keyboard."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.servers import eventually
from tests.support.services import report
from tests.support.staging import Experiment, staged_server

pytestmark = pytest.mark.slow

API = "**/v1/**"


@pytest.fixture
def tab(tab):
    tab.without_charts()
    return tab


@pytest.fixture
def timed_tab(browser):
    """Its clock moves only when the test says so."""
    with browser.new_context() as context:
        context.clock.install(time=0)
        context.clock.pause_at(1000)
        yield Tab(context)


def running(server, name=None, **keys):
    experiment = Experiment(server, name, arms=["a", "b"], **keys)
    for seq in (1, 2):
        experiment.report("lima", [200 * seq] * 2, [0.5, 0.25])
    return experiment


def test_a_stall_brings_a_banner_within_five_seconds_and_polling_resumes_as_it_ends(timed_tab, server):
    shop, held, clock = running(server), [], timed_tab.page.clock
    timed_tab.without_charts()
    timed_tab.go(shop.page)
    expect(timed_tab["#updated"]).to_contain_text("Updated")
    timed_tab.page.route(API, lambda route: held.append(route), times=1)
    clock.run_for(5000)
    assert timed_tab["#trouble"].is_visible() and "slow to answer. What you see is from" in timed_tab.text("#trouble")
    clock.run_for(15_000)
    eventually(lambda: timed_tab.run("true") and held)[0].continue_()
    expect(timed_tab["#trouble"]).to_be_hidden()
    shop.report("lima", [4000, 1000], [0.5, 0.25])
    clock.run_for(2500)
    expect(timed_tab["#totals .figure"].first).to_have_text("5,000")


def test_an_untouched_page_updates_every_15_seconds_and_speeds_up_once_it_is_touched(timed_tab, server):
    page, updated = timed_tab.page, timed_tab["#updated"]
    page.add_init_script("const ask = fetch; window.asked = 0; window.fetch = (...all) => (asked++, ask(...all))")

    def updates_after(milliseconds):
        text, asked = updated.inner_text(), timed_tab.run("asked")
        page.clock.run_for(milliseconds - 1)
        assert timed_tab.run("asked") == asked
        page.clock.run_for(1)
        expect(updated).not_to_have_text(text)

    timed_tab.without_charts()
    timed_tab.go(running(server).page)
    expect(updated).to_contain_text("Updated")
    first = updated.inner_text()
    page.clock.fast_forward(600_000)
    expect(updated).not_to_have_text(first)
    updates_after(15_000)
    page.keyboard.press("Shift")
    updates_after(15_000)
    updates_after(1500)


def test_the_address_and_the_page_agree_during_an_outage(tab, show, server):
    first, second = running(server), running(server)
    show(first)
    tab.page.route(API, lambda route: route.abort())
    expect(tab["#trouble"]).to_contain_text("cannot be reached. What you see is from")
    tab.go(second.page)
    expect(tab["h1:visible"]).to_have_text(second.name)
    expect(tab["#trouble"]).to_have_text("The server cannot be reached. Trying again…")
    assert tab["#verdict"].is_hidden() and tab.page.title().startswith(second.name)
    tab.page.unroute(API)
    expect(tab["#experiment h1:visible"]).to_have_text(second.name)
    expect(tab["#trouble"]).to_be_hidden()


def test_a_search_above_the_table_finds_an_agent_beyond_the_first_thousand(tab, show, server):
    fleet = Experiment(server, arms=2, agents=[f"edge-{i}" for i in range(1500)], sync={"mode": "live"})
    fleet.report("edge-1234", [70, 7], [1, 1])
    show(fleet)
    search = tab.page.get_by_label("Find agents by name")
    assert search.bounding_box()["y"] < tab["#agents table"].bounding_box()["y"]
    assert tab.rows("agents")[-1]["Agent"] == "500 more, not listed"
    search.fill("EDGE-1234")
    expect(tab["#agents tbody th"]).to_have_text("edge-1234")
    assert tab.column("agents", "Decisions") == ["77"] and "1,499 agents are absent: edge-0" in tab.text("#notices")
    search.fill("nobody")
    expect(tab["#agents tbody"]).to_have_text("No match")


def test_a_mistyped_token_keeps_the_working_one_and_a_revoked_one_is_called_so(new_tab):
    def enter(token, answer):
        expect(tab["#secret"]).to_be_focused()
        tab.page.keyboard.type(token + "\n")
        expect(tab.page.get_by_text(answer).first).to_be_visible()

    tab = new_tab
    with staged_server(admin_token="the-admins-token") as server:
        mine, other = Experiment(server, arms=2), Experiment(server, arms=2)
        reader = server.post(mine.path + "/tokens", json={"role": "read"}).json()
        tab.go(mine.page)
        enter("wrong", "does not know that token")
        enter(reader["token"], "Waiting for agents")
        expect(tab["header.top"].get_by_role("button", name="Sign out")).to_be_in_viewport()

        tab.click("#change")
        enter("mistyped", "You are still signed in")
        tab.click("#cancel")
        expect(tab["#experiment h1:visible"]).to_have_text(mine.name)
        tab.go(other.page)
        expect(tab["#refusal"]).to_have_text("Your token does not open this page.")
        enter("mistyped", "You are still signed in")
        tab.go(mine.page)
        expect(tab["#experiment h1:visible"]).to_have_text(mine.name)

        server.delete(f"/v1/tokens/{reader['id']}").raise_for_status()
        expect(tab["#refusal"]).to_contain_text("Your token has been revoked")


def test_a_chart_script_that_fails_to_load_is_tried_again(new_tab, server):
    new_tab.page.route("**/plotly.min.js", lambda route: route.abort(), times=1)
    new_tab.go(running(server).page)
    assert new_tab.series("estimates")["a"] == [0.5, 0.5]
    assert sum(url.endswith("plotly.min.js") for url in new_tab.requests) == 2


def test_on_a_phone_every_column_is_in_sight(tab, show, server):
    shop = running(server, reward={"kind": "binary"}, verdict={"control": "b"})
    in_sight = """cells => cells.filter(cell => {
        const box = cell.getBoundingClientRect();
        return box.width > 0 && box.right <= innerWidth && cell.scrollWidth <= cell.clientWidth + 1;
    }).map(cell => cell.dataset.title)"""
    tab.page.set_viewport_size({"width": 360, "height": 740})
    show(shop)
    for card, wanted in (("arms", {"Observed", "Share"}), ("agents", {"Decisions", "Down"}), ("control", {"Reading"})):
        titles = tab[f"#{card} tbody tr:first-child td"].evaluate_all(in_sight)
        assert titles == list(tab.rows(card)[0])[1:] and wanted <= set(titles)
    eventually(lambda: tab.run("document.documentElement.scrollWidth") <= 360)
    tab.click("nav a")
    assert len(tab.rows("experiments")[0]) == 1 + len(
        tab["#experiments tbody tr:first-child td"].evaluate_all(in_sight)
    )


def test_the_keyboards_focus_stays_on_its_experiment_as_the_list_changes(new_tab):
    with staged_server() as server:
        first, _, last = (Experiment(server, name, arms=2) for name in "bcd")
        new_tab.go(f"{first.server}/#/")
        new_tab["#experiments"].get_by_role("button", name="Decisions").click()
        new_tab["#experiments a[href='#/c']"].focus()
        Experiment(server, "a", arms=2)
        last.report("lima", [5, 5], [1, 1])
        expect(new_tab["#experiments a"]).to_have_text(["d", "a", "b", "c"])
        assert new_tab.run("document.activeElement.hash") == "#/c"


def test_a_quiet_agent_has_a_clock_time_for_its_last_sync(tab, show, server):
    shop = running(server)
    last = datetime.fromtimestamp(server.clock.now, UTC)
    server.clock.now += 600
    show(shop)
    [row] = tab.rows("agents")
    assert row["Agent"] == "limaabsent"
    assert row["Last sync"].startswith("10 min ago ") and row["Last sync"].endswith(f"{last:%H:%M:%S}")


def test_refused_requests_have_a_row_so_that_the_rows_add_up(tab, show, server):
    shop = running(server, agents=["lima"], sync={"mode": "live"})
    assert not server.post(f"{shop.path}/agents/stranger/sync", json=report(0)).is_success
    traffic = eventually(lambda: (status := shop.status())["other_traffic"]["bytes_down"] and status["traffic"])
    show(shop)
    assert tab.column("agents", "Agent") == ["lima", "Refused, or not yet reporting"]
    for title, key in (("Up", "bytes_up"), ("Down", "bytes_down")):
        assert sum(int(text.removesuffix(" B")) for text in tab.column("agents", title)) == traffic[key]


def test_sizes_and_shares_round_into_their_own_units(tab, show, server):
    show(running(server))
    sizes = tab.run(
        "import('./dashboard/common/format.js').then(f => [999.4, 999.6, 999949, 999950, 999999999].map(f.bytes))"
    )
    assert sizes == ["999 B", "1.0 kB", "999.9 kB", "1.0 MB", "1.0 GB"]
    shares = tab.run("import('./dashboard/common/format.js').then(f => [0, 0.0001, 0.9999, 1].map(f.share))")
    assert shares == ["0.0%", "<0.1%", ">99.9%", "100.0%"]


@pytest.mark.parametrize("address", ["#pricing", "#/pricing/", "#/pricing?since=nonsense"])
def test_an_address_as_people_type_it_opens_the_experiment(address, tab, server):
    pricing = Experiment(server, "pricing", arms=2)
    tab.go(f"{pricing.server}/#/no-such")
    expect(tab["#missing"]).to_be_visible()
    tab.go(f"{pricing.server}/{address}")
    expect(tab["#experiment h1:visible"]).to_have_text("pricing")
