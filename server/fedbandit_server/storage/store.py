"""Moving boards between the database and memory, inside a transaction that the caller holds."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, select

from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View

from ..model.experiment import Board
from ..model.member import STORED, Member
from ..model.replies import encode
from .database import upsert
from .schema import agents, experiments, meetings, revisions, specs

# The statements of every sync are built once.
_PEEK = select(experiments).where(experiments.c.name == bindparam("name"))
_LOCK = _PEEK.with_for_update()
_BUMP = experiments.update().where(experiments.c.key == bindparam("owner"))
_NEWER_AGENTS = select(agents.c.name, *(agents.c[name] for name in STORED)).where(
    agents.c.experiment == bindparam("owner"), agents.c.version > bindparam("version")
)
_NEWER_MEETINGS = (
    select(meetings.c.seq, meetings.c.view)
    .where(meetings.c.experiment == bindparam("owner"), meetings.c.seq > bindparam("seq"))
    .order_by(meetings.c.seq)
)
_ADD_MEETINGS = meetings.insert()
_DROP_MEETINGS = meetings.delete().where(meetings.c.experiment == bindparam("owner"), meetings.c.seq < bindparam("low"))


def names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(experiments.c.name)))


def is_current(connection: Connection, board: Board) -> bool:
    """Whether nobody else has written since. It locks no row."""
    row = connection.execute(_PEEK, {"name": board.spec.name}).first()
    return row is not None and (row.key, row.version) == (board.key, board.version)


def lock_row(connection: Connection, name: str) -> Any:
    """Lock an experiment until the transaction ends, and give its row, or None."""
    return connection.execute(_LOCK, {"name": name}).first()


def lock(connection: Connection, name: str, board: Board | None) -> Board | None:
    """Lock an experiment, and give its board: the cached one, if it can catch up."""
    row = lock_row(connection, name)
    if row is None:
        return None
    if board is None or board.key != row.key or board.version > row.version:  # the last: a restored backup
        board = Board(row.key, row.id, *_spec(connection, row.key))
    elif board.spec.revision != row.revision:
        board.revise(*_spec(connection, row.key))
    if board.version != row.version:
        for stored in connection.execute(_NEWER_AGENTS, {"owner": row.key, "version": board.version}):
            board.restore(Member(*stored))
        if board.meetings:
            for seq, view in connection.execute(_NEWER_MEETINGS, {"owner": row.key, "seq": board.saved_meeting}):
                board.meetings.close(seq, View.from_document(json.loads(view)), board.members)
            board.saved_meeting = board.meetings.closed
        board.version = row.version
    return board


def save(connection: Connection, board: Board) -> None:
    """Write what has changed on the board."""
    closed = board.meetings.views if board.meetings and board.meetings.closed > board.saved_meeting else {}
    if not (board.unsaved or closed):
        return
    bump(connection, board)
    if board.unsaved:
        rows = [
            {"experiment": board.key, "name": name, "version": board.version} | {k: getattr(member, k) for k in STORED}
            for name, member in board.unsaved.items()
        ]
        connection.execute(upsert(connection.dialect.name, agents), rows)
        board.unsaved = {}
    if closed:
        rows = [
            {"experiment": board.key, "seq": seq, "view": encode(view.document())}
            for seq, view in closed.items()
            if seq > board.saved_meeting
        ]
        connection.execute(_ADD_MEETINGS, rows)
        connection.execute(_DROP_MEETINGS, {"owner": board.key, "low": min(closed)})
        board.saved_meeting = max(closed)


def bump(connection: Connection, board: Board) -> None:
    """Tell other replicas that the experiment has changed."""
    board.version += 1
    connection.execute(_BUMP, {"owner": board.key, "version": board.version, "revision": board.spec.revision})


def spec_document(connection: Connection, key: int) -> Any:
    return json.loads(connection.execute(select(specs.c.spec).where(specs.c.experiment == key)).scalar_one())


def _spec(connection: Connection, key: int) -> tuple[Spec, set[int]]:
    sizes = connection.scalars(select(revisions.c.arms).where(revisions.c.experiment == key).distinct())
    return parse_reply(Spec, spec_document(connection, key)), set(sizes)
