"""Opening the database, SQLite or PostgreSQL, and the statements that differ between them."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, Insert, StaticPool, Table, create_engine, event, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from fedbandit_protocol.errors import InputError

from .limits import LOCK_SECONDS, URL_FORMS

_MIGRATION_LOCK = int.from_bytes(b"fedbandt")


@contextmanager
def open_database(url: str, *, create: bool = True) -> Iterator[Engine]:
    """The database, migrated to this release's schema. `sqlite://` is one in memory; `create` is about its file."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        engine, where = _sqlite(url, create), url
    elif scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        if find_spec("psycopg") is None:
            raise InputError('PostgreSQL needs the extra "postgres": pip install ".[postgres]"')
        from .postgres import postgres_engine

        engine, where = postgres_engine(f"postgresql://{rest}")
    else:
        raise InputError(URL_FORMS)
    try:
        migrate(engine)
        yield engine
    except SQLAlchemyError as error:
        raise InputError(f"cannot use the database {where}: {cause_of(error)}") from None
    finally:
        engine.dispose()


def cause_of(error: SQLAlchemyError) -> str:
    """The driver's own words, without the statement and its values."""
    return str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]


def migrate(engine: Engine) -> None:
    """Of replicas that start together, one migrates, and the others wait and find the work done."""
    with engine.begin() as connection:
        if engine.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            # A query that waited for the lock would be taken for a database that has frozen.
            while not connection.scalar(select(func.pg_try_advisory_xact_lock(_MIGRATION_LOCK))):
                time.sleep(0.1)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "fedbandit_server.storage:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InputError(f"the database was written by a newer fedbandit, or another program ({error})") from None


@contextmanager
def snapshot(engine: Engine) -> Iterator[Connection]:
    """A transaction that reads the database as it is at one moment, and holds nobody up however long it takes."""
    isolation = {"isolation_level": "REPEATABLE READ"} if engine.name == "postgresql" else {}
    with engine.connect() as connection, connection.execution_options(snapshot=True, **isolation).begin():
        yield connection


def insert_new(connection: Connection, table: Table, **row: Any) -> bool:
    """Insert the row unless it collides with another, and say whether it went in."""
    statement = _insert(connection.dialect.name, table).values(row).on_conflict_do_nothing()
    return connection.execute(statement.execution_options(preserve_rowcount=True)).rowcount == 1


@cache
def upsert(dialect: str, table: Table) -> Insert:
    """A statement that inserts rows, or replaces those with the same primary key."""
    statement = _insert(dialect, table)
    values = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


def _insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _sqlite(url: str, create: bool) -> Engine:
    settings = {"check_same_thread": False, "timeout": LOCK_SECONDS, "isolation_level": None}
    try:
        engine = create_engine(url, poolclass=StaticPool, connect_args=settings, hide_parameters=True)
    except (ArgumentError, ValueError):
        raise InputError("write a SQLite URL as sqlite:///relative/path or sqlite:////absolute/path") from None
    if not (create or Path(engine.url.database or "").is_file()):
        raise InputError(f"there is no database file {engine.url.database}")

    @event.listens_for(engine, "connect")
    def _configure(connection: sqlite3.Connection, _: object) -> None:
        # Changing to WAL ignores the timeout, so of servers that start together on a new file, some must try again.
        until = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > until:
                    raise
                time.sleep(0.01)

    @event.listens_for(engine, "begin")
    def _begin(connection: Connection) -> None:
        # SQLite has no row locks: a transaction takes the whole database's at once.
        connection.exec_driver_sql("BEGIN" if connection.get_execution_options().get("snapshot") else "BEGIN IMMEDIATE")

    return engine
