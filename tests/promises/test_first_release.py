"""Release 0.1.0 itself, installed from git history, beside today's code."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fedbandit import Agent
from tests.support.brokers import CARRIERS
from tests.support.commands import Background, Sidecar, fedbandit, read_trace, write_file
from tests.support.needs import ROOT
from tests.support.plans import BINARY, UNEVEN, keys_of
from tests.support.servers import ServerProcess, eventually

COMMIT = "c314666"
PACKAGES = ["fedbandit", "fedbandit_protocol", "fedbandit_agent", "fedbandit_server", "fedbandit_lab"]
ADMIN, SHOP = "admin", "/v1/experiments/shop"
POLICIES = {"feducb-ue": {}, "aae-lcb": BINARY, "aae-aae": BINARY, "co-ucb": BINARY | {"agents": UNEVEN}}
SIMULATIONS = {
    f"{policy} {mode}": keys_of(policy, sync={"mode": mode}, **keys)
    for mode in ("lockstep", "live")
    for policy, keys in POLICIES.items()
}


def python(code, *arguments, env=None):
    """What a script prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The variables under which Python runs the release."""
    folder = tmp_path_factory.mktemp("release")
    archive, installed = folder / "fedbandit.tar.gz", folder / "installed"
    git = ["git", "-C", ROOT, "archive", "--prefix=fedbandit/", "-o", archive, COMMIT]
    if not shutil.which("git") or subprocess.run(git, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the git history lacks {COMMIT}")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--target", installed]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, archive], check=True)
    env = {"PYTHONPATH": str(installed)}
    places = python("import sys\nfor name in sys.argv[1:]: print(__import__(name).__file__)", *PACKAGES, env=env)
    assert [Path(place).parents[1] for place in places.splitlines()] == [installed] * len(PACKAGES)
    return env


def shop(folder):
    return write_file(folder / "shop.toml", name="shop", arms=["red", "grün"], reward={"window": 1e9})


def token_of(server, **whose):
    return server.http.post(f"{SHOP}/tokens", json=whose).raise_for_status().json()["token"]


LIVE_AGENT = """
import sys
from fedbandit import Agent

url, state, token = sys.argv[1:]
with Agent(url, "shop", "berlin", state=state, token=token, timeout=300) as agent:
    assert agent.sync(300)
    for value, arm in enumerate(agent.status()["arms"]):
        for _ in range(10):
            assert agent.reward(agent.decide(arms=[arm]).id, value) == "accepted"
    assert agent.sync(300)
"""


def test_its_agent_enrols_reports_and_follows_a_revision_on_todays_server(old, tmp_path):
    with ServerProcess(tmp_path, shop(tmp_path), admin_token=ADMIN) as server:
        arguments = server.url, tmp_path / "state", token_of(server, role="enrol")
        python(LIVE_AGENT, *arguments, env=old)
        server.http.post(f"{SHOP}/revisions", json={"add_arms": ["blue"]}).raise_for_status()
        python(LIVE_AGENT, *arguments, env=old)
        view = server.http.get(SHOP).json()["view"]
    assert (view["counts"], view["means"]) == ([20, 20, 10], pytest.approx([0, 1, 2]))


def test_its_lockstep_agent_plays_beside_todays_as_it_did_beside_its_own(old, tmp_path):
    file = write_file(tmp_path / "e.toml", **keys_of(agents=2))
    fedbandit("simulate", file, "--out", tmp_path / "out", "--trace", env=old)
    with (
        ServerProcess(tmp_path, file) as server,
        Background(tmp_path, "agent", file, "--name", 0, "--server", server.url, env=old) as older,
        Background(tmp_path, "agent", file, "--name", 1, "--server", server.url) as newer,
    ):
        assert (older.wait(), newer.wait()) == (0, 0)
        for agent in "01":
            pulls = Counter(arm for _, who, arm, _ in read_trace(tmp_path / "out") if who == agent)
            report = server.http.get(f"/v1/experiments/small/agents/{agent}").json()
            assert report["counts"] == [pulls[arm] for arm in "0123"]


AGENT_ALONE = """
import json, sys
from fedbandit import Agent

url, state, token = sys.argv[1:]
agent = Agent(url, "shop", "berlin", state=state, token=token)
rewarded, keyed, plain = agent.decide("buyer", ["red"]), agent.decide("visitor", ["grün"]), agent.decide(arms=["red"])
assert agent.reward(rewarded.id, 11) == "accepted"
agent.flush()
agent.close(0.01)
print(json.dumps({"rewarded": rewarded.id, "keyed": keyed.id, "plain": plain.id}))
"""


@pytest.fixture(scope="module")
def stored(old, tmp_path_factory):
    """The folder of what the release stored, and what is known of it. Its agent went on after its server had gone."""
    folder = tmp_path_factory.mktemp("stored")
    with ServerProcess(folder, shop(folder), admin_token=ADMIN, env=old) as server:
        server.http.post(f"{SHOP}/revisions", json={"add_arms": ["blue"]}).raise_for_status()
        token = token_of(server, agent="berlin")
        python(LIVE_AGENT, server.url, folder / "state", token, env=old)
        pages = {page: server.http.get(SHOP + page).json() for page in ("", "/revisions", "/history", "/tokens")}
        server.stop()
    ids = json.loads(python(AGENT_ALONE, server.url, folder / "state", token, env=old))
    fedbandit("export", "--db", server.db, "--out", folder / "export.jsonl", env=old)
    return folder, token, pages, ids


def holds(now, then):
    """Whether a document has all that an earlier one had. It may have more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("source", ["database", "export"])
def test_what_it_stored_opens_whole(stored, source, tmp_path):
    original, token, pages, ids = stored
    folder = shutil.copytree(original, tmp_path / "copy")
    db = f"sqlite:///{folder / ('server.db' if source == 'database' else 'new.db')}"
    if source == "export":
        fedbandit("import", folder / "export.jsonl", "--db", db)
    with ServerProcess(tmp_path, folder / "shop.toml", db=db, admin_token=ADMIN) as server:
        now = {page: server.http.get(SHOP + page).json() for page in pages}
        assert holds(now[""], {key: pages[""][key] for key in ("id", "spec", "traffic", "decisions")})
        assert holds(now[""]["view"], {key: pages[""]["view"][key] for key in ("counts", "means", "noise")})
        assert holds(now["/revisions"], pages["/revisions"]) and holds(now["/tokens"], pages["/tokens"])
        assert len(now["/history"]["points"]) >= len(pages["/history"]["points"]) > 0

        with Agent(server.url, "shop", "berlin", state=folder / "state", token=token) as agent:
            assert (agent.status()["decisions"], agent.status()["pending"]) == (33, 2)
            assert agent.decide("visitor").id == ids["keyed"]
            assert agent.reward(ids["rewarded"], 5) == "duplicate"
            assert agent.reward(key="visitor", value=12) == agent.reward(ids["plain"], 13) == "accepted"
            assert agent.sync(300)
        view = server.http.get(SHOP).json()["view"]
    assert (view["counts"], view["means"]) == ([12, 11, 10], pytest.approx([2, 2, 2]))


SIMULATE = """
import sys
from fedbandit.main import main

_, suffix, *files = sys.argv
for file in files:
    sys.argv = ["fedbandit", "simulate", file, "--trace", "--out", file + suffix]
    try:
        main()
    except SystemExit as end:
        assert not end.code, file
"""


@pytest.fixture(scope="module")
def simulated(old, tmp_path_factory):
    """Each side plays all the files in one process, as starting takes longer than playing."""
    folder = tmp_path_factory.mktemp("simulated")
    files = [write_file(folder / name, **keys) for name, keys in SIMULATIONS.items()]
    python(SIMULATE, " then", *files, env=old)
    python(SIMULATE, " now", *files)
    return folder


@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_seed_gives_the_decisions_that_it_gave(simulated, name):
    then = read_trace(simulated / f"{name} then")
    assert len(then) >= 200 and len({arm for _, _, arm, _ in then}) > 1
    assert read_trace(simulated / f"{name} now") == then


@pytest.mark.parametrize("kind", CARRIERS)
def test_its_feeds_carry_on_with_no_replay_and_no_loss(kind, old, shared_server, new_experiment, tmp_path):
    with CARRIERS[kind](tmp_path) as carrier:
        file = write_file(tmp_path / "e.toml", name=new_experiment(), feeds=[carrier.settings])
        arguments = file, "--name", "x", "--server", shared_server.url, "--state", tmp_path / "state"
        with Sidecar(tmp_path, *arguments, env=old) as sidecar:
            eventually(lambda: sidecar.status()["feeds"][0]["caught_up"])
            first, second = (json.dumps({"id": sidecar.post("/v1/decisions", {})["id"], "value": 1}) for _ in range(2))
            carrier.send(first)
            eventually(lambda: sidecar.status()["feeds"][0]["messages"] == 1)  # which counts those on disk
        carrier.send(second)
        with Sidecar(tmp_path, *arguments) as sidecar:
            [feed] = eventually(lambda: (feeds := sidecar.status()["feeds"])[0]["caught_up"] and feeds)
            assert (feed["messages"], feed["warnings"], sum(sidecar.status()["counts"])) == (1, [], 2)


def test_its_agent_hears_of_a_pause_and_is_refused_what_it_cannot_obey(old, shared_server, new_experiment, tmp_path):
    name = new_experiment(sync={"interval": 0.1}, horizon=10**9)
    path, file = f"/v1/experiments/{name}", write_file(tmp_path / "e.toml", name=name)
    shared_server.http.post(f"{path}/revisions", json={"set": {"interval": 5}}).raise_for_status()
    shared_server.http.post(f"{path}/revisions", json={"pause_arms": ["a", "b", "c"]}).raise_for_status()
    with Sidecar(tmp_path, file, "--name", "x", "--server", shared_server.url, env=old) as sidecar:
        assert {sidecar.post("/v1/decisions", {})["arm"] for _ in range(20)} == {"d"}
        assert shared_server.http.get(path).json()["agents"][0]["version"] == "0.1.0"
        refusal = shared_server.http.post(f"{path}/revisions", json={"set": {"half_life": "auto"}}).json()
        assert "would shut out the agents 'x'" in refusal["detail"]
        revised = shared_server.http.post(f"{path}/revisions", json={"set": {"policy.floor": 0.1}}).json()
        assert "the agents 'x' are of release 0.1.0" in revised["warnings"][0]
    write_file(file, name=new_experiment(reward={"half_life": 60}))
    arguments = "agent", file, "--name", "x", "--server", shared_server.url, "--listen", "127.0.0.1:0"
    assert "upgrade the agent" in fedbandit(*arguments, env=old, status=2).stderr
