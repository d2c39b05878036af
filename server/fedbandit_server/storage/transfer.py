"""Moving experiments whole between databases, as JSON Lines.

    {"format": "fedbandit-export", "version": 3}
    {"kind": "token", ...}                              tokens for all experiments
    {"kind": "experiment", "id": ..., "spec": ...}      then its revisions, agents, history and so on
    {"kind": "end", "records": 12}                      so that a file that was cut short is refused

A record's other keys are its table's columns. One that the database holds as JSON is written as such.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Annotated, Any, BinaryIO, Literal

from pydantic import Field, JsonValue
from pydantic_core import from_json
from sqlalchemy import Connection, Engine, LargeBinary, Table, select
from sqlalchemy.exc import IntegrityError

from fedbandit_protocol.errors import FedbanditError, InputError, shown, suggestion
from fedbandit_protocol.experiment.parsing import AgentName, Model, encode, parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.old_documents import current_point, current_report, current_spec, current_view
from fedbandit_protocol.messages.report import Count, Report, Seq, Tag
from fedbandit_protocol.reports.validation import check_report

from ..model.member import STRANGERS
from . import schema, store
from .database import insert_new, snapshot

FORMAT = "fedbandit-export"
VERSION = 3
"""Version 1 lacks the optional records and keys. Versions 1 and 2 may hold what `old_documents` mends."""
_BATCH_BYTES = 2**20

_LONGEST_LINE = 128 * 2**20
_Row = list[float | None]


class _Experiment(Model):
    id: Tag
    spec: Spec


class _Revision(Model):
    revision: Annotated[int, Field(ge=1, lt=2**31)]
    time: float
    arms: Annotated[int, Field(ge=1, lt=2**31)]
    digest: Tag
    change: dict[str, JsonValue] | None


class _Traffic(Model):
    syncs: Seq
    bytes_up: Seq
    bytes_down: Seq


class _Agent(_Traffic):
    name: AgentName | Literal[""]
    report: Report | None
    at: float
    earlier_at: float
    earlier_decisions: Annotated[float, Field(ge=0)]
    last_sync: float
    earlier_counts: Annotated[list[list[Count]], Field(min_length=2, max_length=2)] | None = None
    last_seen: float = 0.0
    folded: bool = False


class _Mark(Model):
    rewards: float
    sums: list[list[list[float]]]


class _GuardrailMark(Model):
    values: float
    resumed: list[float]
    removed: int
    sums: dict[str, Annotated[list[list[Any]], Field(min_length=3, max_length=3)]]


class _RecentMark(Model):
    time: float
    counts: list[Count]
    totals: list[float]


class _Detector(Model):
    restarts: Annotated[list[int], Field(min_length=3, max_length=3)]
    winner: int
    sites: list[str]
    marks: list[_Mark]
    guardrails: list[_GuardrailMark] | None = None
    recent: list[_RecentMark] | None = None
    contenders: list[int] | None = None
    trips: dict[str, Annotated[list[list[str] | float], Field(min_length=3, max_length=3)]] | None = None
    failing: dict[str, list[str]] | None = None
    told: dict[str, float] | None = None


class _Changes(Model):
    state: _Detector


class _Meeting(Model):
    seq: Seq
    view: dict[str, int | _Row | dict[str, _Row | dict[str, _Row]]]


class _PointsEvidence(Model):
    restarts: int
    against: int
    sums: Annotated[list[list[float]], Field(min_length=4, max_length=4)]


class _Point(_Traffic):
    decisions: float
    agents: Count
    estimates: _Row
    counts: list[Count]
    means: _Row | None = None
    shares: _Row | None = None
    recent: _Row | None = None
    removed: int | None = None
    evidence: _PointsEvidence | None = None


class _History(Model):
    time: float
    point: _Point


class _Event(Model):
    number: Seq
    time: float
    subject: str
    event: dict[str, str | float]
    due: float | None
    attempts: Annotated[int, Field(ge=0, lt=2**31)]


class _Token(Model):
    id: Tag
    digest: Tag
    role: Literal["agent", "enrol", "read"]
    agent: AgentName | None
    created: float


_PARTS: dict[str, tuple[Table, type[Model]]] = {
    "revision": (schema.revisions, _Revision),
    "agent": (schema.agents, _Agent),
    "changes": (schema.changes, _Changes),
    "meeting": (schema.meetings, _Meeting),
    "history": (schema.history, _History),
    "event": (schema.events, _Event),
    "token": (schema.tokens, _Token),
}


def export(engine: Engine, names: Sequence[str] = ()) -> Iterator[bytes]:
    """The lines for the named experiments; or else for all, with the tokens for all. A server may be running."""
    with snapshot(engine) as connection:
        keys = {row.name: row for row in connection.execute(select(schema.experiments))}
        for name in names:
            if name not in keys:
                raise InputError(f"the database has no experiment {shown(name)}{suggestion(name, sorted(keys))}")
        yield _line({"format": FORMAT, "version": VERSION})
        shared = () if names else _lines(connection, "token", None)
        own = (_experiment_lines(connection, keys[name]) for name in dict.fromkeys(names or sorted(keys)))
        records = 0
        for line in chain(shared, chain.from_iterable(own)):
            records += 1
            yield line
    yield _line({"kind": "end", "records": records})


def lines_of(file: BinaryIO) -> Iterator[bytes]:
    """One that is too long is cut off, for `restore` to refuse."""
    return iter(partial(file.readline, _LONGEST_LINE + 1), b"")


def restore(engine: Engine, lines: Iterable[bytes], *, replace: bool = False) -> list[str]:
    """Import an export, all of it or nothing, and give the names of its experiments."""
    with engine.begin() as connection:
        reader = _Reader(connection, replace)
        for number, line in enumerate(lines, 1):
            try:
                if len(line) > _LONGEST_LINE:
                    raise InputError(f"it is longer than {_LONGEST_LINE // 2**20} MiB, which no line of an export is")
                reader.read(line)
            except FedbanditError as error:
                raise InputError(f"line {number}: {error}") from None
            except IntegrityError:
                raise InputError(f"line {number}: a record above it is in the file or the database twice") from None
        if not reader.ended:
            raise InputError("the export is cut short: its last line is missing")
        if replace:
            store.announce_revocation(connection)
    return reader.names


def _experiment_lines(connection: Connection, head: Any) -> Iterator[bytes]:
    yield _line({"kind": "experiment", "id": head.id, "spec": store.spec_document(connection, head.key)})
    for kind in _PARTS:
        yield from _lines(connection, kind, head.key)


def _lines(connection: Connection, kind: str, key: int | None) -> Iterator[bytes]:
    table, model = _PARTS[kind]
    rows = select(*(table.c[name] for name in model.model_fields)).where(table.c.experiment == key)
    for row in connection.execute(rows.order_by(*table.primary_key), execution_options={"yield_per": 100}).mappings():
        yield _line({"kind": kind} | {name: from_json(v) if isinstance(v, bytes) else v for name, v in row.items()})


def _line(record: dict[str, Any]) -> bytes:
    return encode(record) + b"\n"


class _Reader:
    def __init__(self, connection: Connection, replace: bool) -> None:
        self._connection, self._replace = connection, replace
        self._records: int | None = None
        self._version = VERSION
        self._key: int | None = None
        self._spec: Spec | None = None
        self._sizes: set[int] = set()
        self._batch: dict[Table, list[dict[str, Any]]] = {}
        self._batched = 0
        self.names: list[str] = []
        self.ended = False

    def read(self, line: bytes) -> None:
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            return None
        try:
            record = from_json(line, allow_inf_nan=False)
        except ValueError:
            record = None
        if self._records is None:
            return self._begin(record)
        if self.ended or not isinstance(record, dict):
            raise InputError("this is not a record of an export; the file is damaged or cut short")
        kind = record.pop("kind", None)
        if kind == "end":
            if record.get("records") != self._records:
                raise InputError(f"the export had {shown(record.get('records'))} records, but {self._records} are left")
            self._flush()
            self.ended = True
        elif kind == "experiment":
            self._flush()
            experiment = parse(_Experiment, record)
            if self._version < VERSION:
                experiment = parse(_Experiment, record | {"spec": current_spec(experiment.spec.document())})
            self._add_experiment(experiment)
        elif isinstance(kind, str) and kind in _PARTS:
            self._add_part(*_PARTS[kind], record, len(line))
        else:
            raise InputError(f"unknown kind of record {shown(kind)}")
        self._records += 1
        return None

    def _begin(self, header: object) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise InputError("this is not a file that `fedbandit export` wrote")
        if header.get("version") not in range(1, VERSION + 1):
            raise InputError(
                f"version {shown(header.get('version'))} needs a newer fedbandit; this one reads {VERSION}"
            )
        self._records, self._version = 0, header["version"]

    def _add_experiment(self, record: _Experiment) -> None:
        name = record.spec.name
        if self._replace:
            self._connection.execute(schema.experiments.delete().where(schema.experiments.c.name == name))
        self._key, self._spec = store.create(self._connection, record.spec, record.id), record.spec
        if self._key is None:
            raise InputError(f"the database already has an experiment {name!r}; --replace overwrites it")
        self._sizes = set()
        self.names.append(name)

    def _add_part(self, table: Table, model: type[Model], record: dict[str, Any], size: int) -> None:
        part = parse(model, record)
        if isinstance(part, _Agent) and part.report and self._version < VERSION:
            part = parse(model, record := record | {"report": current_report(record["report"])})
        if isinstance(part, _History):
            record["point"] = current_point(record["point"])
        if isinstance(part, _Meeting):
            if not isinstance(part.view.get("counts"), list):
                raise InputError("a meeting's view has no `counts`")
            record["view"] = current_view(record["view"])
        row = {name: _column(table, name, value) for name, value in record.items()} | {"experiment": self._key}
        if self._spec is None:
            if not (isinstance(part, _Token) and part.role == "read"):
                raise InputError("this record belongs to no experiment")
            insert_new(self._connection, table, **row)  # An earlier import may have brought it.
            return
        if isinstance(part, _Revision):
            self._sizes.add(part.arms)
        if isinstance(part, _Agent):
            row |= {"version": 0, "earlier_counts": row.get("earlier_counts"), "last_seen": part.last_seen}
            row["folded"] = part.folded
            if part.report is not None:
                check_report(part.report, self._spec, {arms for arms in self._sizes if arms <= len(self._spec.arms)})
                if part.name == STRANGERS or (self._spec.agents and part.name not in self._spec.agent_index):
                    raise InputError(f"the experiment has no agent {part.name!r}")
        self._batch.setdefault(table, []).append(row)
        self._batched += size
        if self._batched > _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        for table, rows in self._batch.items():
            self._connection.execute(table.insert(), rows)
        self._batch, self._batched = {}, 0


def _column(table: Table, name: str, value: object) -> object:
    return encode(value) if value is not None and isinstance(table.c[name].type, LargeBinary) else value
