"""The dashboard in real Chromium, against real servers."""

import re
import signal

import pytest
from playwright.sync_api import expect

from fedbandit import Agent
from tests.support.browser import PATIENCE, Tab, chromium
from tests.support.commands import Background
from tests.support.servers import ServerProcess, eventually

MARKUP = "<img src=x onerror=alert(1)>"
RATES = {MARKUP: 0.8, "<b>plain</b>": 0.4, "third": 0.2}
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        yield Tab(context)


def play(server, name, agent, decisions):
    """Each arm is rewarded at exactly its rate."""
    pulls = dict.fromkeys(RATES, 0)
    with Agent(server.url, name, agent) as site:
        for _ in range(decisions):
            decision = site.decide()
            pulls[decision.arm] += 1
            site.reward(decision.id, pulls[decision.arm] % 5 < 5 * RATES[decision.arm])


def number(text):
    return float(text.replace(",", ""))


@pytest.fixture
def federation(shared_server, new_experiment):
    keys = {"agents": ["berlin", MARKUP, "quiet"], "reward": {"kind": "binary"}, "policy": {"floor": 0.2}}
    name = new_experiment(arms=list(RATES), **keys)
    for agent in ("berlin", MARKUP):
        play(shared_server, name, agent, 1500)
    return name


def test_its_figures_are_the_apis_and_it_updates_by_itself(tab, shared_server, federation):
    tab.page.goto(f"{shared_server.url}/#/{federation}")
    expect(tab["#totals .figure"].first).to_have_text("3,000")
    play(shared_server, federation, "berlin", 500)
    status = shared_server.http.get(f"/v1/experiments/{federation}").json()
    expect(tab["#totals .figure"].nth(2)).to_have_text(f"{status['traffic']['syncs']:,}")
    expect(tab["#totals .figure"].first).to_have_text("3,500")

    assert status["winner"] == MARKUP and status["message"] in tab["#verdict"].text_content()
    for i, (arm, estimate, interval, _, rewards, _) in enumerate(tab.rows("arms")):
        assert arm.startswith(status["spec"]["arms"][i]) and number(rewards) == status["view"]["counts"][i]
        assert number(estimate) == pytest.approx(status["view"]["estimates"][i], abs=0.005)
        assert [number(end) for end in interval.split(" to ")] == pytest.approx(status["intervals"][i], abs=0.005)
    assert i == 2
    rows = tab.rows("agents")
    assert rows[0][:2] == ["quietabsent", "never"]
    assert [number(row[3]) for row in rows] == [agent["traffic"]["syncs"] for agent in status["agents"]]
    eventually(lambda: tab.series("syncs")[0][-1] == status["traffic"]["syncs"])


def test_names_stay_text_and_nothing_comes_from_another_host(tab, shared_server, federation):
    tab.page.goto(f"{shared_server.url}/#/{federation}")
    assert len(tab.series("estimates")) >= 3
    for card in ("verdict", "arms", "sites", "agents"):
        expect(tab[f"#{card}"]).to_contain_text(MARKUP[:12])
    tab["#estimates .js-plotly-plot"].hover()
    assert tab["main img, main b"].count() == 0 and not tab.faults
    assert tab.requests and all(url.startswith(shared_server.url + "/") for url in tab.requests)


def test_it_fits_a_phone(tab, shared_server, federation):
    tab.page.set_viewport_size({"width": 360, "height": 740})
    tab.page.goto(f"{shared_server.url}/#/{federation}")
    tab.series("bytes")
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_under_a_prefix_it_asks_for_a_token_by_keyboard_and_outlasts_its_server(tab, tmp_path):
    with ServerProcess(tmp_path, "--root-path", "/bandits", admin_token="the-admins-token") as server:
        reader = server.http.post("/v1/tokens", json={"role": "read"}).json()["token"]
        tab.page.goto(f"{server.url}/bandits")
        for token, shown in (("wrong", "does not know that token"), (reader, "None yet")):
            expect(tab["#secret"]).to_be_focused()
            tab.page.keyboard.type(token + "\n")
            expect(tab.page.get_by_text(shown)).to_be_visible()
        server.http.put("/v1/experiments/new", json={"arms": 2}).raise_for_status()
        expect(tab["#verdict"]).to_contain_text("Waiting for agents")
        server.kill()
        expect(tab["#trouble"]).to_contain_text("cannot be reached")
        server.start()
        expect(tab["#trouble"]).to_be_hidden()
    asked = [url for url in tab.requests if "/v1/" in url]
    assert asked and all(url.startswith(f"{server.url}/bandits/v1/") and reader not in url for url in asked)


def test_the_watched_demo_stays_up_when_its_run_has_ended(tab, tmp_path):
    with Background(tmp_path, "demo", "--watch", "--seconds", "5", "--port", "0") as demo:
        tab.page.goto(re.search(r"http://\S+", demo.process.stdout.readline())[0])
        expect(tab["#verdict"]).to_contain_text("Ended with a winner")
        assert any("The run has ended" in line for line in demo.process.stdout)
        tab.page.reload()
        expect(tab["#verdict"]).to_contain_text("anycast")
        assert demo.stop(signal.SIGINT) == 0
