"""Opening the database, and all that differs between SQLite and PostgreSQL."""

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
from sqlalchemy import URL, Connection, Engine, Insert, StaticPool, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from fedbandit_protocol.errors import InputError

_LOCK_WAIT = 10
"""Seconds that a transaction waits for another's lock."""
_MIGRATION_LOCK = int.from_bytes(b"fedbandt")


@contextmanager
def open_database(url: str, *, create: bool = True) -> Iterator[Engine]:
    """The database, migrated to this release's schema. `sqlite://` is one in memory; `create` is about its file."""
    try:
        address = make_url(url)
    except (ArgumentError, ValueError):
        address = URL.create("")  # The text is not echoed: it may hold a password.
    if address.drivername == "sqlite":
        if not (create or Path(address.database or "").is_file()):
            raise InputError(f"there is no database file {address.database}")
        engine = _sqlite(address)
    elif address.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
        engine = _postgresql(address)
    else:
        raise InputError("a database's URL is sqlite:///path or postgresql://user:password@host/name")
    try:
        migrate(engine)
        yield engine
    except SQLAlchemyError as error:
        where = address.set(query={}).render_as_string()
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
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "fedbandit_server.storage:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InputError(f"the database was written by a newer fedbandit, or another program ({error})") from None


def insert_new(connection: Connection, table: Table, **row: Any) -> bool:
    """Insert the row unless it collides with another, and say whether it went in."""
    statement = _insert(connection.dialect.name, table).values(row).on_conflict_do_nothing()
    return connection.execute(statement.returning(*table.primary_key)).first() is not None


@cache
def upsert(dialect: str, table: Table) -> Insert:
    """A statement that inserts rows, or replaces those with the same primary key."""
    statement = _insert(dialect, table)
    values = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


def _insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _sqlite(address: URL) -> Engine:
    settings = {"check_same_thread": False, "timeout": _LOCK_WAIT, "isolation_level": None}
    try:
        engine = create_engine(address, poolclass=StaticPool, connect_args=settings, hide_parameters=True)
    except ArgumentError:
        raise InputError("write a SQLite URL as sqlite:///relative/path or sqlite:////absolute/path") from None

    @event.listens_for(engine, "connect")
    def _configure(connection: sqlite3.Connection, _: object) -> None:
        # Changing to WAL ignores the timeout, so of servers that start together on a new file, some must try again.
        until = time.monotonic() + _LOCK_WAIT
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
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def _postgresql(address: URL) -> Engine:
    if find_spec("psycopg") is None:
        raise InputError('PostgreSQL needs the extra "postgres": pip install ".[postgres]"')
    # A database that vanishes without a word must become an error in seconds, not in TCP's own quarter of an hour.
    patience = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "5", "keepalives_interval": "5"}
    address = address.set(drivername="postgresql+psycopg", query={**patience, **address.query})
    engine = create_engine(address, isolation_level="READ COMMITTED", hide_parameters=True)

    @event.listens_for(engine, "connect")
    def _configure(connection: Any, _: object) -> None:
        # The second setting frees the locks of a replica that froze in the middle of a transaction.
        connection.execute(f"SET lock_timeout = '{_LOCK_WAIT}s'; SET idle_in_transaction_session_timeout = '60s'")
        connection.commit()

    return engine
