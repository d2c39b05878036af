import itertools
import os
import signal

import pytest

from tests.support.servers import ServerProcess

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for _name in [name for name in os.environ if name.startswith("FEDBANDIT_")]:
    del os.environ[_name]  # a developer's own server and token must play no part
# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_numbers = itertools.count()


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
