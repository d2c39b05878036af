from contextlib import ExitStack, contextmanager

import pytest

from fedbandit_protocol.errors import Problem
from fedbandit_server.storage.database import open_database
from tests.support.postgres import Postgres
from tests.support.services import Clock, Replica, serving


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def db(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'server.db'}"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def new_replica(db, clock):
    """Gives replicas of one database, each with an empty cache, as after a restart."""
    with ExitStack() as stack:
        yield lambda url=db: Replica(stack.enter_context(open_database(url)), clock)


@pytest.fixture
def replica(new_replica):
    return new_replica()


@pytest.fixture
def refused():
    """`with refused("stale-report"):`"""

    @contextmanager
    def check(kind, match=None):
        with pytest.raises(Problem, match=match) as caught:
            yield caught
        assert caught.value.kind == kind

    return check


@pytest.fixture
def http():
    """A server without tokens that has the live experiment "e"."""
    with serving() as client:
        client.put("/v1/experiments/e", json={"arms": ["a", "b"]}).raise_for_status()
        yield client
