"""Every command answers bad input with its cause and exit status 2."""

import socket
import sys

import pytest

from fedbandit.main import main
from tests.support.commands import write_file

PLAYABLE = {"name": "e", "arms": 2, "agents": 2, "horizon": 5, "source": {"kind": "bernoulli", "means": [0.1, 0.2]}}
READERS = {
    "run": [],
    "simulate": [],
    "compare": ["--policy", "co-ucb"],
    "check": [],
    "create": [],
    "serve": ["--port", "0"],
    "agent": ["--name", "0"],
}


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys, shared_server):
    """Runs the command in this process, as starting one for each case would take minutes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDBANDIT_SERVER", shared_server.url)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    monkeypatch.setattr("fedbandit.output.logs.configure", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedbandit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("command", READERS)
def test_a_file_that_cannot_be_used(command, refusal, tmp_path):
    (tmp_path / "binary.toml").write_bytes(b"\xff\xfe\x00")
    (tmp_path / "deep.toml").write_text("arms = " + "[" * 100_000)
    (tmp_path / "empty.toml").touch()
    write_file(tmp_path / "typo.toml", **PLAYABLE, horizont=3)
    causes = {
        "missing.toml": "No such file",
        ".": "directory",
        "binary.toml": "UTF-8",
        "deep.toml": "nested too deeply",
        "empty.toml": "'name' is missing",
        "typo.toml": "line 6: unknown key 'horizont'; did you mean 'horizon'?",
    }
    for file, cause in causes.items():
        assert cause in refusal(command, file, *READERS[command])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"arms": 10**9}, "1 to 10,000 arms"),
        ({"agents": 10**9}, "1 to 200,000 agents"),
        ({"agents": 1000}, "simulate"),
        ({"horizon": -1}, "horizon"),
        ({"policy": {"name": "thomson"}}, "did you mean 'thompson'?"),
        ({"policy": {"name": "gossip-ucb"}}, "has no server"),
        ({"policy": {"name": "nowhere:Nothing"}}, "nowhere"),
        ({"source": {"kind": "bernoulli", "means": [0.1]}}, "means"),
        ({"source": {"kind": "table", "path": "t.csv", "site": "s", "arm": "a", "reward": "rewrd"}}, "'reward'?"),
    ],
)
def test_an_experiment_that_cannot_be_run(keys, cause, refusal, tmp_path):
    (tmp_path / "t.csv").write_text("s,a,reward\n0,0,1\n")
    assert cause in refusal("run", write_file(tmp_path / "e.toml", **PLAYABLE | keys))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "e.toml", "--trace"], "needs --out"),
        (["run", "e.toml", "--out", "e.toml"], "e.toml"),
        (["simulate", "e.toml", "--out", "e.toml/below"], "e.toml"),
        (["agent", "e.toml", "--name", ""], "name"),
        (["agent", "e.toml", "e.toml", "--name", "0"], "2 files name the experiment"),
        (["agent", "e.toml", "--name", "0", "--listen", "localhost"], "HOST:PORT"),
        (["agent", "e.toml", "--name", "0", "--state", "e.toml"], "cannot keep state"),
        (["serve", "--port", "70000"], "port"),
        (["serve", "--port", "0", "--db", "mysql://x"], "sqlite:///path"),
        (["serve", "--port", "0", "--db", "sqlite:///e.toml"], "not a database"),
        (["serve", "--port", "0", "--db", "sqlite://", "--tls-cert", "e.toml"], "e.toml"),
        (["status", "no-such-experiment"], "no-such-experiment"),
        (["status", "--server", "localhost:8000"], "http://"),
        (["status", "--token", "two\nlines"], "token"),
        (["status", "--server", "https://127.0.0.1:1", "--ca", "e.toml"], "e.toml"),
        (["revise", "e"], "say what to change"),
        (["delete", "no-such-experiment", "--yes"], "no-such-experiment"),
        (["token", "create", "e"], "either --agent"),
        (["token", "create", "--role", "enrol"], "name the experiment"),
        (["export", "--db", "sqlite:///none.db"], "no database file"),
        (["import", "e.toml"], "not a file that `fedbandit export` wrote"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_arguments_that_cannot_be_used(arguments, cause, refusal, tmp_path):
    before = write_file(tmp_path / "e.toml", **PLAYABLE).read_text()
    assert cause in refusal(*arguments)
    assert (tmp_path / "e.toml").read_text() == before


def test_a_port_that_is_taken_or_silent(refusal):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        assert f"127.0.0.1:{port}" in refusal("status", "--server", f"http://127.0.0.1:{port}")
        held.listen()
        assert "in use" in refusal("serve", "--port", port)
