"""Connecting to PostgreSQL, such that a database which fails in any way soon becomes an error."""

import re
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, event

from fedbandit_protocol.errors import InputError

from .limits import LOCK_SECONDS, URL_FORMS

SILENCE_SECONDS = LOCK_SECONDS + 2.0
"""How long the database may say nothing. TCP's own timeouts miss one that is frozen on a machine that is not."""
_DEFAULTS = {
    "connect_timeout": "5",
    "target_session_attrs": "read-write",  # of several hosts, the primary
    "client_encoding": "utf8",  # an SQL_ASCII database would give bytes for text
}
# The second frees the locks of a replica that froze in the middle of a transaction.
_TIMEOUTS = (
    f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', true), "
    "set_config('idle_in_transaction_session_timeout', '60s', true)"
)


class _ImpatientConnection(psycopg.Connection[Any]):
    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg sends in whether the socket is ready, at least ten times a second."""
        heard, ready = time.monotonic(), None
        try:
            while True:
                if ready := (yield steps.send(ready)):
                    heard = time.monotonic()
                elif time.monotonic() > heard + SILENCE_SECONDS:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"it has not answered for {SILENCE_SECONDS:g} s")
        except StopIteration as end:
            return end.value


def postgres_engine(url: str) -> tuple[Engine, str]:
    """The engine, and its address without a password. libpq reads the URL, so it may name several hosts."""
    try:
        settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise InputError(URL_FORMS) from None  # The text is not echoed: it may hold a password.
    if not re.fullmatch("[0-9,]*", settings.get("port", "")):
        raise InputError(URL_FORMS)
    engine = create_engine(
        "postgresql+psycopg://",
        # Nothing is set or prepared for the session, as PgBouncer may give each transaction another.
        creator=lambda: _ImpatientConnection.connect(prepare_threshold=None, **settings),
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )

    @event.listens_for(engine, "begin")
    def _begin(connection: Connection) -> None:
        if not connection.get_execution_options().get("snapshot"):
            connection.exec_driver_sql(_TIMEOUTS)

    return engine, f"{settings.get('dbname', '')} on {settings.get('host', 'this machine')}"
