"""`fedbandit serve` as a real process."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from fedbandit.listening import address_of, bind
from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.messages.compact import MEDIA_TYPE, pack_report
from fedbandit_protocol.messages.report import Report
from tests.support.commands import fedbandit, write_file
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually
from tests.support.services import bearer, refusal, report, serving

pytestmark = pytest.mark.slow

E = "/v1/experiments/e"
SYNC = E + "/agents/x/sync"


def test_sigkill_loses_nothing_acknowledged_and_sigterm_releases_waiters(tmp_path):
    live = write_file(tmp_path / "live.toml", name="e", arms=2)
    lockstep = write_file(tmp_path / "lockstep.toml", name="f", arms=2, agents=2, horizon=10)
    with ServerProcess(tmp_path, live, lockstep, "--log-json") as server, ThreadPoolExecutor() as pool:
        for seq in range(5):
            server.http.post(SYNC, json=report(seq, [seq + 1, 1])).raise_for_status()
        before = server.http.get(E).json()
        server.restart()
        assert server.http.get(E).json() | {"time": 0} == before | {"time": 0}
        assert before["view"]["counts"] == [5, 1]

        waiter = pool.submit(server.http.post, "/v1/experiments/f/agents/0/sync", json=report(0))
        eventually(lambda: "\nfedbandit_waiting_agents 1" in server.http.get("/metrics").text)
        assert server.stop() == 0
        assert waiter.result().status_code == 202
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert [line["message"] for line in lines if line["logger"].startswith("fedbandit_server")] == [
        "created the experiment 'e'",
        "created the experiment 'f'",
    ]


@pytest.mark.parametrize("keys", [{}, {"agents": ["x"], "horizon": 100}], ids=["live", "lockstep"])
def test_sigkill_loses_no_byte_of_an_answered_sync(keys, tmp_path):
    file = write_file(tmp_path / "e.toml", name="e", arms=2, **keys)
    with ServerProcess(tmp_path, file) as server, Proxy(server.port) as proxy:
        with httpx.Client(base_url=proxy.url, trust_env=False) as agent:
            for seq in range(0, 6, 2):
                compact = pack_report(Report(**report(seq + 1, release=RELEASE)), None, None)
                assert agent.post(SYNC, json=report(seq)).status_code == 200
                assert agent.post(SYNC, content=compact, headers={"content-type": MEDIA_TYPE}).status_code == 200
            server.restart()
        traffic = server.http.get(E).json()["traffic"]
    assert traffic == {"syncs": 6, "bytes_up": len(proxy.up), "bytes_down": len(proxy.down), "measured": True}


def test_tls_with_a_private_ca_and_a_token_from_a_file_until_stdin_closes(tmp_path):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    (tmp_path / "token").write_text("secret\n")
    arguments = "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"
    env = {"FEDBANDIT_ADMIN_TOKEN_FILE": str(tmp_path / "token")}
    with ServerProcess(tmp_path, *arguments, env=env, verify=trust) as server:
        assert refusal(server.http.put(E, json={"arms": 2})) == "unauthenticated"
        server.http.headers.update(bearer("secret"))
        server.http.put(E, json={"arms": 2}).raise_for_status()
        assert server.http.post(SYNC, json=report(0)).json()["agents"] == 1
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(server.url + "/livez", trust_env=False)
        server.http.close()
        server.process.stdin.close()
        assert server.process.wait(60) == 0
    assert server.log.count("\n") == 1


def test_readiness_follows_the_database_and_a_restart_of_it_loses_nothing(postgres):
    with serving(postgres.new_database()) as http, ThreadPoolExecutor() as pool:
        http.put(E, json={"arms": 2, "agents": ["x", "y"], "horizon": 10})
        waiter = pool.submit(http.post, SYNC, json=report(0))
        eventually(lambda: http.app.state.backend.worker.waiting)
        postgres.stop()
        try:
            outcomes = [waiter.result(), http.get("/readyz"), http.post(SYNC, json=report(0)), http.get("/livez")]
            assert [refusal(response) for response in outcomes] == ["unavailable"] * 3 + [None]
            assert "\nfedbandit_database_up 0" in http.get("/metrics").text
        finally:
            postgres.start()
        assert http.get("/readyz").status_code == 200
        assert http.post(E + "/agents/y/sync", json=report(0)).json()["agents"] == 2


def test_a_bad_start_exits_with_a_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in fedbandit("serve", "--port", taken.getsockname()[1], status=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []
    options = "serve", "--port", "0", "--db", "sqlite://"
    assert "TLS certificate" in fedbandit(*options, "--tls-cert", __file__, status=2).stderr
    files = [write_file(tmp_path / f"{arms}.toml", name="e", arms=arms) for arms in (2, 3)]
    assert "exists with another spec" in fedbandit(*options, *files, status=2).stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::"])
def test_listening_beyond_loopback_needs_a_token_or_a_flag(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)
    with pytest.raises(InputError, match="set SOME_TOKEN, or pass --insecure"):
        bind(host, 1234, guarded=False, insecure=False, token_variable="SOME_TOKEN")
    for guarded in (True, False):
        assert bind(host, 1234, guarded=guarded, insecure=not guarded, token_variable="T")[1] == 1234


def test_loopback_needs_neither():
    with bind("localhost", 0, guarded=False, insecure=False, token_variable="T") as listener:
        assert address_of(listener) == f"http://127.0.0.1:{listener.getsockname()[1]}"
    with pytest.raises(InputError, match="0 to 65535"):
        bind("localhost", 70_000, guarded=False, insecure=False, token_variable="T")
