"""A sidecar and a server that are started with no option."""

import httpx
import pytest

from fedbandit import Agent
from tests.support.commands import Sidecar, write_file
from tests.support.servers import ServerProcess, eventually

SHOP = "/v1/experiments/shop"


def shop(folder, **reward):
    keys = {"name": "shop", "arms": ["a", "b"], "sync": {"interval": 0.2}}
    return write_file(folder / "shop.toml", **keys, reward={"kind": "binary", "default": 0} | reward)


def successes(server):
    view = server.http.get(SHOP).json()["view"]
    return round(sum(count * (mean or 0) for count, mean in zip(view["counts"], view["pooled_means"], strict=True)))


def test_accepted_rewards_outlast_a_restart_and_a_reset_server_is_joined_anew(tmp_path):
    with ServerProcess(tmp_path, file := shop(tmp_path)) as server:
        with Sidecar(tmp_path, file, "--name", "x", "--server", server.url) as sidecar:
            made = sidecar.post("/v1/decisions", [{}] * 100)
            sidecar.post("/v1/rewards", [{"id": each["id"], "value": 1} for each in made])
            assert sidecar.stop() == 0

            first, server.db = server.db, f"sqlite:///{tmp_path / 'reset.db'}"
            server.restart()
            sidecar.start()
            assert sidecar.status()["decisions"] == 0 and "is a new experiment" in sidecar.log
            assert sidecar.stop() == 0

            server.db = first
            server.restart()
            sidecar.start()
            sidecar.post("/v1/drain", {"wait": 0})
        assert successes(server) == 100


def test_with_no_state_nothing_is_written_and_closing_reports_the_open_windows(tmp_path):
    with ServerProcess(tmp_path, file := shop(tmp_path)) as server:
        with Sidecar(tmp_path, file, "--name", "x", "--server", server.url, "--no-state") as sidecar:
            sidecar.post("/v1/rewards", {"id": sidecar.post("/v1/decisions", {})["id"], "value": 1})
            assert sidecar.stop() == 0
        with Agent(server.url, "shop", "y") as agent:
            assert agent.reward(agent.decide().id, 1) == "accepted"
        assert successes(server) == 2 and not (tmp_path / "fedbandit-state").exists()


@pytest.mark.parametrize("insecure", [[], ["--insecure"]])
def test_a_page_that_points_its_own_name_at_loopback_is_refused(insecure, tmp_path):
    with (
        ServerProcess(tmp_path, file := shop(tmp_path), *insecure) as server,
        Sidecar(tmp_path, file, "--name", "x", "--server", server.url, *insecure) as sidecar,
    ):
        eventually(lambda: sidecar.http.get("/readyz").is_success)
        requests = [("GET", server.url + path) for path in (SHOP, "/v1/experiments", "/metrics")]
        requests += [("POST", f"{server.url}{SHOP}/agents/y/sync"), ("POST", f"{sidecar.url}/v1/decisions")]
        foreign = ["shop.example:8000", "localhost.example", "127.0.0.1.example", "examplelocalhost"]
        for host in [*foreign, "localhost:8000", "LOCALHOST", "shop.localhost", "127.0.0.2:80", "[::1]:8000"]:
            for method, url in requests:
                reply = httpx.request(method, url, headers={"host": host, "origin": f"http://{host}"}, trust_env=False)
                assert (reply.status_code == 403) == (host in foreign and not insecure), (host, url)
