"""Real Chromium and Firefox, and the dashboard as its reader sees it."""

import json
import socket
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from .needs import program
from .servers import eventually, free_port, listening

PATIENCE = 120_000
"""Milliseconds."""
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_FIREFOX_SETTINGS = {
    "network.dns.disabled": True,  # so that it can reach only the addresses that a test gives it
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "browser.newtabpage.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
_TABLE = """card => {
    const text = (cell) => cell.textContent.replace(/[\\u2068\\u2069]/g, "");
    const titles = [...card.querySelectorAll("thead th")].map(text);
    const rows = [...card.querySelectorAll("tbody tr, tfoot tr")];
    return rows.map((row) => Object.fromEntries([...row.cells].map((cell, i) => [titles[i], text(cell)])));
}"""


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


class Tab:
    """A page that notes what it asks for, and whatever goes wrong in it."""

    def __init__(self, context):
        self.page = page = context.new_page()
        self.requests, self.faults = [], []
        page.set_default_timeout(PATIENCE)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(f"exception: {error}"))
        page.on("dialog", lambda dialog: (self.faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("console", lambda message: self.faults.append(message.text))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def without_charts(self):
        """It saves seconds of CPU in a test that has no use for them."""
        self.page.route("**/plotly.min.js", lambda route: route.abort())

    def go(self, url):
        self.page.goto(url)

    def run(self, expression):
        return self.page.evaluate(expression)

    def click(self, selector):
        self[selector].first.click()

    def type(self, selector, text):
        self[selector].press_sequentially(text)

    def text(self, selector):
        """Without the marks that isolate names."""
        return self[selector].inner_text().replace("\u2068", "").replace("\u2069", "")

    def rows(self, card):
        """The rows of a card's table, each as its cells' texts by their columns' titles."""
        self[f"#{card} tbody tr"].first.wait_for()
        return self[f"#{card}"].evaluate(_TABLE)

    def column(self, card, title):
        return [row[title] for row in self.rows(card)]

    def chart(self, card, expression):
        """The value of an expression in `chart`, plotly's element in a card, once that is drawn."""
        self[f"#{card} .js-plotly-plot:visible .scatterlayer .trace"].first.wait_for(state="attached")
        return self[f"#{card} .js-plotly-plot"].evaluate(f"chart => {expression}")

    def series(self, card):
        """Each line's values in a card's chart, by its name."""
        return self.chart(card, "Object.fromEntries(chart.data.map(line => [line.name, line.y]))")


@contextmanager
def firefox(folder):
    """Playwright drives only its own build of Firefox. This is the system's, through its Marionette protocol."""
    port, profile = free_port(), folder / "firefox"
    profile.mkdir()
    settings = _FIREFOX_SETTINGS | {"marionette.port": port}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
    )
    arguments = [program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with (
        (folder / "firefox.log").open("w") as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, env={"HOME": str(profile)}) as process,
    ):
        try:
            eventually(lambda: listening(port), PATIENCE / 1000)
            with socket.create_connection(("127.0.0.1", port), PATIENCE / 1000) as link, link.makefile("rwb") as stream:
                yield FirefoxTab(stream)
        finally:
            process.kill()


class FirefoxTab:
    """It has `go`, `run`, `click` and `type`, as `Tab` does."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", timeouts={"implicit": PATIENCE})

    def go(self, url):
        self.send("Navigate", url=url)

    def run(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])["value"]

    def click(self, selector):
        self.send("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self._find(selector), text=text)

    def send(self, command, **parameters):
        """A message is its length, a colon and JSON."""
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def _receive(self):
        length = b""
        while (character := self._stream.read(1)).isdigit():
            length += character
        return json.loads(self._stream.read(int(length)))

    def _find(self, selector):
        [element] = self.send("FindElement", using="css selector", value=selector)["value"].values()
        return element
