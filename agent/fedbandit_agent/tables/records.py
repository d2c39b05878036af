"""JSON Lines, Parquet and data frames, whose typed values are handed on as the text that a CSV file would hold."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from fedbandit_protocol.errors import InputError, shown

from ..json_path import ABSENT, value_at
from ..loading import need_extra
from .cells import BATCH_ROWS, Batch, RowError, column_index, folded

Record = tuple[int, dict[str, Any]]
"""A line's number, and its JSON object."""


def json_records(lines: Iterable[str]) -> Iterator[Record]:
    return ((line, _record(line, text)) for line, text in enumerate(lines, 1) if text.strip())


def json_batches(numbered: Iterator[Record], wanted: Sequence[str]) -> Iterator[Batch]:
    """A key that some records lack is an empty cell there. One that all lack is a wrong column."""
    unseen, first = set(wanted), None
    while part := list(islice(numbered, BATCH_ROWS)):
        records = [record for _, record in part]
        first = first or list(records[0])
        columns = [[_value(record, name) for record in records] for name in wanted]
        unseen -= {name for name, values in zip(wanted, columns, strict=True) if values.count(ABSENT) < len(values)}
        if wanted[-1] not in unseen:
            _refuse_absent(unseen, first)
        lines = [line for line, _ in part]
        yield Batch([list(map(_text, values, lines)) for values in columns], np.array(lines))
    if first is not None:
        _refuse_absent(unseen, first)


def _refuse_absent(names: set[str], keys: list[str]) -> None:
    for name in sorted(names):
        column_index(name, keys)


def _record(line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise RowError(line, f"JSON Lines holds one whole JSON object on each line, not {shown(text.strip())}")
    return record


def _value(record: dict[str, Any], name: str) -> object:
    if (value := value_at(record, name)) is not ABSENT:
        return value
    return next((value for key, value in record.items() if folded(key) == folded(name)), ABSENT)


def _text(value: object, line: int) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is ABSENT:
        return ""
    if isinstance(value, dict | list):
        raise RowError(line, f"a cell holds one value, not {shown(value)}")
    return str(value).lower().removesuffix(".0")


def parquet_batches(path: Path, wanted: Sequence[str]) -> Iterator[Batch]:
    """A file, or a folder of them as Spark writes it. Rows are numbered from 1."""
    need_extra("pyarrow", "parquet", "reading Parquet")
    import pyarrow
    import pyarrow.dataset

    def texts(column: Any) -> list[str]:
        if getattr(column.type, "storage_type", column.type) == pyarrow.binary(16):  # a UUID, with or without its name
            values = getattr(column, "storage", column).to_pylist()
            return ["" if value is None else str(UUID(bytes=value)) for value in values]
        return list(column.cast(pyarrow.string()).fill_null("").to_pylist())

    try:
        path.stat()
        table = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
        headings = table.schema.names
        names = [headings[column_index(name, headings)] for name in wanted]
        first = 1
        for batch in table.to_batches(list(dict.fromkeys(names)), batch_size=16 * BATCH_ROWS, use_threads=False):
            yield Batch([texts(batch[name]) for name in names], np.arange(first, first + len(batch)))
            first += len(batch)
    except pyarrow.ArrowException as error:
        raise InputError(f"cannot read it as Parquet: {error}") from None


def is_frame(value: object) -> bool:
    """Whether it is a pandas data frame. An agent never imports pandas, so the frame's own methods do all the work."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def frame_batches(frame: Any, wanted: Sequence[str]) -> Iterator[Batch]:
    """Named levels of the index, as `groupby` leaves them, count as columns. NaN is an empty cell, as pandas has it."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    places = [column_index(name, list(map(str, frame.columns))) for name in wanted]
    for start in range(0, len(frame), 16 * BATCH_ROWS):
        part = frame.iloc[start : start + 16 * BATCH_ROWS, places]
        columns = part.astype(object).where(part.notna(), "").to_numpy().T.tolist()
        yield Batch([list(map(_frame_text, values)) for values in columns], np.arange(start, start + len(part)) + 1)


def _frame_text(value: object) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")
