"""Links, Back, tokens, outages and restores in real Chromium, and what an idle page fetches."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.servers import eventually
from tests.support.services import report
from tests.support.staging import Experiment, staged_server

pytestmark = pytest.mark.slow

API, ADMIN = "**/v1/**", "the-admins-token"


def hourly(server, name=None):
    """Six reports of 1,100 decisions each, an hour apart."""
    shop = Experiment(server, name, arms=["a", "b"], sync={"interval": 3600})
    for seq in range(1, 7):
        shop.report("lima", [1000 * seq, 100 * seq], [2, 1], after=3600)
    return shop


def test_a_link_may_have_an_age_a_time_in_rfc_3339_or_only_an_end(tab, show, server):
    shop, now = hourly(server), datetime.fromtimestamp(server.clock.now, UTC)
    earlier = (now - timedelta(hours=4)).astimezone(timezone(timedelta(hours=2))).isoformat()
    for query, decisions, menu in (
        ("since=2h", "2,200", "Last 2h"),
        (f"since={earlier}", "4,400", "Other…"),
        (f"since={earlier}&until={now - timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}", "3,300", "Other…"),
        ("until=1h", "5,500", "Other…"),
    ):
        show(shop, f"?{query}")
        expect(tab["#period"]).to_contain_text(f"{decisions} decisions")
        assert tab.text("#chooser option:checked") == menu


def test_another_period_shows_no_old_chart_while_the_server_is_away(tab, show, server):
    show(hourly(server))
    tab.series("estimates")
    tab.page.route(API, lambda route: route.abort())
    tab["#chooser select"].select_option("1h")
    expect(tab["#trouble"]).to_contain_text("cannot be reached")
    assert tab[".js-plotly-plot:visible"].count() == 0 and tab["#period"].is_hidden()


def test_back_returns_to_where_the_reader_was(tab, show, server):
    show(hourly(server))
    tab.series("syncs")
    tab.run("scrollTo(0, 400)")
    tab.run("location.hash = '#/'")
    tab.rows("experiments")
    tab.page.go_back()
    eventually(lambda: tab["#experiment"].is_visible() and tab.run("scrollY") == 400)


def test_nothing_outlives_a_token_even_while_the_server_is_away(new_tab):
    def sign_in():
        tab["#secret"].fill(server.post("/v1/tokens", json={"role": "read"}).json()["token"])
        tab.click("#token .primary")
        tab.rows("sites")

    tab = new_tab
    tab.without_charts()
    tab.page.set_viewport_size({"width": 320, "height": 640})
    with staged_server(admin_token=ADMIN) as server:
        shop = Experiment(server, arms=[f"secret-{i}" for i in range(12)])
        shop.report("lima", [10] * 12, [1] * 12)
        tab.go(shop.page)
        sign_in()
        tab["#arms input"].fill("secret-3")
        tab.click("#change")
        assert tab["#cancel"].is_visible() and tab.run("document.documentElement.scrollWidth") <= 320
        sign_in()
        assert tab["#arms input"].input_value() == "" and len(tab.rows("arms")) == 10
        tab.page.route(API, lambda route: route.abort())
        tab.click("#forget")
        expect(tab["#token"]).to_be_visible()
        assert not [word for word in ("secret-", "lima") if word in tab.page.content()]


def test_after_a_restore_a_revision_of_the_same_number_is_the_new_one(tab, show, server, tmp_path):
    """The page's requests go first to one server, and then to one whose copy was revised otherwise."""
    with staged_server(f"sqlite:///{tmp_path}/restored.db") as restored:
        shop, copy = hourly(server, "restored"), hourly(restored, "restored")
        shop.revise(add_arms=["c"])
        copy.revise(pause_arms=["b"])
        show(shop)
        assert tab.column("revisions", "Change") == ["Added c."]
        ids = copy.status()["id"], shop.status()["id"]

        def from_the_copy(route):
            reply = restored.get(route.request.url.removeprefix(shop.server))
            route.fulfill(body=reply.text.replace(*ids), content_type="application/json")

        tab.page.route(API, from_the_copy)
        expect(tab["#revisions tbody"]).to_contain_text("Paused")
        tab.page.unroute_all(behavior="wait")


def test_an_idle_page_fetches_no_body_and_a_hidden_one_asks_for_nothing(browser, server):
    shop, replies = hourly(server), []
    with browser.new_context() as context:
        context.clock.install(time=0)
        tab = Tab(context)
        tab.without_charts()
        tab.page.on("response", lambda reply: "/v1/" in reply.url and replies.append(reply))
        tab.go(shop.page)
        tab.rows("sites")
        assert replies[0].headers["content-encoding"] == "gzip"
        eventually(lambda: tab.run("true") and [reply.status for reply in replies[-2:]] == [304, 304])

        def set_hidden(value):
            tab.run(f"Object.defineProperty(document, 'hidden', {{value: {value}, configurable: true}})")
            tab.run("document.dispatchEvent(new Event('visibilitychange'))")

        set_hidden("true")
        asked = sum("/v1/" in url for url in tab.requests)
        server.post(f"{shop.path}/agents/quito/sync", json=report(1, [300, 100], [2, 1])).raise_for_status()
        context.clock.run_for(60_000)
        assert sum("/v1/" in url for url in tab.requests) == asked
        set_hidden("false")
        expect(tab["#totals .figure"].first).to_have_text("7,000")
