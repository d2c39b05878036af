"""Real Chromium, and the dashboard as its reader sees it."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from .needs import program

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

    def rows(self, card):
        """The texts of the cells in a card's table."""
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self[f"#{card} tbody tr"].evaluate_all(cells)

    def series(self, card):
        """Each line's values in a card's chart, once it is drawn."""
        self[f"#{card} .scatterlayer .trace"].first.wait_for(state="attached")
        return self[f"#{card} .js-plotly-plot"].evaluate("chart => chart.data.map(line => line.y)")
