"""`fedbandit run`: what it measures, what it survives, and what it leaves behind."""

import signal

import psutil
import pytest

from tests.support.commands import Background, fedbandit, read_result, read_trace, write_file
from tests.support.needs import shared_data
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

MODEL = {
    "arms": 10,
    "agents": 3,
    "horizon": 800,
    "seed": 3,
    "policy": {"name": "feducb-ue"},
    "reward": {"sigma": 1.0},
    "source": {"kind": "gaussian", "means": [(20 - m) / 5 for m in range(1, 11)], "spread": 1.0},
}


def run_arguments(folder, url, name="model", **keys):
    file = write_file(folder / f"{name}.toml", name=name, **MODEL | keys)
    return "run", file, "--server", url, "--out", folder / name, "--trace"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """A run through a proxy: its trace, its result, the proxy, and the server's status."""
    folder = tmp_path_factory.mktemp("undisturbed")
    with ServerProcess(folder) as server, Proxy(server.port) as proxy:
        fedbandit(*run_arguments(folder, proxy.url))
        status = server.http.get("/v1/experiments/model").json()
        refusal = fedbandit(*run_arguments(folder, server.url), status=2).stderr
    assert "already has reports" in refusal
    return read_trace(folder / "model"), read_result(folder / "model"), proxy, status


def test_the_result_adds_up(undisturbed):
    trace, result, _, status = undisturbed
    assert result["decisions"] == len(trace) == status["decisions"] == 3 * (10 + 800)
    assert result["traffic"]["syncs"] == status["traffic"]["syncs"] == 3 * 81
    assert status["view"]["counts"] == [sum(arm == str(i) for _, _, arm, _ in trace) for i in range(10)]
    assert result["leader"] == status["leader"] and result["regret"] > 0


def test_agents_and_server_count_the_bytes_that_a_proxy_sees(undisturbed):
    _, result, proxy, status = undisturbed
    ours, theirs = result["traffic"], status["traffic"]
    assert (ours["bytes_up"], ours["bytes_down"]) == (theirs["bytes_up"], theirs["bytes_down"])
    # The proxy also sees the launcher, which creates the experiment and reads its status twice.
    assert ours["bytes_up"] + ours["bytes_down"] <= len(proxy.up) + len(proxy.down)
    assert len(proxy.up) - ours["bytes_up"] < 1000 and len(proxy.down) - ours["bytes_down"] < 10_000


def test_a_compact_sync_of_ten_arms_takes_under_339_bytes(undisturbed):
    _, _, proxy, _ = undisturbed
    assert (len(proxy.up) + len(proxy.down)) / proxy.syncs < 339


@pytest.mark.parametrize("form", [[], ["--plain"]], ids=["compact", "plain"])
def test_a_killed_server_and_lost_replies_change_nothing(form, undisturbed, tmp_path):
    with (
        ServerProcess(tmp_path) as server,
        Proxy(server.port, lose_replies={1, 2, 20, 21, 22, 200}) as proxy,
        Background(tmp_path, *run_arguments(tmp_path, proxy.url), *form) as run,
    ):
        for syncs in (50, 130):
            eventually(lambda: proxy.syncs >= syncs)  # noqa: B023
            server.restart()
        assert run.wait() == 0, run.log
        status = server.http.get("/v1/experiments/model").json()
    assert proxy.lost >= 5 and (b"application/msgpack" in proxy.up) == (not form)
    assert read_trace(tmp_path / "model") == undisturbed[0]
    assert status["view"] == undisturbed[3]["view"] and status["traffic"]["syncs"] == 3 * 81


def test_another_seed_gives_another_trace(undisturbed, shared_server, new_name, tmp_path):
    fedbandit(*run_arguments(tmp_path, shared_server.url, name := new_name(), seed=4, horizon=10))
    assert read_trace(tmp_path / name)[:30] != undisturbed[0][:30]


def test_a_live_run_reports_every_reward(shared_server, new_name, tmp_path):
    keys = {"agents": ["x", {"name": "y", "gap": 4}], "policy": {}, "sync": {"mode": "live"}}
    fedbandit(*run_arguments(tmp_path, shared_server.url, name := new_name(), **keys))
    trace, view = read_trace(tmp_path / name), shared_server.http.get(f"/v1/experiments/{name}").json()["view"]
    assert [t for t, agent, *_ in trace if agent == "y"] == list(range(4, 801, 4))
    assert sum(view["counts"]) == len(trace) == 800 + 200
    assert 2 * 10 < read_result(tmp_path / name)["traffic"]["syncs"] < 2 * 40


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGTERM", "SIGKILL", "an agent dies", "the server dies"])
def test_no_process_is_left_behind(ending, tmp_path):
    file = write_file(tmp_path / "long.toml", name="long", **MODEL | {"agents": 2, "horizon": 10**8})
    with Background(tmp_path, "run", file, env={"TMPDIR": str(tmp_path)}) as run:
        parent = psutil.Process(run.process.pid)
        eventually(lambda: len([child for child in parent.children() if child.net_connections()]) == 3)
        server, *agents = children = sorted(parent.children(), key=lambda child: "serve" not in child.cmdline())
        victim = {"an agent dies": agents[0], "the server dies": server}.get(ending, parent)
        victim.send_signal({"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM}.get(ending, signal.SIGKILL))
        assert run.wait() == {"Ctrl-C": 130, "SIGTERM": 143, "SIGKILL": -9}.get(ending, 2)
    if ending == "SIGKILL":
        eventually(lambda: not any(map(alive, children)))
    else:
        assert not any(map(alive, children)) and not list(tmp_path.glob("fedbandit-*"))
    assert ("stopped" in run.log) == ending.endswith("dies")


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_sequential_table_is_used_up_once(shared_server, new_name, tmp_path):
    rows = [(site, arm, i % 7) for site in "xy" for arm in ("=1+1", "b") for i in range(20 if site == "x" else 9)]
    (tmp_path / "log.csv").write_text("site,arm,reward\n" + "".join(f"{s},{a},{r}\n" for s, a, r in rows))
    source = {"kind": "table", "path": "log.csv", "site": "site", "arm": "arm", "reward": "reward"}
    file = write_file(tmp_path / "log.toml", name=new_name(), source=source | {"order": "sequential"})
    fedbandit("run", file, "--server", shared_server.url, "--out", tmp_path, "--trace")
    pulled = [(site, arm.removeprefix("'"), reward) for _, site, arm, reward in read_trace(tmp_path)]
    assert sorted(pulled) == sorted(rows)
    assert ",=1+1" not in (tmp_path / "decisions.csv").read_text()


def test_real_latencies_lead_to_the_best_arm(shared_server, new_name, tmp_path):
    path = str(shared_data("seattle_latency.csv"))
    source = {"kind": "table", "path": path, "site": "src", "arm": "dst", "reward": "fast"}
    file = write_file(tmp_path / "s.toml", name=new_name(), horizon=3000, reward={"kind": "binary"}, source=source)
    fedbandit("run", file, "--server", shared_server.url, "--out", tmp_path)
    result = read_result(tmp_path)
    assert result["leader"] == result["true_best"] == "26" and result["decisions"] == 20 * 3000
