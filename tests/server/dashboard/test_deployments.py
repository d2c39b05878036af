"""An operator's main path through the dashboard, in each browser and kind of deployment."""

import re
import signal
import ssl
from itertools import pairwise

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from tests.deploy.test_replicas import balancer
from tests.support.browser import firefox
from tests.support.commands import Background
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually
from tests.support.services import bearer, report
from tests.support.staging import Experiment, number, staged_server

pytestmark = pytest.mark.slow

ADMIN = "the-admins-token"
CONTROL = "\ue009"
"""The key, as WebDriver writes it."""


def main_path(tab, http, url, midway=lambda: None):
    """Sign in, pick an experiment, read it, see it update, hide a line, choose a period and sign out."""

    def shows(selector, text):
        found = f"document.querySelector({selector!r})"
        eventually(lambda: tab.run(f"{found}?.checkVisibility() && {found}.textContent.includes({text!r})"))

    def lines(card):
        return tab.run(f"document.querySelector('#{card} .chart').data?.map(line => line.y.at(-1))")

    def sync(seq):
        body = report(seq, [1000 * seq, 3000 * seq], [0.2, 0.4])
        eventually(lambda: http.post("/v1/experiments/shop/agents/lima/sync", json=body).is_success)

    for name in ("other", "shop"):
        http.put(f"/v1/experiments/{name}", json={"arms": ["old", "new"], "reward": {"kind": "binary"}})
    sync(1)
    tab.go(url + "/")
    shows("#token", "needs a token")
    tab.type("#secret", http.post("/v1/tokens", json={"role": "read"}).json()["token"])
    tab.click("#token .primary")
    tab.click("#experiments a[href='#/shop']")
    shows("#verdict h2", "new wins")
    shows("#sites tbody", "40.0%20.0%")
    sync(2)
    eventually(lambda: lines("allocation") == [0.75, 0.25])
    midway()
    sync(3)
    shows("#totals", "12,000")
    eventually(lambda: lines("syncs") == [3])
    tab.click("#estimates .legend button")
    eventually(lambda: lines("estimates") == [pytest.approx(0.2)])
    tab.go(url + "/#/shop?since=24h")
    shows("#period", "12,000 decisions")
    eventually(lambda: tab.run("document.querySelector('#trouble').hidden"))
    tab.click("#forget")
    shows("#token", "needs a token")


def test_in_firefox_where_a_copied_command_is_pasted(tmp_path):
    with staged_server(admin_token=ADMIN) as http, firefox(tmp_path) as tab:
        http.event_hooks["request"] = [lambda _: setattr(http.clock, "now", http.clock.now + 1)]
        main_path(tab, http, str(http.base_url), lambda: tab.click("#verdict .command button"))
        tab.type("#secret", CONTROL + "v")
        pasted = eventually(lambda: tab.run("document.querySelector('#secret').value"))
        assert pasted == f"fedbandit revise shop --finish new --server {http.base_url}"


def test_over_tls_and_under_a_prefix(new_tab, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(trust)
    options = "--tls-cert", tmp_path / "tls.pem", "--root-path", "/bandits"
    with ServerProcess(tmp_path, *options, admin_token=ADMIN, verify=trust) as server:
        new_tab.go(f"{server.url}/bandits")
        expect(new_tab["#secret"]).to_be_focused()
        main_path(new_tab, server.http, f"{server.url}/bandits")
    asked = [url for url in new_tab.requests if "/v1/" in url]
    assert server.url.startswith("https://") and asked
    assert all(url.startswith(f"{server.url}/bandits/v1/") and "fb_" not in url for url in asked)


def test_behind_two_replicas_as_one_is_killed_and_postgresql_restarts(new_tab, postgres, tmp_path):
    db = postgres.new_database()
    with (
        ServerProcess(tmp_path, db=db, admin_token=ADMIN) as first,
        ServerProcess(tmp_path, db=db, admin_token=ADMIN) as second,
        Proxy(first.port) as to_first,
        Proxy(second.port) as to_second,
        balancer(tmp_path, [to_first.port, to_second.port]) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=bearer(ADMIN), timeout=60, trust_env=False) as http,
    ):

        def disturb():
            eventually(
                lambda: (
                    new_tab.run("true")
                    and all(b"GET /v1/experiments/shop" in each.up for each in (to_first, to_second))
                )
            )
            first.kill()
            postgres.stop()
            expect(new_tab["#trouble"]).to_contain_text("What you see is from")
            postgres.start()

        main_path(new_tab, http, str(http.base_url), disturb)


def test_a_month_of_history_past_its_bound_outlasts_a_restart_on_postgresql(new_tab, postgres):
    """Every 90 minutes bring 100 decisions: at first nine in ten are a's, and for the last week nine in ten are b's."""
    db, step, syncs, counts = postgres.new_database(), 5400, 30 * 16, [0, 0]
    with staged_server(db) as http:
        http.clock.now -= syncs * step
        month = Experiment(http, "month", arms=["a", "b"], sync={"interval": step})
        for sync in range(syncs):
            late = sync >= syncs - 7 * 16
            counts = [counts[0] + (10 if late else 90), counts[1] + (90 if late else 10)]
            month.report("lima", counts, [1.0, 2.0], after=step)
        before, now = http.get(month.path + "/history").json(), http.clock.now
    postgres.restart()
    with staged_server(db) as http:
        http.clock.now = now
        assert http.get(month.path + "/history").json() == before
        times = [point["time"] for point in before["points"]]
        gaps = [later - earlier for earlier, later in pairwise(times)]
        assert len(times) == 400 and (times[0], times[-1]) == (now - (syncs - 1) * step, now)
        assert set(gaps[-48:]) == {step} and max(gaps) == 2 * step

        new_tab.go(f"{http.base_url}/#/month")
        shares = new_tab.series("allocation")["b"]
        assert (len(shares), shares[0], shares[-1], min(shares)) == (400, 0.1, 0.9, 0.1)
        new_tab["#chooser select"].select_option("24h")
        assert [number(count) for count in new_tab.column("period", "Observed")] == [16 * 90, 16 * 10]
        eventually(lambda: new_tab.series("allocation")["b"] == [0.9] * 17)


def test_the_watched_demo_stays_up_when_its_run_has_ended(new_tab, tmp_path):
    with Background(tmp_path, "demo", "--watch", "--seconds", "5", "--port", "0") as demo:
        new_tab.without_charts()
        new_tab.go(re.search(r"http://\S+", demo.process.stdout.readline())[0])
        expect(new_tab["#verdict"]).to_contain_text("Ended with a winner")
        assert any("The run has ended" in line for line in demo.process.stdout)
        new_tab.page.reload()
        expect(new_tab["#verdict"]).to_contain_text("anycast")
        assert demo.stop(signal.SIGINT) == 0
