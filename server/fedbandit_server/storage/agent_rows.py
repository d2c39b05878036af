"""The rows of an experiment's agents: locking some, reading those that others have written, and saving.

On PostgreSQL, live syncs lock only their own agents' rows, so no counter can put all writes in order. A row is marked
with its transaction's id instead, and a replica's cursor is the set of transactions that it has seen. On SQLite, which
has one writer at a time, both are the experiment's version.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, or_, select, text
from sqlalchemy.dialects import postgresql

from ..model.experiment import ExperimentState
from ..model.member import STORED, Member
from .database import upsert
from .schema import agents

_COLUMNS = ("name", *STORED)
_VALUES = attrgetter(*_COLUMNS)
_OF_OWNER = agents.c.experiment == bindparam("owner")
_OWN = select(*agents.c[_COLUMNS]).where(_OF_OWNER)
_NAMED = _OWN.where(agents.c.name.in_(bindparam("names", expanding=True)))

_IS_PACKED = agents.c.layout == bindparam("layout")
_ALL = select(
    case((_IS_PACKED, agents.c.packed)),
    *(case((_IS_PACKED, None), else_=each) if each.name == "report" else each for each in agents.c[_COLUMNS]),
).where(_OF_OWNER, ~agents.c.folded)
_NEWER = _ALL.where(agents.c.version > bindparam("seen"))
_COMMITTED_SINCE = _ALL.where(
    or_(
        and_(agents.c.version >= bindparam("low"), agents.c.version < bindparam("high")),
        agents.c.version.in_(bindparam("running", expanding=True)),
    ),
    agents.c.version.not_in(bindparam("own", expanding=True)),
)

# These two are PostgreSQL's own, and take a whole group of agents as arrays (`%b`: in binary). The first looks each
# name up by itself, in the given order, so its plan does not depend on statistics that lag behind a growing fleet.
_LOCK_NAMED = f"""
    SELECT found.* FROM unnest(CAST(%b AS text[])) AS wanted,
    LATERAL (SELECT {", ".join(_COLUMNS)} FROM agents WHERE experiment = %s AND name = wanted FOR UPDATE) AS found"""
_WRITTEN = [name for name in (*_COLUMNS, "layout", "packed") if name != "version"]
_TYPES = {column.name: column.type.compile(postgresql.dialect()) for column in agents.c}  # type: ignore[no-untyped-call]
_WRITE = f"""
    WITH written AS (
        INSERT INTO agents (experiment, version, {", ".join(_WRITTEN)})
        SELECT %s, txid_current(), * FROM unnest({", ".join(f"CAST(%b AS {_TYPES[name]}[])" for name in _WRITTEN)})
        ON CONFLICT (experiment, name) DO UPDATE
        SET {", ".join(f"{name} = excluded.{name}" for name in ("version", *_WRITTEN[1:]))})
    SELECT txid_current()"""
_LOCK_NEW_NAMES = text(
    "SELECT pg_advisory_xact_lock(:owner, bucket) FROM unnest(CAST(:buckets AS integer[])) AS bucket"
)
_SNAPSHOT = text("SELECT CAST(txid_current_snapshot() AS text)")
_BATCH, _BATCH_CELLS = 500, 20_000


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
    if connection.dialect.name == "postgresql":
        return [Member(*row) for row in connection.exec_driver_sql(_LOCK_NAMED, (names, key)).all()]
    parts = (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))
    return [Member(*row) for part in parts for row in connection.execute(_NAMED, {"owner": key, "names": part})]


def written_by_others(connection: Connection, experiment: ExperimentState) -> Iterator[list[tuple[Member, Any]]]:
    """The rows that the experiment's cursor has not seen, in batches. It moves the cursor on.

    Each member comes with its packed report if the experiment can read that, and then lacks the JSON.
    """
    seen, owner = experiment.cursor, {"owner": experiment.key, "layout": experiment.reports.packing.layout}
    if connection.dialect.name == "sqlite":
        experiment.cursor, statement, values = experiment.version, _NEWER, {"seen": seen}
        if seen == experiment.version:
            return
    else:
        _, high, running = connection.scalar(_SNAPSHOT).split(":")
        experiment.cursor, statement = (
            _Seen(int(high), [int(each) for each in running.split(",") if each]),
            _COMMITTED_SINCE,
        )
        values = seen and {"low": seen.high, "high": int(high), "running": seen.running, "own": seen.own}
    size = 1 + _BATCH_CELLS // experiment.spec.cells_per_agent
    rows = connection.execute(
        _ALL if seen is None else statement,
        owner if seen is None else owner | values,
        execution_options={"yield_per": size} if seen is None or experiment.cells > _BATCH_CELLS else {},
    )
    for batch in rows.partitions(size):
        yield [(Member(*row), packed) for packed, *row in batch]


def folded(connection: Connection, key: int) -> Iterator[Member]:
    rows = connection.execute(_OWN.where(agents.c.folded), {"owner": key}, execution_options={"yield_per": _BATCH})
    return (Member(*row) for row in rows)


def save(
    connection: Connection, experiment: ExperimentState, members: Sequence[Member], arrays: Mapping[str, bytes]
) -> None:
    """`arrays` has the reports that are to be stored packed too.

    On SQLite, the experiment's version has been raised for this transaction.
    """
    if connection.dialect.name == "sqlite":
        version = experiment.cursor = experiment.version
        shared = {"experiment": experiment.key, "version": version}
        rows = [dict(zip(_COLUMNS, _VALUES(member), strict=True)) | shared for member in members]
        connection.execute(upsert("sqlite", agents), rows)
    else:
        columns = dict(zip(_COLUMNS, map(list, zip(*map(_VALUES, members), strict=True)), strict=True))
        columns["packed"] = [member.pack(arrays[member.name]) if member.name in arrays else None for member in members]
        columns["layout"] = [packed and experiment.reports.packing.layout for packed in columns["packed"]]
        version = connection.exec_driver_sql(_WRITE, (experiment.key, *map(columns.get, _WRITTEN))).scalar_one()
        experiment.cursor.own.append(version)
    for member in members:
        member.version = version
