"""What a release stored still opens whole."""

import json
import shutil

import pytest

from fedbandit import Agent, evaluate
from tests.support.commands import fedbandit
from tests.support.servers import ServerProcess

from .make_samples import ADMIN, FEATURES, PHONE, SAMPLES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("release", sorted(path.name for path in SAMPLES.iterdir()))
@pytest.mark.parametrize("stored", ["database", "export"])
def test_a_releases_server_agent_and_file_carry_on(release, stored, tmp_path):
    kept = shutil.copytree(SAMPLES / release, tmp_path / "kept")
    facts, path = json.loads((kept / "facts.json").read_text()), "/v1/experiments/sample"
    db = f"sqlite:///{kept / ('server.sqlite' if stored == 'database' else 'new.sqlite')}"
    if stored == "export":
        fedbandit("import", kept / "export.jsonl", "--db", db)
    fedbandit("check", kept / "experiment.toml")
    with ServerProcess(tmp_path, kept / "experiment.toml", db=db, admin_token=ADMIN) as server:
        then, now = facts["status"], server.http.get(path).json()
        assert (now["id"], now["traffic"]) == (then["id"], then["traffic"])
        assert {key: now["spec"][key] for key in then["spec"]} == then["spec"]
        assert all(now["view"][field] == pytest.approx(then["view"][field]) for field in ("counts", "means", "noise"))
        assert len(server.http.get(f"{path}/revisions").json()["revisions"]) == 2
        assert len(server.http.get(f"{path}/history").json()["points"]) >= facts["points"] > 0

        with Agent(server.url, "sample", "berlin", state=kept / "berlin", token=facts["token"]) as agent:
            waiting = agent.decide("visitor")
            assert [waiting.id, waiting.arm] == facts["open"] and agent.reward(waiting.id, 1.0) == "accepted"
        assert sum(server.http.get(path).json()["view"]["counts"]) == 31


@pytest.mark.parametrize("release", sorted(path.parent.name for path in SAMPLES.glob("*/features")))
@pytest.mark.parametrize("stored", ["database", "export"])
def test_what_a_release_stored_for_the_optional_features_carries_on(release, stored, tmp_path):
    kept = shutil.copytree(SAMPLES / release / "features", tmp_path / "kept")
    facts, site = json.loads((kept / "facts.json").read_text()), {"name": "berlin", "state": kept / "berlin"}
    db = f"sqlite:///{kept / ('server.sqlite' if stored == 'database' else 'new.sqlite')}"
    if stored == "export":
        fedbandit("import", kept / "export.jsonl", "--db", db)
    with ServerProcess(tmp_path, *(kept / f"{name}.toml" for name in FEATURES), db=db) as server:
        with Agent(server.url, "shop", **site) as agent:
            visit = agent.decide("regular", context=PHONE)
            assert [visit.id, visit.arm] == facts["visit"]
            assert agent.reward(visit.id, 19.99, event="order-7") == "duplicate"
            assert agent.reward(visit.id, 5, event="order-8") == "accepted"
        with Agent(server.url, "private", **site) as agent:
            assert agent.sync()
        with Agent(server.url, "mirrors", **site) as agent:
            assert agent.sync() and "c" not in {agent.decide(context=PHONE).arm for _ in range(100)}

        for name, then in facts["statuses"].items():
            now = server.http.get(f"/v1/experiments/{name}").json()
            assert now["id"] == then["id"] and {key: now["spec"][key] for key in then["spec"]} == then["spec"]
            assert all(now["view"][field] == pytest.approx(then["view"][field]) for field in ("counts", "means"))
    assert evaluate(kept / "decisions.jsonl").rows == 60
