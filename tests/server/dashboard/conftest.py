"""A module's tests share a browser, a server and a tab, as loading the chart script costs more than most tests."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PATIENCE, Tab, chromium
from tests.support.staging import staged_server

DESKTOP = {"width": 1280, "height": 900}
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server():
    with staged_server() as http:
        yield http


@pytest.fixture(scope="module")
def shared_tab(browser):
    with browser.new_context(timezone_id="UTC", permissions=["clipboard-read"]) as context:
        yield Tab(context)


@pytest.fixture
def tab(shared_tab):
    """Nothing may go wrong in it but requests."""
    shared_tab.page.set_viewport_size(DESKTOP)
    shared_tab.faults.clear()
    yield shared_tab
    shared_tab.page.unroute_all(behavior="ignoreErrors")
    assert not [fault for fault in shared_tab.faults if "Failed to" not in fault]


@pytest.fixture
def new_tab(browser):
    with browser.new_context(viewport=DESKTOP, ignore_https_errors=True) as context:
        yield Tab(context)


@pytest.fixture
def show(tab):
    """Opens an experiment's page, and waits until its tables are there."""

    def open_page(experiment, query=""):
        tab.go(experiment.page + query)
        expect(tab["#experiment h1:visible"]).to_have_text(experiment.name)
        tab["#sites tbody tr"].first.wait_for()

    return open_page
