import pytest

from fedbandit_server.storage.database import open_database
from tests.support.services import Clock, Replica


@pytest.fixture
def server():
    with open_database("sqlite://") as engine:
        yield Replica(engine, Clock())
