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
from tests.support.servers import ServerProcess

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


def main():
    (kept := SAMPLES / version("fedbandit")).mkdir(parents=True)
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
        fedbandit("export", "--db", server.db, "--out", kept / "export.jsonl")
        with closing(sqlite3.connect(Path(name, "server.db"))) as database:
            database.execute("VACUUM INTO ?", [str(kept / "server.sqlite")])
    (kept / "berlin" / "lock").unlink()
    (kept / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
