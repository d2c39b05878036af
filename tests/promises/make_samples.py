"""Keep a sample of each stored format: `python -m tests.promises.make_samples`, whenever a format's version rises.

The samples go into a folder named after the release. Never change or remove one.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from fedbandit import Agent
from tests.support.commands import fedbandit
from tests.support.servers import ServerProcess, eventually

SAMPLES = Path(__file__).with_name("samples")
ADMIN = "the-samples-admin"
EXPERIMENT = """\
format = 1
name = "sample"
arms = ["red", "grün"]
agents = ["berlin", { name = "osaka", allowed = ["red"] }]
min_batch = 1

[policy]
name = "thompson"
floor = 0.1

[sync]
growth = 1.5

[reward]
goal = "min"
window = 1e9

[[feeds]]
kind = "jsonl"
path = "rewards.jsonl"
"""
SHOP = """\
name = "shop"
arms = ["old", "new", "odd"]
sticky = 1e9
context = { device = ["phone", "desktop"], age = "number" }
policy = { floor = 0.2 }
reward = { combine = "sum", window = 1e9, half_life = 1e9 }
metrics = { errors = { kind = "binary", goal = "min", limit = 0.9 } }
"""
PRIVATE = """\
name = "private"
arms = ["a", "b"]
reward = { kind = "binary", window = 1 }
privacy = { epsilon = 1 }
"""
MIRRORS = """\
name = "mirrors"
arms = ["a", "b", "c"]
context = { device = ["phone", "desktop"] }
reward = { kind = "binary", half_life = 1e9 }
"""
FEATURES = ("shop", "private", "mirrors")
PHONE = {"device": "phone"}


def main():
    (kept := SAMPLES / version("fedbandit")).mkdir(parents=True)
    _plain_experiment(kept)
    _optional_features(kept / "features")


def _optional_features(kept):
    """Sticky keys, open sums, a metric, a model, memories, a paused arm, noisy releases and a decision log."""
    kept.mkdir()
    files = [kept / f"{name}.toml" for name in FEATURES]
    for file, text in zip(files, (SHOP, PRIVATE, MIRRORS), strict=True):
        file.write_text(text, encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        with ServerProcess(Path(name), *files) as server:
            site = {"name": "berlin", "state": kept / "berlin"}
            with Agent(server.url, "shop", **site) as agent:
                visit = agent.decide("regular", context=PHONE | {"age": 31})
                agent.reward(visit.id, 19.99, event="order-7")
                agent.reward(visit.id, 1, metric="errors")
            with Agent(server.url, "private", **site) as agent:
                for i in range(200):
                    agent.reward(agent.decide().id, i % 2)
                eventually(lambda: not agent.status()["pending"])  # or they would count whenever the sample is opened
            with Agent(server.url, "mirrors", **site, decision_log=kept / "decisions.jsonl") as agent:
                for i in range(60):
                    agent.reward(agent.decide(context=PHONE).id, i % 3 > 0)
            server.http.post("/v1/experiments/mirrors/revisions", json={"pause_arms": ["c"]}).raise_for_status()
            facts = {"visit": [visit.id, visit.arm]}
            facts["statuses"] = {each: server.http.get(f"/v1/experiments/{each}").json() for each in FEATURES}
            server.stop()
        _keep(kept, server, Path(name), facts)


def _plain_experiment(kept):
    (kept / "experiment.toml").write_text(EXPERIMENT, encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        with ServerProcess(Path(name), kept / "experiment.toml", admin_token=ADMIN) as server:
            path = "/v1/experiments/sample"
            server.http.post(f"{path}/revisions", json={"add_arms": ["blue"]}).raise_for_status()
            token = server.http.post(f"{path}/tokens", json={"agent": "berlin"}).json()["token"]
            with Agent(server.url, "sample", "berlin", state=kept / "berlin", token=token) as agent:
                for i in range(30):
                    agent.reward(agent.decide().id, i / 4)
                waiting = agent.decide("visitor")
            facts = {"token": token, "open": [waiting.id, waiting.arm], "status": server.http.get(path).json()}
            facts["points"] = len(server.http.get(f"{path}/history").json()["points"])
            server.stop()
        _keep(kept, server, Path(name), facts)


def _keep(kept, server, folder, facts):
    fedbandit("export", "--db", server.db, "--out", kept / "export.jsonl")
    with closing(sqlite3.connect(folder / "server.db")) as database:
        database.execute("VACUUM INTO ?", [str(kept / "server.sqlite")])
    for lock in (kept / "berlin").glob("*lock"):
        lock.unlink()
    (kept / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
