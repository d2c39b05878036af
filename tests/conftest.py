import itertools
import os
import signal

import pytest

from tests.support import needs
from tests.support.servers import ServerProcess

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for _name in [name for name in os.environ if name.startswith("FEDBANDIT_")]:
    del os.environ[_name]  # a developer's own server and token must play no part
# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out slow tests, and all that need another program.")


def pytest_configure(config):
    needs.quick = config.getoption("--quick")


def pytest_collection_modifyitems(config, items):
    if needs.quick:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One real server for the tests that do not disturb it."""
    with ServerProcess(tmp_path_factory.mktemp("server"), "--sync-rate", "0") as server:
        yield server


@pytest.fixture
def new_name():
    """Gives names that no experiment on the shared server has."""
    return lambda: f"test-{next(_numbers)}"


@pytest.fixture
def new_experiment(shared_server, new_name):
    """Creates an experiment on the shared server from a file's keys, and gives its name."""

    def create(**keys):
        name = new_name()
        shared_server.http.put(f"/v1/experiments/{name}", json={"arms": ["a", "b", "c", "d"]} | keys).raise_for_status()
        return name

    return create
