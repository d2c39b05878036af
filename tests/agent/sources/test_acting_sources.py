"""The `http` and `python` sources."""

import pickle
import re
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpcore
import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_agent.rows import Rows
from fedbandit_protocol.errors import FedbanditError, InputError
from tests.support.commands import Background, fedbandit, read_result, read_trace, write_file
from tests.support.servers import ServerProcess, eventually, free_port

BODIES = {"/ok": b'{"load": {"now": 0.25}}', "/text": b"hello", "/nan": b'{"load": {"now": NaN}}', "/empty": b"{}"}
LATENCY = {"goal": "min"}


class Clock:
    """Stands in for the module `time` in the sources. It moves only when something sleeps."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    perf_counter = monotonic

    def sleep(self, seconds):
        self.now += seconds


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.client_address, self.headers))
        self.server.clock.sleep(7 * (self.path == "/slow"))
        body = BODIES.get(self.path, b"")
        self.send_response({"/error": 500, "/moved": 302}.get(self.path, 200))
        for header in (("Content-Length", len(body)), ("Location", "/ok"), ("Set-Cookie", "a=b")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.clock = [], Clock()
        server.handle_error = lambda *_: None  # a client may hang up on purpose
        for module in ("acting", "fetcher"):
            monkeypatch.setattr(f"fedbandit_agent.sources.{module}.time", server.clock)
        paths = ["ok", "slow", "error", "moved", "text", "nan", "empty"]
        server.urls = {path: f"http://127.0.0.1:{server.server_port}/{path}" for path in paths}
        server.urls["dead"] = f"http://127.0.0.1:{free_port()}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pulls(folder, source, arms, /, **keys):
    """These arms' rewards, from a source that has been sent to another process."""
    experiment = load_experiment(write_file(folder / "e.toml", name="e", agents=["lima"], source=source, **keys))
    spec = experiment.spec
    with closing(pickle.loads(pickle.dumps(experiment.file.source.open(spec, Rows.of(spec, [0]))))) as rewards:
        return [rewards.pull(np.array([[spec.arm_index[arm]]]), 0, None).item() for arm in arms]


def http(web, **keys):
    return {"kind": "http", "urls": web.urls, "pace": 0, "timeout": 60} | keys


def test_latency_is_in_seconds_and_a_quick_failure_is_worth_the_whole_timeout(tmp_path, web, caplog):
    slow, *failures = pulls(tmp_path, http(web, timeout=30), ["slow", "error", "moved", "dead", "dead"], reward=LATENCY)
    assert slow == 7
    assert failures == [30] * 4
    assert [path for path, *_ in web.seen] == ["/slow", "/error", "/moved"]
    assert len(caplog.records) == 3


def test_the_timeout_is_for_the_whole_reply(tmp_path, web, monkeypatch):
    """The reply comes at a byte a second, so no one wait is long."""
    connect = httpcore.SyncBackend.connect_tcp

    def connect_slowly(*arguments, **options):
        stream = connect(*arguments, **options)
        read = stream.read
        stream.read = lambda max_bytes, timeout=None: web.clock.sleep(1) or read(1, 60)
        return stream

    monkeypatch.setattr(httpcore.SyncBackend, "connect_tcp", connect_slowly)
    assert pulls(tmp_path, http(web, timeout=30, failure=99), ["ok"], reward=LATENCY) == [99]
    assert web.clock.now == 30


def test_success_is_a_status_of_200_to_299(tmp_path, web):
    assert pulls(tmp_path, http(web, reward="success"), ["ok", "error", "dead"], reward={"kind": "binary"}) == [1, 0, 0]


@pytest.mark.parametrize(
    ("own", "rules", "worst"), [({"failure": -1}, {}, -1), ({}, {"min": 0}, 0), ({}, {"max": 7, "goal": "min"}, 7)]
)
def test_a_field_that_cannot_be_had_is_worth_the_worst(tmp_path, web, own, rules, worst):
    source = http(web, reward="field", field="load.now", **own)
    assert pulls(tmp_path, source, ["ok", "text", "nan", "empty", "dead"], reward=rules) == [0.25] + [worst] * 4


def test_requests_are_paced_and_alike_but_for_their_connection(tmp_path, web, monkeypatch):
    monkeypatch.setenv("PROBE_AUTH", "Bearer x")
    source = http(web, pace=100, headers={"X-Probe": "1"}, headers_env={"Authorization": "PROBE_AUTH"})
    pulls(tmp_path, source, ["ok"] * 3, reward=LATENCY)
    assert web.clock.now == 200
    assert len({client for _, client, _ in web.seen}) == 3
    assert {(h["X-Probe"], h["Authorization"], h["Cookie"]) for *_, h in web.seen} == {("1", "Bearer x", None)}


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ({}, {}, 'set goal = "min"'),
        ({"failure": 1}, {"reward": LATENCY}, "`failure` must be at least `timeout`"),
        ({}, {"reward": LATENCY | {"max": 2}}, "a failed pull is worth 5, but the reward 5.0 is outside"),
        ({"reward": "success"}, {"reward": LATENCY}, 'goal = "max"'),
        ({"reward": "field", "field": "x"}, {}, "say what a failed request is worth"),
        ({"field": "x"}, {}, "go together"),
        ({"urls": {"a": "file:///x"}}, {}, "a URL is written like"),
        ({}, {"arms": ["A"], "reward": LATENCY}, "no URL for the arm 'A'; did you mean 'a'?"),
        ({"headers": {"X": "a\r\nY: b"}}, {"reward": LATENCY}, "printable ASCII"),
        ({"headers_env": {"X": "NO_SUCH_SECRET"}}, {"reward": LATENCY}, "set the variable NO_SUCH_SECRET"),
    ],
)
def test_settings_that_would_mislead_are_refused(tmp_path, source, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        pulls(tmp_path, {"kind": "http", "urls": {"a": f"http://127.0.0.1:{free_port()}/"}} | source, ["a"], **keys)


@pytest.fixture
def function(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def source(code, **keys):
        (tmp_path / "own_rewards.py").write_text(code)
        return {"kind": "python", "function": "own_rewards:pull"} | keys

    yield source
    sys.modules.pop("own_rewards", None)


def test_a_function_gives_numbers_or_none(tmp_path, function):
    source = function("import numpy\ndef pull(arm, agent): return [len(agent), numpy.True_, None][int(arm)]")
    np.testing.assert_array_equal(pulls(tmp_path, source, "012", arms=3), [4, 1, np.nan])


@pytest.mark.parametrize(
    ("result", "message"),
    [("1 / 0", "raised ZeroDivisionError"), ("'1'", "returned '1', not a number"), ("float('nan')", "finite number")],
)
def test_a_function_that_fails_stops_the_agent_unless_failure_has_a_worth(tmp_path, function, result, message):
    source = function(f"def pull(arm): return {result}")
    with pytest.raises(FedbanditError, match=f"pulling the arm '1' failed: .*{message}"):
        pulls(tmp_path, source, "1", arms=2)
    assert pulls(tmp_path, source | {"failure": -5}, "1", arms=2) == [-5]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "cannot load"),
        ("pull = 3", "plain function"),
        ("async def pull(arm): ...", "plain"),
        ("def pull(): ...", "take"),
    ],
)
def test_what_is_not_a_function_of_the_arm_is_refused(tmp_path, function, code, message):
    with pytest.raises(InputError, match=message):
        pulls(tmp_path, function(code), "", arms=2)


def test_a_run_calls_the_function_once_for_each_decision_and_never_for_a_forbidden_arm(tmp_path, function):
    source = function(
        "def pull(arm, agent):\n"
        "    with open(f'{__file__}.{agent}', 'a') as calls: calls.write(arm)\n"
        "    return float(arm)"
    )
    agents = ["a", {"name": "b", "allowed": [1, 2]}]
    keys = {"arms": 3, "agents": agents, "horizon": 30, "policy": {"name": "feducb-ue"}, "source": source}
    fedbandit("run", write_file(tmp_path / "e.toml", name="e", **keys), "--out", tmp_path / "out", "--trace")
    for name in "ab":
        decided = "".join(arm for _, agent, arm, _ in read_trace(tmp_path / "out") if agent == name)
        assert (tmp_path / f"own_rewards.py.{name}").read_text() == decided
    assert "0" not in decided
    assert (read_result(tmp_path / "out")["leader"], read_result(tmp_path / "out")["regret"]) == ("2", None)


def test_an_agent_that_waits_out_its_pace_still_syncs_and_stops(tmp_path, web):
    source = http(web, urls={"ok": web.urls["ok"]}, pace=3600)
    file = write_file(tmp_path / "e.toml", name="e", source=source, reward=LATENCY, sync={"interval": 0.05})
    with (
        ServerProcess(tmp_path, file) as server,
        Background(tmp_path, "agent", file, "--name", "a", "--server", server.url) as agent,
    ):
        eventually(lambda: server.http.get("/v1/experiments/e/agents/a").json().get("counts") == [1])
        assert agent.stop() == 0
