"""`Client`, against a real server."""

from datetime import UTC, datetime, timedelta

import pytest

from fedbandit import Agent, Client, FedbanditError, Unreachable
from tests.support.commands import write_file
from tests.support.servers import ServerProcess, free_port


def test_an_experiments_whole_life(tmp_path):
    name = "shop & co?"
    with ServerProcess(tmp_path, admin_token="admin") as server:
        client = Client(server.url, token="admin")
        created = client.create({"name": name, "arms": ("a", "b"), "source": {"kind": "bernoulli", "means": [0, 1]}})
        assert client.create(write_file(tmp_path / "e.toml", name=name, arms=["a", "b"]))["id"] == created["id"]
        with Agent(server.url, name, "x", token="admin") as agent:
            agent.reward(agent.decide().id, 1.0)
        assert sum(client.status(name)["view"]["counts"]) == 1
        revised = client.revise(name, add_arms=["c"], set={"policy.floor": 0.05})["spec"]
        assert (revised["arms"], revised["policy"]["floor"]) == (["a", "b", "c"], 0.05)
        assert len(client.revisions(name)["revisions"]) == 2
        assert client.history(name, since=timedelta(hours=1))["points"]
        assert not client.history(name, until=datetime(2001, 1, 1, tzinfo=UTC))["points"]
        with pytest.raises(FedbanditError, match="did you mean 'add_arms'"):
            client.revise(name, add_arm=["d"])
        with pytest.raises(FedbanditError, match="token"):
            Client(server.url).status(name)
        assert [each["name"] for each in client.experiments()["experiments"]] == [name]
        client.delete(name)
        assert client.experiments() == {"experiments": []}


def test_a_server_that_is_away_raises_unreachable():
    with pytest.raises(Unreachable, match="cannot reach"):
        Client(f"http://127.0.0.1:{free_port()}").status("shop")
