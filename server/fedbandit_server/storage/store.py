"""Moving experiments between the database and memory, inside a transaction that the caller holds."""

import json
import secrets
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, select

from fedbandit_protocol.experiment.parsing import encode, parse_reply
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.verdict.notes import ReviewNotes

from ..model.experiment import ExperimentState, Revisions
from ..model.member import Member
from ..model.packing import Packing
from ..model.timers import Timer
from . import agent_rows
from .database import insert_new, upsert
from .schema import changes, experiments, meetings, probes, revisions, revocations, specs

# The statements that every sync needs are built once.
_READ = select(experiments).where(experiments.c.name == bindparam("name"))
_LOCK = _READ.with_for_update(key_share=True)
_TRY_LOCK = _READ.with_for_update(key_share=True, skip_locked=True)
_VERSION = select(experiments.c.version).where(experiments.c.key == bindparam("owner"))
_BUMP = experiments.update().where(experiments.c.key == bindparam("owner"))
_ADD_MEETINGS = meetings.insert()
_DROP_MEETINGS = meetings.delete().where(meetings.c.experiment == bindparam("owner"), meetings.c.seq < bindparam("low"))

_SMALL_CELLS = 2000
"""An experiment of up to this many agents times arms keeps its reports' JSON, and its views never lag."""
_CELLS_A_SECOND = 100_000
"""A larger one reads what other replicas have stored after its agents times arms, over this, in seconds."""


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


def read_row(connection: Connection, name: str, must_lock: bool) -> tuple[Any, bool]:
    """An experiment's row or None, and whether it is locked. Unless it must be, it is only if that takes no wait."""
    row = connection.execute(_LOCK if must_lock else _TRY_LOCK, {"name": name}).first()
    return (row, True) if row or must_lock else (connection.execute(_READ, {"name": name}).first(), False)


def refreshed(connection: Connection, row: Any, experiment: ExperimentState | None) -> ExperimentState:
    """The cached experiment, if it can follow that row, or else a new one. It has yet to `catch_up`."""
    # The cache is ahead of the database after a backup was restored.
    if experiment is not None and (
        experiment.key != row.key or experiment.version > row.version or experiment.outdated
    ):
        experiment = None
    if experiment is None or experiment.spec.revision != row.revision:
        found = _revisions(connection, row.key)
        if experiment is None or not experiment.can_follow(found.spec):
            experiment = ExperimentState(row.key, row.id, found)
        else:
            experiment.revise(found)
    if experiment.version != row.version:
        if state := connection.scalar(select(changes.c.state).where(changes.c.experiment == row.key)):
            experiment.reports.notes = ReviewNotes.from_document(json.loads(state))
        experiment.version = row.version
    if experiment.notices_seen != row.notices:  # Agents now come for the news, so their views must not lag.
        experiment.notices_seen, experiment.catching_up = row.notices, Timer()
    if row.reviewed not in (None, experiment.reviews.started):
        experiment.take_review(row.reviewed, row.leader)
    return experiment


def catch_up(connection: Connection, experiment: ExperimentState, now: float) -> None:
    """Read the reports and meetings that other replicas have stored."""
    behind = experiment.cursor != experiment.version
    packing = experiment.reports.packing
    for batch in agent_rows.written_by_others(connection, experiment):
        _restore_batch(connection, experiment, batch, packing)
    if experiment.meetings and behind:
        newer = meetings.c.experiment == experiment.key, meetings.c.seq > experiment.saved_meeting
        for seq, view in connection.execute(select(*meetings.c["seq", "view"]).where(*newer).order_by("seq")):
            experiment.meetings.close(seq, View.from_document(json.loads(view)), experiment.members)
        experiment.saved_meeting = experiment.meetings.closed
    if lags := _lags(connection, experiment):
        experiment.reports.names()  # Newcomers are put in order as they come, or a status would have to sort them all.
    experiment.catching_up.start(now, experiment.cells / _CELLS_A_SECOND if lags else 0.0)


def _lags(connection: Connection, experiment: ExperimentState) -> bool:
    return experiment.cells > _SMALL_CELLS and connection.dialect.name == "postgresql" and not experiment.meetings


def _restore_batch(
    connection: Connection, experiment: ExperimentState, batch: list[tuple[Member, bytes | None]], packing: Packing
) -> None:
    """A report in JSON may bring a revision, after which the packed ones no longer fit the table. The experiment is
    then `outdated`, so leaving them out only makes this transaction's views lag."""
    arrays = []
    for member, packed in batch if experiment.reports.packing is packing else ():
        if packed and not _has(experiment, member):
            experiment.restore(member, None)
            arrays.append((member, member.unpack(packed)))
    experiment.reports.put_packed(arrays)
    for member, packed in batch:
        if not packed:
            _restore(connection, experiment, member)
            if experiment.cells > _SMALL_CELLS and member.name not in experiment.loaded:
                member.report = None


def _has(experiment: ExperimentState, member: Member) -> bool:
    return (cached := experiment.members.get(member.name)) is not None and cached.version == member.version


def load_members(connection: Connection, experiment: ExperimentState, names: Iterable[str]) -> None:
    """Have these agents' members up to date, with their reports, and keep others from changing them."""
    wanted = set(names) - experiment.loaded
    experiment.loaded |= wanted
    if connection.dialect.name == "sqlite" or experiment.meetings:  # then nobody else writes meanwhile
        wanted = {name for name in wanted if name not in experiment.members or not experiment.members[name].report}
    for member in agent_rows.named(connection, experiment.key, wanted) if wanted else ():
        _restore(connection, experiment, member)


def _restore(connection: Connection, experiment: ExperimentState, member: Member) -> None:
    if _has(experiment, member):
        cached = experiment.members[member.name]
        cached.report = cached.report or (member.report if member.name in experiment.loaded else None)
        return
    report = member.stored()
    if report is not None and len(report.counts) > len(experiment.spec.arms):  # revised since its row was read
        experiment.revise(_revisions(connection, experiment.key))
        experiment.outdated = True
    experiment.restore(member, report)


def save(connection: Connection, experiment: ExperimentState) -> bool:
    """Write what has changed in the experiment, and say whether anything had."""
    views, reports = experiment.meetings.views if experiment.meetings else {}, experiment.reports
    closed, members = [seq for seq in views if seq > experiment.saved_meeting], [*experiment.unsaved.values()]
    changed = bool(members or closed or reports.notes_unsaved)
    if reports.notes_unsaved or (changed and (connection.dialect.name == "sqlite" or experiment.meetings)):
        bump_version(connection, experiment)
    if members:
        arrays = reports.packed(experiment.unsaved) if _lags(connection, experiment) else {}
        agent_rows.save(connection, experiment, members, arrays)
    if closed:
        rows = [{"experiment": experiment.key, "seq": seq, "view": encode(views[seq].document())} for seq in closed]
        connection.execute(_ADD_MEETINGS, rows)
        connection.execute(_DROP_MEETINGS, {"owner": experiment.key, "low": min(views)})
        experiment.saved_meeting = max(closed)
    if reports.notes_unsaved:
        row = {"experiment": experiment.key, "state": encode(reports.notes.document())}
        connection.execute(upsert(connection.dialect.name, changes), row)
    _unload(experiment, experiment.loaded)
    experiment.unsaved, experiment.loaded, reports.notes_unsaved = {}, set(), False
    return changed


def _unload(experiment: ExperimentState, names: Collection[str]) -> None:
    for member in filter(None, map(experiment.members.get, names)):
        if member.folded:
            del experiment.members[member.name]
        elif experiment.cells > _SMALL_CELLS:
            member.report = None


def bump_version(connection: Connection, experiment: ExperimentState) -> None:
    """Under the experiment's lock: tell other replicas that it has changed."""
    experiment.version += 1
    connection.execute(_BUMP, {"owner": experiment.key, "version": experiment.version})


def announce_revision(connection: Connection, experiment: ExperimentState, revision: int) -> None:
    """Every replica follows it from the experiment's row, this one too."""
    values = {"version": experiment.version + 1, "revision": revision, "reviewed": None}
    connection.execute(_BUMP, {"owner": experiment.key} | values)


def announce_review(connection: Connection, experiment: ExperimentState, now: float, leader: int) -> None:
    """It spares the other replicas a review of their own."""
    connection.execute(_BUMP, {"owner": experiment.key, "reviewed": now, "leader": leader})
    experiment.take_review(now, leader)


def add_notice(connection: Connection, experiment: ExperimentState) -> None:
    connection.execute(_BUMP.values(notices=experiments.c.notices + 1), {"owner": experiment.key})


def watched_states(connection: Connection, names: Collection[str]) -> dict[str, str]:
    """For each of the experiments that exists, a text that changes whenever agents that watch it should sync."""
    rows = connection.execute(select(experiments).where(experiments.c.name.in_(names)))
    return {row.name: f"{row.revision}.{row.notices}" for row in rows}


def write_probe(connection: Connection, size: int) -> None:
    name = secrets.token_hex(8)
    connection.execute(probes.insert(), {"id": name, "filler": secrets.token_bytes(size)})
    connection.execute(probes.delete().where(probes.c.id == name))


def save_spec(connection: Connection, key: int, spec: Spec) -> None:
    connection.execute(upsert(connection.dialect.name, specs), {"experiment": key, "spec": encode(spec.document())})


def spec_document(connection: Connection, key: int) -> Any:
    return json.loads(connection.execute(select(specs.c.spec).where(specs.c.experiment == key)).scalar_one())


def _revisions(connection: Connection, key: int) -> Revisions:
    spec, kept = parse_reply(Spec, spec_document(connection, key)), revisions.c
    rows = select(kept.revision, kept.digest, kept.arms).where(kept.experiment == key, kept.revision <= spec.revision)
    found = connection.execute(rows.order_by(kept.revision))
    return Revisions(spec, {f"{revision}.{digest[:8]}": arms for revision, digest, arms in found})
