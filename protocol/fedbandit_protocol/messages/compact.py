"""The compact sync: msgpack arrays that hold only the arms that changed, as absolute 64-bit values.

    report  [seq, base, writer, decisions, fields, held, arms, counts, means, variances, options?]
    view    [agents, revision, arms, one array per field asked for..., extras?, [restarts, statistics]?]

In both, `arms` lists the positions that the arrays cover, or is nil for all of them. `base` is the seq of the report
that this one changes, or nil. `fields` has bit i set for the i-th of the view's fields. `held` is the fingerprint of
the view that the agent holds, or nil; a server that remembers that view answers with the changes to it. `options` is
a map with any of the plain report's other keys; `id`, `tag`, `release`, `site` and `statistics` are left out where
they are the same as in the base. An array of a statistic may be given as bytes, either way: little-endian 32-bit
floats; or as those bytes compressed by zlib, in the extension type 1. A view has its last item, and then its extras
too, only if that item is not [0, {}].
"""

import hashlib
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgpack
import numpy as np

from ..arrays import Array, numbers
from ..errors import Problem
from ..experiment.limits import MAX_NUMBERS
from ..experiment.parsing import parse
from .report import Report
from .view import FIELDS, OWN_SITE, PLAIN_FIELDS, View

MEDIA_TYPE = "application/msgpack"
_LASTING = ("id", "tag", "release", "site", "statistics")
_MOST_LISTS = 400
_COMPRESSED, _WORTH_COMPRESSING = 1, 64
"""The extension type; and how many zeros an array must have for it."""


def pack_report(report: Report, base: Report | None, held: View | None) -> bytes:
    """`base` is the last report that the server took from this writer, and `held` the view that it answered with."""
    columns, before = _report_columns(report), [] if base is None else _report_columns(base)
    changed = None
    if [c and len(c) for c in before] == [c and len(c) for c in columns]:
        pairs = [(new, old) for new, old in zip(columns, before, strict=True) if new and old]
        changed = sorted({i for new, old in pairs for i, value in enumerate(new) if value != old[i]})
        columns = [column and [column[i] for i in changed] for column in columns]
    counts, means, variances, *extras = [column and [*map(_short, column)] for column in columns]
    options = {
        key: getattr(report, key) for key in _LASTING if changed is None or getattr(report, key) != getattr(base, key)
    }
    options |= {"replaces": report.replaces, "open": _short(report.open), "surprised": report.surprised}
    options |= {"extras": dict(zip(report.extras, extras, strict=True))} if report.extras else {}
    options = {key: value for key, value in options.items() if value is not None}
    if "statistics" in options:
        options["statistics"] = _each_array(options["statistics"], _as_singles)
    elif base is not None and base.statistics and not report.statistics:
        options["statistics"] = {}
    fields = PLAIN_FIELDS if report.fields is None else report.fields
    mask = sum(1 << i for i, name in enumerate(FIELDS) if name in fields)
    head = [report.seq, None if base is None or changed is None else base.seq, report.writer, _short(report.decisions)]
    message = [*head, mask, held and view_fingerprint(held, fields), changed, counts, means, variances]
    return bytes(msgpack.packb([*message, options] if options else message))


@dataclass(frozen=True, slots=True)
class CompactReport:
    """A compact report as it arrived: `report`'s arrays cover `arms` only, unless that is None."""

    report: Report
    base: int | None
    arms: list[int] | None
    held: int | None

    def whole(self, stored: Report | None) -> Report:
        """The full report. A retry finds itself stored in place of its base, which serves as well."""
        part = self.report
        if self.arms is None:
            return part
        if stored is None or stored.writer != part.writer or stored.seq not in (self.base, part.seq):
            raise Problem("unknown-base", "the stored report is not this one's base; send the full form")
        arms = self.arms

        def patched(old: list[Any] | None, new: list[Any] | None) -> list[Any] | None:
            if old is None and new is None:
                return None
            if old is None or new is None or len(new) != len(arms) or (arms and max(arms) >= len(old)):
                raise Problem("unknown-base", "the changes do not fit the stored report; send the full form")
            values = list(old)
            for arm, value in zip(arms, new, strict=True):
                values[arm] = value
            return values

        update: dict[str, Any] = {
            name: patched(getattr(stored, name), getattr(part, name)) for name in ("counts", "means", "variances")
        }
        extras = {name: patched((stored.extras or {}).get(name), new) for name, new in (part.extras or {}).items()}
        lasting = {key: getattr(part, key) or getattr(stored, key) for key in _LASTING}
        lasting |= {"statistics": None} if part.statistics == {} else {}
        return part.model_copy(update=update | lasting | {"extras": extras or None})


def unpack_report(body: bytes) -> CompactReport:
    containers = count()

    def counted(container: object) -> object:
        """Each takes one byte in the body, and sixty in memory."""
        if next(containers) > _MOST_LISTS:
            raise ValueError
        return container

    try:
        seq, base, writer, decisions, mask, held, arms, counts, means, variances, *rest = msgpack.unpackb(
            body, max_array_len=MAX_NUMBERS, max_map_len=64, list_hook=counted, object_hook=counted
        )
        keys = {**(rest[0] if rest else {}), "fields": [name for i, name in enumerate(FIELDS) if mask >> i & 1]}
        if "statistics" in keys:
            keys["statistics"] = _each_array(keys["statistics"], _SinglesReader(3 * MAX_NUMBERS).as_list)
        wholes = [mask, *(arms or ()), *(x for x in (base, held) if x is not None)]
        if any(type(x) is not int or x < 0 for x in wholes) or mask >> len(FIELDS) or (base is None) != (arms is None):
            raise ValueError
        arms = None if arms is None else [*arms]
    except (ValueError, TypeError, AttributeError):
        raise Problem("malformed-body", "the body is not a compact report") from None
    keys |= {"seq": seq, "writer": writer, "decisions": decisions}
    report = parse(Report, keys | {"counts": counts, "means": means, "variances": variances})
    return CompactReport(report, base, arms, held)


class ViewPacker:
    """Packs views, and remembers the latest ones so as to send only what has changed since."""

    def __init__(self, cells: int = 200_000) -> None:
        self._room, self._packer = cells, msgpack.Packer()
        self._sent: OrderedDict[int, Array] = OrderedDict()
        self._view: View | None = None
        self._columns: dict[tuple[str, ...], Array] = {}
        self._items: dict[tuple[tuple[str, ...], int | None], list[bytes]] = {}
        self._shared: dict[str, Any] = {}

    def pack(self, view: View, fields: Sequence[str], held: int | None, site: Mapping[str, Any] | None = None) -> bytes:
        """`site` has the lists of `OWN_SITE`, if this agent gets them."""
        if view is not self._view:
            self._view, self._columns, self._items = view, {}, {}
            self._shared = _each_array(view.statistics, lambda values: _as_singles(values.tolist()))
        items = self._items_for(view, tuple(fields), held if held in self._sent else None)
        if view.restarts or view.statistics or site:
            last = [view.restarts, self._shared | {OWN_SITE: site} if site else self._shared]
            items = [*items, self._packer.pack(last)]
        elif not view.extras:
            items = items[:-1]
        return bytes(self._packer.pack_array_header(len(items)) + b"".join(items))

    def _remember(self, columns: Array) -> Array:
        fingerprint = _fingerprint(columns)
        self._sent[fingerprint] = columns
        self._sent.move_to_end(fingerprint)
        while len(self._sent) > max(4, self._room // (columns.size + 100)):
            self._sent.popitem(last=False)
        return columns

    def _items_for(self, view: View, fields: tuple[str, ...], held: int | None) -> list[bytes]:
        """The items up to the extras, each packed."""
        if (fields, held) not in self._items:
            self._items[fields, held] = self._new_items(view, fields, held)
        return self._items[fields, held]

    def _new_items(self, view: View, fields: tuple[str, ...], held: int | None) -> list[bytes]:
        old = None if held is None else self._sent[held]
        if fields not in self._columns:
            self._columns[fields] = self._remember(_view_columns(view, fields))
        changed, columns = None, self._columns[fields]
        if old is not None and old.shape == columns.shape:
            differs = (columns.view(np.int64) != old.view(np.int64)).any(0)
            if differs.all():  # as in a large fleet, whose agents all hold different views
                return self._items_for(view, fields, None)
            changed, columns = np.flatnonzero(differs).tolist(), columns[:, differs]
        arrays, split = [numbers(column) for column in columns], len(columns) - len(view.extras)
        extras = dict(zip(sorted(view.extras), arrays[split:], strict=True))
        return [*map(self._packer.pack, (view.agents, view.revision, changed, *arrays[:split], extras))]


def unpack_view(body: bytes, fields: Sequence[str], held: View | None) -> View:
    """The server's answer to a report that asked for `fields` and named `held`."""
    agents, revision, changed, *arrays = msgpack.unpackb(body)
    names = [name for name in FIELDS if name in fields]
    found = {name: np.array(values, dtype=float) for name, values in zip(names, arrays, strict=False)}
    extras = {k: np.array(v, dtype=float) for k, v in arrays[len(names)].items()} if len(arrays) > len(names) else {}
    if changed is not None and held is not None:
        for new, old in ((found, held.fields), (extras, held.extras)):
            for name, values in new.items():
                new[name] = old[name].copy()
                new[name][changed] = values
    restarts, statistics = arrays[-1] if len(arrays) > len(names) + 1 else (0, {})
    reader = _SinglesReader(3 * MAX_NUMBERS)
    statistics = _each_array(statistics, lambda values: np.array(reader.read(values), dtype=float))
    return View(agents, found, extras, revision, restarts, statistics)


def _each_array(statistics: Mapping[str, Any], function: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: {key: function(values) for key, values in arrays.items()} for name, arrays in statistics.items()}


def _as_singles(values: list[Any]) -> object:
    """Bytes where that loses nothing. Whole numbers are shorter as they are."""
    if set(map(type, values)) != {float}:
        return values
    doubles = np.fromiter(values, float, len(values))
    if (doubles != (singles := doubles.clip(-1e38, 1e38).astype("<f4"))).any():
        return values
    if len(singles) - np.count_nonzero(singles) >= _WORTH_COMPRESSING:
        return msgpack.ExtType(_COMPRESSED, zlib.compress(singles.tobytes()))
    return singles.tobytes()


class _SinglesReader:
    """It unpacks at most so many numbers in all, as a small body could otherwise stand for gigabytes."""

    def __init__(self, most: int) -> None:
        self._room = 4 * most

    def as_list(self, values: object) -> object:
        return found.tolist() if isinstance(found := self.read(values), np.ndarray) else found

    def read(self, values: object) -> object:
        if isinstance(values, msgpack.ExtType):
            unpacker = zlib.decompressobj()
            try:
                values = unpacker.decompress(values.data, self._room + 1)
            except zlib.error:
                raise ValueError from None
            if (room := self._room - len(values)) < 0 or not unpacker.eof:
                raise ValueError
            self._room = room
        return np.frombuffer(values, "<f4") if isinstance(values, bytes) else values


def _report_columns(report: Report) -> list[list[Any] | None]:
    return [report.counts, report.means, report.variances, *(report.extras or {}).values()]


def _view_columns(view: View, fields: Sequence[str]) -> Array:
    """The arrays that travel, in one order and with one spelling of zero and of NaN."""
    rows = [view[name] for name in FIELDS if name in fields] + [view.extras[name] for name in sorted(view.extras)]
    columns: Array = np.array(rows, dtype="<f8", ndmin=2)[: len(rows)] + 0.0
    columns[np.isnan(columns)] = np.nan
    return columns


def view_fingerprint(view: View, fields: Sequence[str]) -> int:
    return _fingerprint(_view_columns(view, fields))


def _fingerprint(columns: Array) -> int:
    return int.from_bytes(hashlib.blake2b(columns.tobytes(), digest_size=8).digest())


def _short(value: float | None) -> float | None:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
