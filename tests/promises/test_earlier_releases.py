"""The earlier releases themselves, installed from git history, beside today's code."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fedbandit import Agent
from fedbandit_protocol import RELEASE
from fedbandit_protocol.messages.view import FIELDS
from tests.support.brokers import CARRIERS
from tests.support.commands import Background, Sidecar, fedbandit, read_trace, write_file
from tests.support.plans import BINARY, UNEVEN, keys_of
from tests.support.releases import COMMITS, git_archive
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

PACKAGES = ["fedbandit", "fedbandit_protocol", "fedbandit_agent", "fedbandit_server", "fedbandit_lab"]
ADMIN, SHOP = "admin", "/v1/experiments/shop"
UPGRADE = f"upgrade this agent to fedbandit {RELEASE}"
POLICIES = {"feducb-ue": {}, "aae-lcb": BINARY, "aae-aae": BINARY, "co-ucb": BINARY | {"agents": UNEVEN}}
SIMULATIONS = {
    f"{policy} {mode}": keys_of(policy, sync={"mode": mode}, **keys)
    for mode in ("lockstep", "live")
    for policy, keys in POLICIES.items()
} | {policy: keys_of(policy) for policy in ("gossip-ucb", "pf-ucb")}


def python(code, *arguments, env=None):
    """What a script prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=COMMITS)
def old(request, tmp_path_factory):
    """The variables under which Python runs the release."""
    folder = tmp_path_factory.mktemp("release")
    archive, installed = git_archive(request.param, folder / "fedbandit.tar.gz"), folder / "installed"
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


def test_its_running_sidecar_takes_the_upgraded_server_for_away_and_reports_all_once_upgraded(old, tmp_path):
    file = write_file(tmp_path / "shop.toml", name="shop", arms=["red", "grün"], sync={"interval": 0.2})

    def serve(sidecar, visitors):
        decisions = [sidecar.post("/v1/decisions", {}) for _ in range(visitors)]
        statuses = sidecar.post("/v1/rewards", [{"id": each["id"], "value": 2} for each in decisions])
        assert statuses == [{"status": "accepted"}] * visitors

    def reported():
        return sum(server.http.get(SHOP).json()["view"]["counts"])

    with ServerProcess(tmp_path, file, admin_token=ADMIN, env=old) as server:
        arguments = file, "--name", "x", "--server", server.url, "--state", tmp_path / "state"
        arguments += "--token", token_of(server, role="enrol")
        with Sidecar(tmp_path, *arguments, env=old) as sidecar:
            serve(sidecar, 10)
            eventually(lambda: reported() == 10)
            del server.env["PYTHONPATH"]
            server.restart()
            serve(sidecar, 20)
            eventually(lambda: UPGRADE in (sidecar.status()["error"] or ""))
            sidecar.restart()  # It now asks for its briefing first.
            serve(sidecar, 30)
            waiting = sidecar.post("/v1/decisions", {"key": "visitor"})
            eventually(lambda: UPGRADE in sidecar.log)
            assert sidecar.http.get("/readyz").is_success and sidecar.stop() == 0
        assert reported() == 10
        with Sidecar(tmp_path, *arguments) as sidecar:
            assert sidecar.post("/v1/rewards", {"id": waiting["id"], "value": 63}) == {"status": "accepted"}
            eventually(lambda: reported() == 61)
        view = server.http.get(SHOP).json()["view"]
    assert sum(n * (mean or 0) for n, mean in zip(view["counts"], view["pooled_means"], strict=True)) == pytest.approx(
        183
    )


def test_its_lockstep_agent_waits_and_plays_as_it_would_have_once_upgraded(old, tmp_path):
    file = write_file(tmp_path / "e.toml", **keys_of(agents=2))
    fedbandit("simulate", file, "--out", tmp_path / "out", "--trace", env=old)
    with ServerProcess(tmp_path, file) as server:
        first, second = (("agent", file, "--name", i, "--server", server.url, "--state", tmp_path / i) for i in "01")
        with Background(tmp_path, *second) as newer:
            with Background(tmp_path, *first, env=old) as older:
                eventually(lambda: UPGRADE in older.log)
                assert older.process.poll() is None
            fedbandit(*first)
            assert newer.wait() == 0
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
        assert now[""]["recent"] is None and "as the server has it" not in server.log
        assert "agrees" in fedbandit("check", folder / "shop.toml", "--server", server.url, "--token", ADMIN).stdout
        assert holds(now["/revisions"], pages["/revisions"]) and holds(now["/tokens"], pages["/tokens"])
        assert len(now["/history"]["points"]) >= len(pages["/history"]["points"]) > 0
        assert all(len(point["means"]) == len(point["shares"]) == 3 for point in now["/history"]["points"])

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
def test_its_feeds_carry_on_with_no_replay_and_no_loss(kind, old, tmp_path):
    with CARRIERS[kind](tmp_path) as carrier, ServerProcess(tmp_path, shop(tmp_path), env=old) as server:
        file = write_file(tmp_path / "e.toml", name="shop", feeds=[carrier.settings])
        arguments = file, "--name", "x", "--server", server.url, "--state", tmp_path / "state"
        with Sidecar(tmp_path, *arguments, env=old) as sidecar:
            eventually(lambda: sidecar.status()["feeds"][0]["caught_up"])
            first, second = (json.dumps({"id": sidecar.post("/v1/decisions", {})["id"], "value": 1}) for _ in range(2))
            carrier.send(first)
            eventually(lambda: sidecar.status()["feeds"][0]["messages"] == 1)  # which counts those on disk
        carrier.send(second)
        del server.env["PYTHONPATH"]
        server.restart()
        with Sidecar(tmp_path, *arguments) as sidecar:
            [feed] = eventually(lambda: (feeds := sidecar.status()["feeds"])[0]["caught_up"] and feeds)
            assert (feed["messages"], feed["warnings"], sum(sidecar.status()["counts"])) == (1, [], 2)


def test_a_meeting_that_it_closed_answers_a_report_with_any_fields(old, tmp_path):
    file, path = write_file(tmp_path / "e.toml", **keys_of(agents=1)), "/v1/experiments/small/agents/0/sync"
    report = {"seq": 0, "counts": [1, 1, 1, 1], "means": [1, 2, 3, 4]}
    with ServerProcess(tmp_path, file, env=old) as server:
        then = server.http.post(path, json=report).raise_for_status().json()
        del server.env["PYTHONPATH"]
        server.restart()
        now = server.http.post(path, json=report | {"fields": list(FIELDS)}).raise_for_status().json()
    assert holds(now, then) and now.keys() >= FIELDS.keys()
