"""The rows of an experiment's agents: locking some, reading those that others have written, and saving.

On PostgreSQL, live syncs lock only their own agents' rows, so no counter can put all writes in order. A row is marked
with its transaction's id instead, and a replica's cursor is the set of transactions that it has seen. On SQLite, which
has one writer at a time, both are the experiment's version.
"""

import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, and_, bindparam, func, or_, select, text

from ..model.experiment import ExperimentState
from ..model.member import STORED, Member
from .database import upsert
from .schema import agents

_OWN = select(*agents.c["name", *STORED]).where(agents.c.experiment == bindparam("owner"))
_NAMED = _OWN.where(agents.c.name.in_(bindparam("names", expanding=True))).order_by(agents.c.name).with_for_update()
_ALL = _OWN.where(~agents.c.folded)
_NEWER = _ALL.where(agents.c.version > bindparam("seen"))
_COMMITTED_SINCE = _ALL.where(
    or_(
        and_(agents.c.version >= bindparam("low"), agents.c.version < bindparam("high")),
        agents.c.version.in_(bindparam("running", expanding=True)),
    ),
    agents.c.version.not_in(bindparam("own", expanding=True)),
)
_LOCK_NEW_NAMES = text(
    "SELECT pg_advisory_xact_lock(:owner, bucket) FROM unnest(CAST(:buckets AS integer[])) AS bucket"
)
_SNAPSHOT = text("SELECT CAST(txid_current_snapshot() AS text)")
_TRANSACTION = select(func.txid_current())
_BATCH = 500


@dataclass
class _Seen:
    """All transactions below `high` but those that were `running`; and this replica's `own` since."""

    high: int
    running: list[int]
    own: list[int] = field(default_factory=list)


def named(connection: Connection, key: int, names: Collection[str]) -> list[Member]:
    """The rows that exist. Until the transaction ends, nobody else writes one of these names, nor adds it."""
    found = _read_named(connection, key, sorted(names))
    if connection.dialect.name == "postgresql" and len(found) < len(names):
        new = sorted(set(names) - {member.name for member in found})
        buckets = sorted({zlib.crc32(name.encode()) % 256 for name in new})
        connection.execute(_LOCK_NEW_NAMES, {"owner": key % 2**31, "buckets": buckets})
        found += _read_named(connection, key, new)
    return found


def _read_named(connection: Connection, key: int, names: list[str]) -> list[Member]:
    parts = (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))
    return [Member(*row) for part in parts for row in connection.execute(_NAMED, {"owner": key, "names": part})]


def written_by_others(connection: Connection, experiment: ExperimentState, version: int) -> Iterator[Member]:
    """The rows that the experiment's cursor has not seen, which it moves on. `version` is the experiment's."""
    seen, owner = experiment.cursor, {"owner": experiment.key}
    if connection.dialect.name == "sqlite":
        experiment.cursor, statement, values = version, _NEWER, {"seen": seen}
        if seen == version:
            return
    else:
        _, high, running = connection.scalar(_SNAPSHOT).split(":")
        experiment.cursor, statement = (
            _Seen(int(high), [int(each) for each in running.split(",") if each]),
            _COMMITTED_SINCE,
        )
        values = seen and {"low": seen.high, "high": int(high), "running": seen.running, "own": seen.own}
    rows: Iterator[Row[Any]] = iter(
        connection.execute(_ALL, owner, execution_options={"yield_per": _BATCH})
        if seen is None
        else connection.execute(statement, owner | values)
    )
    yield from (Member(*row) for row in rows)


def folded(connection: Connection, key: int) -> Iterator[Member]:
    rows = connection.execute(_OWN.where(agents.c.folded), {"owner": key}, execution_options={"yield_per": _BATCH})
    return (Member(*row) for row in rows)


def save(connection: Connection, experiment: ExperimentState, members: Collection[Member]) -> None:
    """On SQLite, the experiment's version has been raised for this transaction."""
    if connection.dialect.name == "sqlite":
        version = experiment.cursor = experiment.version
    else:
        experiment.cursor.own.append(version := connection.scalar(_TRANSACTION))
    for member in members:
        member.version = version
    columns, values = ("name", *STORED), attrgetter("name", *STORED)
    rows = [dict(zip(columns, values(member), strict=True), experiment=experiment.key) for member in members]
    connection.execute(upsert(connection.dialect.name, agents), rows)
