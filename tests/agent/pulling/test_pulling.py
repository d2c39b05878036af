"""`fedbandit agent` with a source, as real processes."""

import re
import signal
from contextlib import ExitStack

import pytest

from tests.support.commands import Background, fedbandit, write_file
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow

SOURCE = {"kind": "gaussian", "means": [0.3, 0.2, 0.1, 0.0], "spread": 0.2}
LOCKSTEP = {"agents": ["x", "y"], "horizon": 1500, "policy": {"name": "feducb-ue"}}
LIVE = {"agents": ["x", "y"], "sync": {"mode": "live", "every": 200}}


def agent(folder, experiment, name, url, *more):
    file = write_file(folder / f"{experiment}-{name}.toml", name=experiment, source=SOURCE)
    return Background(folder, "agent", file, "--name", name, "--server", url, *more)


def stored(server, experiment, name):
    return {"seq": -1} | server.http.get(f"/v1/experiments/{experiment}/agents/{name}").json()


def tally(report):
    return [report[key] for key in ("seq", "counts", "means", "variances", "decisions")]


def test_a_killed_lockstep_agent_ends_as_an_undisturbed_one(shared_server, new_experiment, tmp_path):
    calm, rough, url = new_experiment(**LOCKSTEP), new_experiment(**LOCKSTEP), shared_server.url
    with Proxy(shared_server.port) as proxy, ExitStack() as stack:
        agents = [stack.enter_context(agent(tmp_path, calm, name, proxy.url)) for name in "xy"]
        assert [each.wait() for each in agents] == [0, 0]
    told = [re.search(r"([\d,]+) bytes up, ([\d,]+) bytes down", each.output).groups() for each in agents]
    traffic = shared_server.http.get(f"/v1/experiments/{calm}").json()["traffic"]
    seen = [len(proxy.up), len(proxy.down)]
    assert [sum(int(own[way].replace(",", "")) for own in told) for way in (0, 1)] == seen
    assert [traffic["bytes_up"], traffic["bytes_down"]] == seen

    with agent(tmp_path, rough, "x", url, "--state", tmp_path / "x") as x, agent(tmp_path, rough, "y", url) as y:
        for victim, seq in ((x, 10), (y, 40), (x, 70)):
            eventually(lambda: stored(shared_server, rough, "x")["seq"] >= seq)  # noqa: B023
            victim.restart()
        assert x.wait() == y.wait() == 0
    for name in "xy":
        assert tally(stored(shared_server, rough, name)) == tally(stored(shared_server, calm, name))


def test_a_killed_live_agent_reports_each_round_once(shared_server, new_experiment, tmp_path):
    name = new_experiment(**LIVE, horizon=15_000)
    with agent(tmp_path, name, "x", shared_server.url, "--state", tmp_path / "x") as x:
        for seq in (5, 20):
            eventually(lambda: stored(shared_server, name, "x")["seq"] >= seq)  # noqa: B023
            x.restart()
        assert x.wait() == 0
    report = stored(shared_server, name, "x")
    assert sum(report["counts"]) == report["decisions"] == 15_000


def test_a_stalled_live_agent_holds_nobody_up_and_sigterm_reports(shared_server, new_experiment, tmp_path):
    name = new_experiment(**LIVE)
    with agent(tmp_path, name, "x", shared_server.url) as x, agent(tmp_path, name, "y", shared_server.url) as y:
        eventually(lambda: stored(shared_server, name, "x")["seq"] >= 2)
        x.process.send_signal(signal.SIGSTOP)
        before = stored(shared_server, name, "y")["seq"]
        eventually(lambda: stored(shared_server, name, "y")["seq"] >= before + 20)
        assert y.stop() == 0
    assert f"{sum(stored(shared_server, name, 'y')['counts']):,.0f} decisions" in y.output


def test_a_deadline_closes_meetings_without_the_absentee(shared_server, new_experiment, tmp_path):
    name = new_experiment(**LOCKSTEP | {"horizon": 40, "sync": {"every": 10, "deadline": 0.05}})
    for late in "xy":
        with agent(tmp_path, name, late, shared_server.url) as one:
            assert one.wait() == 0
    assert sum(stored(shared_server, name, "y")["counts"]) == 44


def test_a_second_process_takes_the_name_and_the_first_is_told(shared_server, new_experiment, tmp_path):
    name = new_experiment(**LOCKSTEP | {"horizon": 20})
    with agent(tmp_path, name, "x", shared_server.url) as first:
        writer = eventually(lambda: stored(shared_server, name, "x").get("writer"))
        with agent(tmp_path, name, "x", shared_server.url) as second:
            eventually(lambda: stored(shared_server, name, "x")["writer"] != writer)
            with agent(tmp_path, name, "y", shared_server.url) as y:
                assert (first.wait(), second.wait(), y.wait()) == (2, 0, 0)
    assert "another process now reports as 'x'" in first.log


def test_an_agent_waits_for_a_server_that_is_away_and_stops_when_told(tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=4, **LOCKSTEP)
    with ServerProcess(tmp_path, file) as server:
        server.kill()
        with agent(tmp_path, "e", "x", server.url) as x:
            eventually(lambda: "trying again" in x.log)
            server.start()
            eventually(lambda: stored(server, "e", "x")["seq"] == 0)
            assert x.stop() == 0  # while it waits for y


@pytest.mark.parametrize(
    ("keys", "name", "words"),
    [
        ({"arms": ["A", "b", "c", "d"]}, "x", ["'A', 'b'", "'a', 'b'"]),
        ({"reward": {"goal": "min"}}, "x", ["reward.goal is 'min' here but 'max' on the server"]),
        ({"sync": {"evry": 5}}, "x", ["did you mean 'every'"]),
        ({}, "z", ["'z'"]),
        ({"name": "nothing"}, "x", ["'nothing'"]),
    ],
)
def test_a_site_that_does_not_fit_is_told_why(keys, name, words, shared_server, new_experiment, tmp_path):
    file = write_file(tmp_path / "site.toml", **{"name": new_experiment(**LOCKSTEP), "source": SOURCE} | keys)
    error = fedbandit("agent", file, "--name", name, "--server", shared_server.url, status=2).stderr
    assert all(word in error for word in words), error


def test_the_server_cannot_make_an_agent_import_a_module(shared_server, new_experiment, tmp_path):
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    name = new_experiment(**LOCKSTEP | {"policy": {"name": "planted:Policy"}})
    file = write_file(tmp_path / "site.toml", name=name, source=SOURCE)
    error = fedbandit("agent", file, "--name", "x", "--server", shared_server.url, status=2, cwd=tmp_path).stderr
    assert "--policy" in error and not (tmp_path / "imported").exists()
