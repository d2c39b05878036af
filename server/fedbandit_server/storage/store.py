"""Moving experiments between the database and memory, inside a transaction that the caller holds."""

import json
import secrets
from typing import Any

from sqlalchemy import Connection, bindparam, select

from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View

from ..model.experiment import ExperimentState
from ..model.member import STORED, Member
from ..model.replies import encode
from .database import insert_new, upsert
from .schema import agents, experiments, meetings, revisions, revocations, specs

# Built anew for each sync, these would add about a third to the server's CPU in `benchmarks.lockstep`.
_LOCK = select(experiments).where(experiments.c.name == bindparam("name")).with_for_update()
_VERSION = select(experiments.c.version).where(experiments.c.key == bindparam("owner"))
_BUMP = experiments.update().where(experiments.c.key == bindparam("owner"))
_ADD_MEETINGS = meetings.insert()
_DROP_MEETINGS = meetings.delete().where(meetings.c.experiment == bindparam("owner"), meetings.c.seq < bindparam("low"))


def names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(experiments.c.name)))


def create(connection: Connection, spec: Spec, experiment_id: str) -> int | None:
    """Store a new experiment's row and spec, and give its key; or None, if the name is taken."""
    key = secrets.randbits(62)
    row = {"key": key, "name": spec.name, "id": experiment_id, "version": 0, "revision": spec.revision}
    if not insert_new(connection, experiments, **row):
        return None
    save_spec(connection, key, spec)
    return key


def announce_revocation(connection: Connection) -> None:
    """Tell other replicas to forget the tokens that they have checked."""
    connection.execute(revocations.update().values(count=revocations.c["count"] + 1))


def is_current(connection: Connection, experiment: ExperimentState) -> bool:
    """Whether nobody else has written since. It locks no row."""
    return bool(connection.scalar(_VERSION, {"owner": experiment.key}) == experiment.version)


def lock_row(connection: Connection, name: str) -> Any:
    """Lock an experiment until the transaction ends, and give its row, or None."""
    return connection.execute(_LOCK, {"name": name}).first()


def lock(connection: Connection, name: str, experiment: ExperimentState | None) -> ExperimentState | None:
    """Lock an experiment, and give its state: the cached one, if it can catch up."""
    row = lock_row(connection, name)
    if row is None:
        return None
    # The cache is ahead of the database after a backup was restored.
    if experiment is None or experiment.key != row.key or experiment.version > row.version:
        experiment = ExperimentState(row.key, row.id, *_spec(connection, row.key))
    elif experiment.spec.revision != row.revision:
        experiment.revise(*_spec(connection, row.key))
    if experiment.version != row.version:
        newer = agents.c.experiment == row.key, agents.c.version > experiment.version
        for stored in connection.execute(select(*agents.c["name", *STORED]).where(*newer)):
            experiment.restore(Member(*stored))
        if experiment.meetings:
            newer = meetings.c.experiment == row.key, meetings.c.seq > experiment.saved_meeting
            for seq, view in connection.execute(select(*meetings.c["seq", "view"]).where(*newer).order_by("seq")):
                experiment.meetings.close(seq, View.from_document(json.loads(view)), experiment.members)
            experiment.saved_meeting = experiment.meetings.closed
        experiment.version = row.version
    return experiment


def save(connection: Connection, experiment: ExperimentState) -> None:
    """Write what has changed in the experiment."""
    views = experiment.meetings.views if experiment.meetings else {}
    closed = [seq for seq in views if seq > experiment.saved_meeting]
    if not (experiment.unsaved or closed):
        return
    bump_version(connection, experiment)
    if experiment.unsaved:
        rows = [
            {"experiment": experiment.key, "name": name, "version": experiment.version}
            | {k: getattr(member, k) for k in STORED}
            for name, member in experiment.unsaved.items()
        ]
        connection.execute(upsert(connection.dialect.name, agents), rows)
        experiment.unsaved = {}
    if closed:
        rows = [{"experiment": experiment.key, "seq": seq, "view": encode(views[seq].document())} for seq in closed]
        connection.execute(_ADD_MEETINGS, rows)
        connection.execute(_DROP_MEETINGS, {"owner": experiment.key, "low": min(views)})
        experiment.saved_meeting = max(closed)


def bump_version(connection: Connection, experiment: ExperimentState) -> None:
    """Tell other replicas that the experiment has changed."""
    experiment.version += 1
    row = {"owner": experiment.key, "version": experiment.version, "revision": experiment.spec.revision}
    connection.execute(_BUMP, row)


def save_spec(connection: Connection, key: int, spec: Spec) -> None:
    connection.execute(upsert(connection.dialect.name, specs), {"experiment": key, "spec": encode(spec.document())})


def spec_document(connection: Connection, key: int) -> Any:
    return json.loads(connection.execute(select(specs.c.spec).where(specs.c.experiment == key)).scalar_one())


def _spec(connection: Connection, key: int) -> tuple[Spec, set[int]]:
    sizes = connection.scalars(select(revisions.c.arms).where(revisions.c.experiment == key).distinct())
    return parse_reply(Spec, spec_document(connection, key)), set(sizes)
