"""What a release offered is still offered, and what it stored still opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from fedbandit import Agent
from tests.support.commands import fedbandit
from tests.support.servers import ServerProcess

from .make_samples import ADMIN, SAMPLES
from .surface import surface


def test_the_public_surface_is_the_pinned_one():
    pinned, offered = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), surface()
    assert not pinned - offered, "users' programs rely on these"
    assert not offered - pinned, "add these to surface.txt; once released, they are there for good"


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
