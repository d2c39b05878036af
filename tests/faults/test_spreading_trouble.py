"""One trouble stays where it is, and health tells the truth. With real processes, and only what users can reach."""

import json
import os
import resource
import socket
import sqlite3
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial

import httpx
import psutil
import psycopg
import pytest
import trustme

from fedbandit import Agent, FedbanditError
from tests.support.commands import Background, Sidecar, command, fedbandit, write_file
from tests.support.gateway import gateway
from tests.support.needs import program
from tests.support.postgres import Postgres
from tests.support.servers import ServerProcess, eventually, free_port, listening

pytestmark = pytest.mark.slow

E = "/v1/experiments/e"
NOT_FOUND = 404, {}, b"404 page not found"
SOURCE = {"kind": "bernoulli", "means": [0.1, 0.2, 0.3, 0.4]}


def report(seq, arms=2, mean=0.5, **keys):
    return {"seq": seq, "counts": [seq + 1] * arms, "means": [mean] * arms} | keys


def sync(server, agent="x", seq=0, **keys):
    return server.http.post(f"{E}/agents/{agent}/sync", json=report(seq, **keys))


def peak_megabytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def file(tmp_path):
    return write_file(tmp_path / "e.toml", name="e", arms=["a", "b"])


def test_a_proxys_404_is_an_outage_like_any_other(shared_server, new_experiment, tmp_path):
    name, refusals = new_experiment(horizon=50), [NOT_FOUND] * 3
    file = write_file(tmp_path / "e.toml", name=name, source=SOURCE)
    with gateway(shared_server.port, lambda request: refusals.pop() if refusals else None) as url:
        assert "50 decisions" in fedbandit("agent", file, "--name", "x", "--server", url).stdout
        Agent(url, name, "y", state=tmp_path / "y").close()
        refusals += [NOT_FOUND] * 1000
        with Sidecar(tmp_path, file, "--name", "y", "--server", url, "--state", tmp_path / "y") as sidecar:
            assert sidecar.post("/v1/decisions", {})["arm"]


def test_a_gateway_may_want_a_header_redirect_compress_and_name_a_date(shared_server, new_experiment, monkeypatch):
    def answer(request):
        if request.headers["user-agent"] != "shop/1":
            return 403, {}, b"no"
        if not request.path.startswith("/new"):
            return 308, {"location": f"/new{request.path}"}, b""
        request.path = request.path.removeprefix("/new")
        return busy.pop() if busy else None

    busy = [(503, {"retry-after": format_datetime(datetime.now(UTC) + timedelta(seconds=1), True)}, b"")]
    monkeypatch.setenv("FEDBANDIT_HEADERS", "User-Agent: shop/1")
    with (
        gateway(shared_server.port, answer, compress=True) as url,
        Agent(url, new_experiment(), "x", timeout=10) as agent,
    ):
        assert agent.sync() and not busy


def test_a_sidecar_serves_on_when_one_of_its_experiments_is_deleted_or_made_anew(
    shared_server, new_experiment, tmp_path
):
    gone, anew, kept = names = [new_experiment(sync={"interval": 0.1}) for _ in range(3)]
    files = [write_file(tmp_path / f"{name}.toml", name=name) for name in names]
    with Sidecar(tmp_path, *files, "--name", "x", "--server", shared_server.url, "--state", tmp_path / "s") as sidecar:
        for name in (gone, anew):
            shared_server.http.delete(f"/v1/experiments/{name}").raise_for_status()
        shared_server.http.put(f"/v1/experiments/{anew}", json={"arms": 2}).raise_for_status()
        for _ in range(2):
            for name, words in ((gone, "has no experiment"), (anew, "another of that name")):
                eventually(lambda n=name, w=words: w in sidecar.http.post(f"/v1/decisions?experiment={n}").text)
                assert sidecar.http.get(f"/readyz?experiment={name}").status_code == 503
            assert sidecar.http.get("/readyz").status_code == 200
            assert sidecar.post(f"/v1/decisions?experiment={kept}", {}).keys() == {"id", "arm", "probability"}
            sidecar.restart()


def test_syncs_go_on_while_an_export_is_under_way(file, tmp_path):
    """The export is held up by a reader that does not read."""
    with ServerProcess(tmp_path, write_file(file, name="e", arms=5000)) as server:
        for agent in range(5):
            sync(server, agent, arms=5000, mean=1 / 3).raise_for_status()
        with subprocess.Popen(command("export", "--db", server.db), stdout=subprocess.PIPE) as export:
            head = export.stdout.readline()
            with closing(sqlite3.connect(tmp_path / "server.db")) as db:
                sync(server, "late", arms=5000).raise_for_status()
                _, logged, moved = db.execute("PRAGMA wal_checkpoint").fetchone()
            assert moved < logged, "the export reads from a snapshot, and has not gathered everything under a lock"
            assert (head + export.stdout.read()).count(b'"kind":"agent"') == 5


def test_a_scrape_of_a_large_experiment_takes_little_memory(file, tmp_path):
    with ServerProcess(tmp_path, write_file(file, name="e", arms=4000)) as server:
        for agent in range(250):
            sync(server, agent, arms=4000).raise_for_status()
        server.http.get(f"{E}/events").raise_for_status()  # It brings the review, which comes with or without a scrape.
        before = peak_megabytes(server.process)
        assert 'fedbandit_agents{experiment="e"} 250' in server.http.get("/metrics").text
        assert peak_megabytes(server.process) - before < 16  # The reports take 24.


def test_a_body_of_countless_unknown_keys_is_refused_cheaply(file, tmp_path):
    body = json.dumps({f"{i:x}": 0 for i in range(380_000)}, separators=(",", ":"))
    with (
        ServerProcess(tmp_path, file) as server,
        Sidecar(tmp_path, file, "--name", "x", "--server", server.url) as sidecar,
    ):
        for peer, path in ((server, f"{E}/agents/y/sync"), (server, f"{E}/revisions"), (sidecar, "/v1/rewards")):
            assert peer.http.post(path, content=body).status_code == 422 and peak_megabytes(peer.process) < 250


def test_a_decision_log_on_a_full_disk_keeps_a_bounded_backlog_and_stops_nothing(
    shared_server, new_experiment, tmp_path
):
    log = tmp_path / "logs" / "decisions.jsonl"
    with Agent(shared_server.url, new_experiment(), "x", decision_log=log) as agent:
        log.unlink()
        log.symlink_to("/dev/full")
        for i in range(12_000):
            agent.decide(f"{i:01000}")
            if i % 1000 == 0:
                with pytest.raises(FedbanditError, match="decision log"):
                    agent.flush()
        assert agent.reward(agent.decide().id, 1) == "accepted" and agent.sync()
        log.unlink()
        agent.flush()
        assert log.stat().st_size < 9 * 2**20 and "were dropped" in agent.status()["warnings"][0]


def test_names_that_come_and_go_are_folded_away_and_lose_no_reward(file, tmp_path):
    small = "import fedbandit_server.model.experiment as e; e.MAX_AGENTS = 3"
    (tmp_path / "sitecustomize.py").write_text(small)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(tmp_path)]))
    with ServerProcess(tmp_path, file, env={"PYTHONPATH": path}) as server:
        assert [sync(server, agent).status_code for agent in "abcd"] == [200, 200, 200, 409]
        server.http.post(f"{E}/revisions", json={"remove_agents": ["a"]}).raise_for_status()
        assert sync(server, "d").status_code == 200
        before = server.http.get(E).json()
        fedbandit("revise", "e", "--fold-absent", "0s", "--server", server.url)
        server.restart()
        after = server.http.get(E).json()
        assert (after["view"]["counts"], after["view"]["agents"], after["traffic"]) == ([3, 3], 1, before["traffic"])
        assert "was folded" in sync(server, "b", 1).text and sync(server, "new").json()["counts"] == [4, 4]
        fedbandit("revise", "e", "--admit-agent", "b", "--server", server.url)
        assert sync(server, "b", 1).json()["counts"] == [5, 5]


@contextmanager
def frozen(postgres):
    (parent := psutil.Process(postgres.process.pid)).suspend()  # first, so that no child comes or goes unseen
    children = parent.children()
    for process in children:
        process.suspend()
    try:
        yield
    finally:
        for process in [*children, parent]:
            process.resume()


def test_a_frozen_database_shows_in_the_metrics_and_the_log_even_with_tokens_on(file, tmp_path):
    with Postgres() as postgres, ServerProcess(tmp_path, file, db=postgres.new_database(), admin_token="a") as server:
        reader = {"authorization": f"Bearer {server.http.post('/v1/tokens', json={'role': 'read'}).json()['token']}"}
        with frozen(postgres):
            assert "\nfedbandit_database_up 0" in server.http.get("/metrics", headers=reader, timeout=9).text
            with ThreadPoolExecutor(20) as threads:  # none is left to pile up
                post = partial(server.http.post, json=report(0), timeout=20)
                replies = threads.map(post, [f"{E}/agents/{agent}/sync" for agent in range(20)])
                assert {reply.status_code for reply in replies} == {503}
            assert "the database fails: it has not answered" in server.log
        eventually(lambda: sync(server).status_code == 200)
        assert server.http.get("/metrics", headers={"authorization": "Bearer wrong"}).status_code == 401


def test_a_server_whose_disk_is_full_is_not_ready(file, tmp_path):
    with ServerProcess(tmp_path, file) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        assert sync(server).status_code == 503 == server.http.get("/readyz").status_code
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert server.http.head("/readyz").status_code == 200 == sync(server).status_code


def test_nor_is_one_whose_session_has_become_read_only_which_it_drops(postgres, file, tmp_path):
    def read_only(value):
        with psycopg.connect(db.rpartition("/")[0] + "/postgres", autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {db.rpartition('/')[2]} SET default_transaction_read_only = {value}")
            admin.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'test%%' AND %s", [value]
            )

    with ServerProcess(tmp_path, file, db=(db := postgres.new_database())) as server:
        read_only(True)
        assert {sync(server).status_code for _ in range(2)} == {503} == {server.http.get("/readyz").status_code}
        read_only(False)
        assert sync(server).status_code == 200


def test_several_hosts_an_sql_ascii_database_and_pgbouncer(postgres, file, tmp_path):
    with psycopg.connect(postgres.new_database(), autocommit=True) as admin:
        admin.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    port, folder = free_port(), postgres.folder
    (folder / "users").write_text('"fedbandit" ""')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = trust\nauth_file = users\npool_mode = transaction\nserver_reset_query_always = 1\n"
    )
    with subprocess.Popen([program("pgbouncer"), "-q", "pgbouncer.ini"], **postgres.as_user()) as bouncer:
        try:
            eventually(lambda: listening(port))
            db = f"postgresql://fedbandit@127.0.0.1:{free_port()},127.0.0.1:{port}/ascii"
            with ServerProcess(tmp_path, file, db=db) as server:
                assert [sync(server, "zürich", seq).status_code for seq in range(20)] == [200] * 20
                server.restart()
                assert server.http.get(E).json()["agents"][0]["name"] == "zürich"
        finally:
            bouncer.kill()


def test_a_feed_may_have_any_path(shared_server, new_experiment, tmp_path):
    file = write_file(tmp_path / "e.toml", name=new_experiment(), feeds=[{"kind": "jsonl", "path": "events"}])
    with Sidecar(tmp_path, file, "--name", "x", "--server", shared_server.url) as sidecar:
        (tmp_path / "events").write_text(json.dumps({"id": sidecar.post("/v1/decisions", {})["id"], "value": 1}))
        eventually(lambda: sum(sidecar.status()["counts"]) == 1)
        assert sidecar.http.head("/readyz").status_code == 200
        assert sidecar.http.post("/v1/decisions", headers={"origin": "https://elsewhere.example"}).status_code == 403


def test_revisions_keep_what_they_do_not_state_and_refuse_what_would_do_nothing(shared_server, new_experiment):
    name = new_experiment(agents=[{"name": "x", "allowed": ["a", "b"]}, "y"])
    path = f"/v1/experiments/{name}/revisions"
    assert shared_server.http.post(path, json={"admit_agents": ["x"]}).json()["spec"]["agents"][0]["allowed"] == [
        "a",
        "b",
    ]
    assert (
        shared_server.http.post(path, json={"finish": "a"}, headers={"origin": "http://elsewhere.example"}).status_code
        == 403
    )
    with Agent(shared_server.url, name, "x") as agent:
        agent.decide("visitor", ["b"])
        shared_server.http.post(path, json={"finish": "a"}, headers={"origin": shared_server.url}).raise_for_status()
        assert agent.sync() and agent.decide("visitor").arm == "a"
    for change in ({"finish": None}, {"add_arms": ["e"]}):
        assert "reopen" in shared_server.http.post(path, json=change).json()["detail"]


def test_a_server_follows_an_edited_file_as_far_as_it_can_and_never_undoes_an_operator(tmp_path):
    def start_with(**keys):
        write_file(file, **{"name": "e", "arms": ["a", "b"], "policy": {"floor": 0.1}} | keys)
        server.restart()
        return server.http.get(E).json()["spec"]

    file = write_file(tmp_path / "e.toml", name="e", arms=["a", "b"], policy={"floor": 0.1})
    with ServerProcess(tmp_path, file) as server:
        Agent(server.url, "e", "x", state=tmp_path / "x").close()
        change = {"add_arms": ["own"], "retire_arms": ["a"], "set": {"policy.floor": 0.2}}
        server.http.post(f"{E}/revisions", json=change).raise_for_status()
        spec = start_with(arms=["a", "b", "c"], sync={"interval": 5})
        assert (spec["arms"], spec["retired"], spec["policy"]["floor"]) == (["a", "b", "own", "c"], ["a"], 0.2)
        with Sidecar(tmp_path, file, "--name", "x", "--server", server.url, "--state", tmp_path / "x") as sidecar:
            eventually(lambda: sidecar.status()["revision"] == 3)
        assert spec["sync"]["interval"] == 5 and start_with(arms=["a", "b", "c"], sync={"interval": 5}) == spec
        assert start_with(reward={"kind": "binary"}, sync={"interval": 5}) == spec
        assert "reward.kind is 'binary' here but 'real' on the server" in server.log
        rolled_back = start_with()
        assert (rolled_back["sync"]["interval"], rolled_back["policy"]["floor"]) == (60, 0.2)


def test_the_variable_that_kubernetes_sets_for_a_service_is_no_port(tmp_path):
    """The missing certificate ends the command once it has read its options."""
    done = fedbandit(
        "serve", "--tls-key", "key.pem", env={"FEDBANDIT_PORT": "tcp://127.0.0.1:80"}, status=2, cwd=tmp_path
    )
    assert "tcp://" not in done.stderr and "--tls-cert" in done.stderr


def test_a_renewed_certificate_is_loaded(tmp_path):
    def issue(authority):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "new.pem")
        (tmp_path / "new.pem").replace(tmp_path / "tls.pem")
        authority.configure_trust(trust := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        return trust

    def answers(trust):
        try:
            return httpx.get(f"{server.url}/livez", verify=trust, trust_env=False).is_success
        except httpx.ConnectError:
            return False

    first = issue(trustme.CA())
    with ServerProcess(tmp_path, "--tls-cert", tmp_path / "tls.pem", verify=first) as server:
        assert answers(first)
        second = issue(trustme.CA())
        eventually(lambda: answers(second))


def test_server_and_sidecar_work_over_ipv6(file, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with (
        ServerProcess(tmp_path, file, "--host", "::1") as server,
        Background(tmp_path, "agent", file, "--name", "x", "--server", server.url, "--listen", "[::1]:0") as sidecar,
    ):
        url = sidecar.process.stdout.readline().split()[-1]
        assert "[::1]" in url and httpx.post(f"{url}/v1/decisions", trust_env=False).json()["arm"] in "ab"


def test_an_agent_may_stay_at_its_horizon(shared_server, new_experiment, tmp_path):
    file = write_file(tmp_path / "e.toml", name=new_experiment(horizon=5), source=SOURCE)
    with Background(tmp_path, "agent", file, "--name", "x", "--server", shared_server.url, "--stay") as agent:
        assert "5 decisions" in agent.process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            agent.process.wait(1)
        assert agent.stop() == 0
