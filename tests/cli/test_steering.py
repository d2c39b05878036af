"""An operator steers a running experiment, and everything restarts from the file that it began with."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import Sidecar, fedbandit, write_file
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow


def test_revisions_reach_the_agent_and_outlast_restarts_from_the_original_file(tmp_path):
    keys = {"arms": ["a", "b", "c"], "policy": {"floor": 0.1}, "reward": {"window": 600}, "sync": {"interval": 0.1}}
    file = write_file(tmp_path / "e.toml", name="e", **keys)
    with ServerProcess(tmp_path, file) as server:
        at = "--server", server.url

        def arms_after(*change):
            revision = int(fedbandit("revise", "e", *change, *at).stdout.split("revision ")[1].split(";")[0])
            eventually(
                lambda: [a["revision"] for a in server.http.get("/v1/experiments/e").json()["agents"]] == [revision]
            )
            return {each["arm"] for each in sidecar.post("/v1/decisions", [{}] * 100)}

        with Sidecar(tmp_path, file, "--name", "x", "--state", tmp_path / "state", *at) as sidecar:
            settings = "--set", "policy.floor=0.3", "--set", "half_life=auto", "--set", "window=900"
            assert arms_after("--pause-arm", "a", *settings) == {"b", "c"}
            assert arms_after("--finish", "b") == {"b"}
            server.restart()
            sidecar.restart()
            assert arms_after("--reopen", "--resume-arm", "a") == {"a", "b", "c"}
            assert sidecar.status()["error"] is None
        spec = server.http.get("/v1/experiments/e").json()["spec"]
        assert (spec["revision"], spec["policy"]["floor"], spec["reward"]["half_life"]) == (4, 0.3, "auto")
        changes = [each["change"] for each in server.http.get("/v1/experiments/e/revisions").json()["revisions"]]
        assert changes[1]["set"] == {"policy.floor": 0.3, "reward.half_life": "auto", "reward.window": 900}


def test_a_period_has_its_own_figures_and_prometheus_each_arms(tmp_path):
    with ServerProcess(tmp_path, write_file(tmp_path / "e.toml", name="e", arms=["a", "b"])) as server:

        def report(seq, counts, means):
            server.http.post("/v1/experiments/e/agents/x/sync", json={"seq": seq, "counts": counts, "means": means})

        def points(**query):
            return server.http.get("/v1/experiments/e/history", params=query).json()["points"]

        report(1, [100, 100], [1, 0.5])
        [first] = points()
        report(2, [200, 400], [0.5, 0.5])
        between = (first["time"] + points()[-1]["time"]) / 2
        assert [[p["decisions"] for p in points(**{key: between})] for key in ("until", "since")] == [[200], [600]]

        def status(*options):
            return fedbandit("status", "e", "--server", server.url, *options).stdout

        period = json.loads(status("--since", between, "--json"))["period"]
        assert (period["decisions"], period["counts"], period["means"]) == (400, [100, 300], [0, 0.5])
        assert "decisions 600" in status("--since", "24h").split("From ")[1]
        families = {
            each.name: each.samples for each in text_string_to_metric_families(server.http.get("/metrics").text)
        }
        recent = json.loads(status("--json"))["recent"]["estimates"]
        assert recent == pytest.approx([0, 0.5], abs=0.15)
        assert {s.labels["arm"]: s.value for s in families["fedbandit_arm_estimate"]} == dict(
            zip("ab", recent, strict=True)
        )
        assert sum(s.value for s in families["fedbandit_arm_share"]) == pytest.approx(1)
