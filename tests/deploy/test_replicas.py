"""Real replicas on a real PostgreSQL, behind nginx."""

import threading

import psycopg
import pytest

from benchmarks.fleet import holds_the_totals, play
from benchmarks.fleet_agents import Fleet
from fedbandit import Agent
from fedbandit_server.storage import database
from tests.support.balancer import balancer
from tests.support.commands import Background, fedbandit, read_trace, write_file
from tests.support.plans import keys_of
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


def test_a_lockstep_trace_survives_a_killed_replica_and_a_restarted_database(postgres, tmp_path):
    file, db = write_file(tmp_path / "e.toml", **keys_of(horizon=900)), postgres.new_database()
    fedbandit("run", file, "--out", tmp_path / "sqlite", "--trace")
    with (
        ServerProcess(tmp_path, db=db) as first,
        ServerProcess(tmp_path, db=db) as second,
        Proxy(first.port) as to_first,
        Proxy(second.port) as to_second,
        balancer(tmp_path, [to_first.port, to_second.port]) as port,
        Background(tmp_path, "run", file, "--server", f"http://127.0.0.1:{port}", "--out", tmp_path, "--trace") as run,
    ):
        eventually(lambda: min(to_first.syncs, to_second.syncs) >= 30)
        postgres.restart()
        after = to_first.syncs + 30
        eventually(lambda: to_first.syncs >= after)
        first.kill()
        assert second.http.get("/v1/experiments/small").json()["meeting"]["closed"] < 90, "the run was not over yet"
        assert run.wait() == 0, run.log
    assert "the database fails" in first.log + second.log
    assert read_trace(tmp_path) == read_trace(tmp_path / "sqlite")


def test_live_agents_carry_on_after_a_move_from_sqlite_to_replicas(postgres, tmp_path):
    db, export = postgres.new_database(), tmp_path / "export.jsonl"

    def play(url):
        for name in tokens:
            with Agent(url, "e", name, state=tmp_path / name, token=tokens[name]) as agent:
                for _ in range(10):
                    agent.reward(agent.decide(arms=[name]).id, 1 + agent.status()["decisions"])
                    assert agent.sync(60)

    with ServerProcess(tmp_path, admin_token="admin") as old:
        old.http.put("/v1/experiments/e", json={"arms": ["x", "y"]}).raise_for_status()
        tokens = {
            name: old.http.post("/v1/experiments/e/tokens", json={"agent": name}).json()["token"] for name in "xy"
        }
        play(old.url)
    fedbandit("export", "--db", old.db, "--out", export)
    fedbandit("import", export, "--db", db)
    with (
        ServerProcess(tmp_path, db=db, admin_token="admin") as first,
        ServerProcess(tmp_path, db=db, admin_token="admin") as second,
        balancer(tmp_path, [first.port, second.port]) as port,
    ):
        play(f"http://127.0.0.1:{port}")
        for replica in (first, second):
            view = replica.http.get("/v1/experiments/e").json()["view"]
            assert view["counts"] == [20, 20] and view["means"] == pytest.approx([11.5, 11.5])


def test_a_fleets_totals_are_exact_though_a_replica_is_killed_under_load(postgres, tmp_path):
    fleet = Fleet(db := postgres.new_database(), agents=1100, group=275)
    with (
        ServerProcess(tmp_path, db=db, admin_token="admin") as first,
        ServerProcess(tmp_path, db=db, admin_token="admin") as second,
    ):
        play(fleet, [first, second], 275, 1e6)
        play(fleet, [first, second], 1100, 1e6)
        assert holds_the_totals(fleet, first)
        assert play(fleet, [first, second], 825, 1e6, halfway=first.kill).repeated
        assert holds_the_totals(fleet, second)
        assert "Traceback" not in second.log


def test_a_replica_waits_for_anothers_migration_however_long_it_takes(postgres, monkeypatch):
    monkeypatch.setattr("fedbandit_server.storage.postgres.SILENCE_SECONDS", 1.0)
    with psycopg.connect(db := postgres.new_database()) as other:
        other.execute("SELECT pg_advisory_xact_lock(%s)", (database._MIGRATION_LOCK,))
        (ending := threading.Timer(3.0, other.commit)).start()
        with database.open_database(db):
            ending.join()
            assert other.execute("SELECT count(*) FROM experiments").fetchone() == (0,)
