import json
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.deploy.containers import DEPLOY, exit_status, running
from tests.support.needs import program
from tests.support.postgres import Postgres
from tests.support.servers import eventually, free_port, listening

pytestmark = pytest.mark.slow

SECRETS = {"FEDBANDIT_ADMIN_TOKEN": "admin", "POSTGRES_PASSWORD": "p@ss/word"}
FILES = {"sqlite": ["compose.yaml"], "postgresql": ["compose.yaml", "compose.postgres.yaml"]}


def configure(files, env):
    options = [word for file in files for word in ("--file", DEPLOY / file)]
    command = [program("docker-compose"), "--env-file", "/dev/null", *options, "config", "--format", "json"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = configure(FILES["postgresql"], {name: value for name, value in SECRETS.items() if name != missing})
    assert done.returncode != 0 and missing in done.stderr


def test_the_validator_notices_a_misspelt_key(tmp_path):
    (tmp_path / "c.yaml").write_text((DEPLOY / "compose.yaml").read_text().replace("healthcheck", "healthchek"))
    assert "healthchek" in configure([tmp_path / "c.yaml"], SECRETS).stderr


@pytest.mark.parametrize("database", FILES)
def test_the_services_finish_the_experiment(database, tmp_path):
    done = configure(FILES[database], SECRETS)
    assert done.returncode == 0 and not done.stderr, done.stderr
    services, port = json.loads(done.stdout)["services"], free_port()
    assert {services[name]["image"] for name in ("berlin", "boston", "osaka")} == {"fedbandit-agent:0.3.0"}
    assert services["berlin"]["build"]["target"] == "agent"
    addresses = dict.fromkeys(("server:8000", "127.0.0.1:8000"), f"127.0.0.1:{port}")

    def container(name):
        service = services[name]
        mounts = {volume["target"]: tmp_path / volume["source"] for volume in service["volumes"]}
        env = service["environment"] | {"FEDBANDIT_PORT": str(port)}
        return [*(service.get("entrypoint") or ["fedbandit"]), *service["command"]], env, addresses | mounts

    with ExitStack() as stack:
        if database == "postgresql":
            url = stack.enter_context(Postgres()).new_database()
            addresses["postgresql://fedbandit@postgres:5432/fedbandit"] = url
        server = stack.enter_context(running(*container("server")))
        health = services["server"]["healthcheck"]["test"][1:], *container("server")[1:]
        eventually(lambda: listening(port) or server.poll() is not None)
        assert exit_status(*health) == exit_status(*container("enrolment")) == 0
        agents = [stack.enter_context(running(*container(name))) for name in ("berlin", "boston", "osaka")]
        assert [agent.wait(120) for agent in agents] == [0, 0, 0]
        assert exit_status(*container("enrolment")) == exit_status(*container("berlin")) == 0, "a second `up`"
        url = f"http://127.0.0.1:{port}/v1/experiments/mirrors"
        status = httpx.get(url, headers={"authorization": "Bearer admin"}, trust_env=False).json()
    assert sum(status["view"]["counts"]) == 6000 and status["leader"] == "anycast"
    assert list((tmp_path / "berlin" / "state").glob("*.state"))
    assert (tmp_path / "server" / "fedbandit.db").exists() == (database == "sqlite")
