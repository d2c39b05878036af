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
def context(browser):
    options = {"timezone_id": "UTC", "permissions": ["clipboard-read"], "ignore_https_errors": True}
    with browser.new_context(viewport=DESKTOP, **options) as context:
        context.new_page()  # It keeps the window open, as opening one costs a second of CPU.
        yield context


@pytest.fixture(scope="module")
def shared_tab(context):
    return Tab(context)


@pytest.fixture
def tab(shared_tab):
    """Nothing may go wrong in it but requests."""
    shared_tab.page.set_viewport_size(DESKTOP)
    shared_tab.faults.clear()
    yield shared_tab
    shared_tab.page.unroute_all(behavior="ignoreErrors")
    assert not [fault for fault in shared_tab.faults if "Failed to" not in fault]


@pytest.fixture
def new_tab(context):
    tab = Tab(context)
    with tab.page:
        yield tab


@pytest.fixture
def show(tab):
    """Opens an experiment's page, and waits until its tables are there."""

    def open_page(experiment, query=""):
        tab.go(experiment.page + query)
        expect(tab["#experiment h1:visible"]).to_have_text(experiment.name)
        tab["#sites tbody tr"].first.wait_for()

    return open_page
