"""A real sidecar's decision log goes through `evaluate` untouched."""

import json

import numpy as np
import pytest

from fedbandit import Agent, evaluate
from fedbandit_server.storage.database import open_database
from tests.support.commands import Sidecar, fedbandit, write_file
from tests.support.servers import ServerProcess
from tests.support.services import Replica

pytestmark = pytest.mark.slow

RATES = {"plain": 0.2, "coupon": 0.5, "gift": 0.8}


def test_it_gives_back_the_arms_true_rates(tmp_path):
    """The experiment's id seeds an application's decisions, and a fixed split does not depend on when syncs end."""
    keys = {"arms": list(RATES), "policy": {"name": "fixed", "weights": [15, 15, 70]}, "reward": {"kind": "binary"}}
    with open_database(db := f"sqlite:///{tmp_path / 'server.db'}") as engine:
        Replica(engine, new_id=lambda: "seeded").create(**keys)
    file, random = write_file(tmp_path / "site.toml", name="e", decision_log="log.jsonl"), np.random.default_rng(0)
    with (
        ServerProcess(tmp_path, db=db) as server,
        Sidecar(tmp_path, file, "--name", "x", "--server", server.url, "--state", tmp_path / "state") as sidecar,
    ):
        for _ in range(30):
            decisions = [sidecar.post("/v1/decisions", {}) for _ in range(50)]
            rewards = [{"id": each["id"], "value": int(random.random() < RATES[each["arm"]])} for each in decisions]
            sidecar.post("/v1/rewards", rewards)
        sidecar.post("/v1/decisions", {})  # It stays open, and is no row.
        sidecar.stop()
    done = fedbandit("evaluate", tmp_path / "log.jsonl", "--json")
    found = json.loads(done.stdout)
    assert (found["rows"], done.stderr) == (1500, "")
    truths = {f"always:{arm}": rate for arm, rate in RATES.items()} | {"uniform": 0.5}
    assert {each["name"] for each in found["policies"]} == truths.keys()
    for each in found["policies"]:
        assert each["snips"] == pytest.approx(
            truths[each["name"]], abs=0.14
        )  # four standard errors, at the least weight
        assert each["low"] < truths[each["name"]] < each["high"] < each["low"] + 0.5
    assert found["logged"] > 0.6  # so the log is far from uniform


def test_the_log_of_latencies_says_that_lower_is_better(tmp_path, shared_server, new_experiment):
    name = new_experiment(arms=["fast", "slow"], policy={"name": "fixed"}, reward={"goal": "min"})
    with Agent(shared_server.url, name, "x", decision_log=tmp_path / "log.jsonl") as agent:
        for _ in range(600):
            decision = agent.decide()
            agent.reward(decision.id, 1 if decision.arm == "fast" else 5)
    assert "'always:slow' would have done worse" in evaluate(tmp_path / "log.jsonl").message
