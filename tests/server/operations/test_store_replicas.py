"""The database as the truth: migrations, replicas that race, and failures. On SQLite and on PostgreSQL."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, inspect, text
from sqlalchemy.exc import OperationalError

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.messages.report import Report
from fedbandit_server.operations import syncing
from fedbandit_server.operations.transaction import Job
from fedbandit_server.storage import schema
from fedbandit_server.storage.database import open_database
from tests.support.services import Replica, report


def test_the_migrations_give_the_declared_schema(db):
    with open_database(db) as engine, engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        for table in schema.metadata.tables.values():  # which Alembic does not compare
            found = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert found == [column.name for column in table.primary_key]


def test_replicas_that_start_together_migrate_once(db):
    script = "from fedbandit_server.storage.database import open_database as o\nstart.wait(60)\nwith o(db): pass"
    context = get_context("forkserver")  # Processes, because Alembic keeps its state in a module.
    context.set_forkserver_preload(["fedbandit_server.storage.database", "psycopg"])
    names = {"db": db, "start": context.Barrier(4)}
    replicas = [context.Process(target=exec, args=(script, names)) for _ in range(4)]
    for process in replicas:
        process.start()
    for process in replicas:
        process.join()
    assert [process.exitcode for process in replicas] == [0] * 4
    with open_database(db) as engine, engine.begin() as connection:
        assert connection.execute(schema.revocations.select()).all() == [(0,)]


def test_a_database_from_a_newer_release_is_refused(db):
    with open_database(db) as engine, engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer fedbandit"), open_database(db):
        pass


def test_sqlite_commits_durably(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/a.db") as engine, engine.begin() as connection:
        settings = [connection.scalar(text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]


def test_racing_replicas_lose_nothing_and_never_deadlock(new_replica):
    replicas = [new_replica() for _ in range(3)]

    def work(number):
        server = replicas[number]
        created = [server.create(name=name)[0] for name in ("e", "f")]
        for seq in range(20):
            sent = Report(**report(seq, [seq + 1, 1]))
            names = ("e", "f") if number % 2 else ("f", "e")
            replies = server.run(
                [Job(n, lambda transaction, r=sent: syncing.sync(transaction, str(number), r)) for n in names]
            )
            assert [reply.status for reply in replies] == [200, 200]
        return sum(created)

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(work, range(3))) == 2
    for server in replicas:
        assert server.sync("0", report(19, [20, 1]))["counts"] == [60, 3]
        assert server.status()["traffic"]["syncs"] == 60


def test_a_failed_commit_is_refused_and_leaves_no_trace_in_the_cache(db, refused):
    def fail(_):
        raise OperationalError("COMMIT", None, OSError("the disk is full"))

    with open_database(db) as engine:
        replica = Replica(engine)
        replica.create(agents=["x", "y"], horizon=9)
        replica.sync("x", report(0))
        event.listen(engine, "commit", fail, once=True)
        with refused("unavailable"):
            replica.sync("y", report(0, [7, 7]))
        assert replica.sync("x", report(0)) is None
        assert replica.sync("y", report(0))["counts"] == [2, 2]


def test_a_backup_restored_under_a_running_server_is_noticed(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/a.db") as engine:
        replica = Replica(engine)
        replica.create()
        replica.sync("x", report(0))
        with closing(sqlite3.connect(tmp_path / "a.db")) as live, closing(sqlite3.connect(":memory:")) as backup:
            live.backup(backup)
            replica.sync("x", report(1, [9, 9]))
            backup.backup(live)
        assert replica.sync("y", report(0))["counts"] == [2, 2]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("fedbandit.db", "sqlite:///path"),
        ("mysql://me:hunter2@127.0.0.1/x", "sqlite:///path"),
        ("postgresql://me:hunter2@127.0.0.1:port/x", "sqlite:///path"),
        ("sqlite://x.db", "sqlite:///relative"),
        ("sqlite:///{folder}/missing/x.db", "unable to open"),
        ("sqlite:///{folder}/text.db", "not a database"),
        ("postgresql://me:hunter2@/x?host={folder}&password=hunter2", "cannot use the database"),
    ],
)
def test_a_bad_database_gets_a_message_without_the_password(url, words, tmp_path):
    shutil.copy(__file__, tmp_path / "text.db")
    with pytest.raises(InputError, match=words) as caught, open_database(url.format(folder=tmp_path)):
        pass
    assert "hunter2" not in str(caught.value)
