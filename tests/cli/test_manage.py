"""`create`, `revise`, `delete` and `token`, against a server that wants tokens."""

import json

import httpx
import pytest

from fedbandit import Agent
from tests.support.commands import fedbandit, write_file
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

ADMIN = "the-admins-own-token"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("server"), admin_token=ADMIN) as server:
        yield server


@pytest.fixture
def admin(server):
    env = {"FEDBANDIT_SERVER": server.url, "FEDBANDIT_TOKEN": ADMIN}
    return lambda *arguments, **options: fedbandit(*arguments, env=env, **options)


def test_an_experiments_life(server, admin, tmp_path):
    file = write_file(tmp_path / "e.toml", name="life", arms=["a", "b"], agents=["x", "y"])
    assert "revision 1" in admin("create", file).stdout
    with Agent(server.url, "life", "x", token=ADMIN) as agent:
        agent.reward(agent.decide(arms=["b"]).id, 3.0)
        changes = "--add-arm", "c", "--retire-arm", "b", "--admit-agent", "z", "--remove-agent", "y"
        assert "revision 2; in play: 'a', 'c'" in admin("revise", "life", *changes).stdout
        assert "revision 2" in admin("create", file).stdout
        assert "in play: 'c'" in admin("revise", "life", "--finish", "c").stdout
        assert agent.sync() and {agent.decide().arm for _ in range(50)} == {"c"}
    status = server.http.get("/v1/experiments/life").json()
    assert status["view"]["counts"] == [0, 1, 0] and status["spec"]["removed"] == ["y"]

    assert "another spec" in admin("create", write_file(file, name="life", arms=["a", "B"]), status=2).stderr
    admin("delete", "life", input="n\n", status=1)
    assert server.http.get("/v1/experiments/life").status_code == 200
    admin("delete", "life", "--yes")
    assert server.http.get("/v1/experiments/life").status_code == 404


def test_a_token_works_until_it_is_revoked(server, admin, tmp_path):
    server.http.put("/v1/experiments/keys", json={"arms": 2}).raise_for_status()
    token = admin("token", "create", "keys", "--agent", "[bold]x").stdout.strip()
    (tmp_path / "token").write_text(admin("token", "create", "--role", "read").stdout)
    fedbandit("status", "keys", "--server", server.url, env={"FEDBANDIT_TOKEN_FILE": str(tmp_path / "token")})
    with Agent(server.url, "keys", "[bold]x", token=token) as agent:
        assert agent.sync()

    table = admin("token", "list").stdout
    [entry] = json.loads(admin("token", "list", "keys", "--json").stdout)["tokens"]
    assert entry["id"] in table and "[bold]x" in table and "(all)" in table and token not in table
    assert token not in admin("token", "revoke", token, status=2).stderr
    admin("token", "revoke", entry["id"])
    url, headers = f"{server.url}/v1/experiments/keys/spec", {"authorization": f"Bearer {token}"}
    eventually(lambda: httpx.get(url, headers=headers, trust_env=False).status_code == 401)
    assert token not in server.log
