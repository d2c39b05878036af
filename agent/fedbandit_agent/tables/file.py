"""The keys that say where a table is and how it is saved, and the reading of its columns."""

import io
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from pydantic import Field, PrivateAttr, field_validator, model_validator

from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import Model, Name

from . import delimited
from .cells import Batch, RowError
from .numbers import Numbers
from .records import frame_batches, is_frame, json_batches, json_records, parquet_batches
from .workbook import workbook_batches

_FORMATS = (
    dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
    | dict.fromkeys((".parquet", ".pq"), "parquet")
    | dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "xlsx")
)
TABLE_ENDINGS = (".csv", ".tsv", *_FORMATS)
_PACKED = (".zip", ".gz", ".bz2", ".xz", ".zst")


class TableFile(Model):
    """A base for sources that read a table. Call `locate`, and then read `batches` and `numbers` within `blamed`."""

    path: str | None = Field(None, pattern="^[^\x00]+$")
    data: Any = Field(None, repr=False)
    """From Python: a pandas data frame, in place of `path`."""
    format: Literal["csv", "jsonl", "parquet", "xlsx"] | None = None
    delimiter: str | None = Field(None, pattern='^[^"\r\n\x00]$')
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: Name | None = None

    _file: Path = PrivateAttr(Path())
    _is_folder: bool = PrivateAttr(False)

    @model_validator(mode="before")
    @classmethod
    def _from_python(cls, keys: Any) -> Any:
        path = keys.get("path") if isinstance(keys, dict) else None
        if is_frame(path):
            return keys | {"path": None, "data": path}
        return keys | {"path": fspath(path)} if isinstance(path, PathLike) else keys

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise InputError(f"unknown encoding {shown(encoding)}; try utf-8, utf-16 or cp1252") from None
        return encoding

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        if self.data is not None and (self.path or not is_frame(self.data)):
            raise InputError("`data` takes a pandas data frame, from Python, in place of `path`")
        if self.data is None and self.path is None:
            raise InputError("the key 'path' is missing")
        if self.delimiter and self._format != "csv":
            raise InputError("`delimiter` is for CSV and TSV only")
        if self.decimal and self._format not in ("csv", "xlsx"):
            raise InputError("`decimal` is for CSV, TSV and workbooks only")
        if self.sheet and self._format != "xlsx":
            raise InputError("`sheet` is for workbooks only")
        if self.path and self.format is None and self.path.lower().endswith(_PACKED):
            raise InputError(f"{shown(self.path)} is an archive; unpack the table in it")
        return self

    @property
    def _format(self) -> str:
        if self.path is None:
            return "frame"
        return self.format or _FORMATS.get(Path(self.path).suffix.lower(), "parquet" if self._is_folder else "csv")

    def locate(self, folder: Path) -> None:
        """`path` is relative to this folder."""
        if self.path is not None:
            self._file = folder / self.path
            self._is_folder = self._file.is_dir()

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """The cells of the columns with these names, which must differ. Each call reads the table from its start."""
        if self._format == "frame":
            yield from frame_batches(self.data, wanted)
        elif self._format == "parquet":
            yield from parquet_batches(self._file, wanted)
        elif self._format == "xlsx":
            yield from workbook_batches(self._file, self.sheet, wanted, self.decimal or ".")
        else:
            with self._text() as file:
                if self._format == "jsonl":
                    yield from json_batches(json_records(file), wanted)
                else:
                    yield from delimited.batches(file, self._header(file, wanted))

    def numbers(self, wanted: Sequence[str], columns: dict[int, str], whole: Container[int] = ()) -> Numbers:
        """What reads those `columns` of `batches(wanted)` as numbers, with one decimal mark; see `Numbers`."""
        again = partial(self.batches, wanted)
        if self._format != "csv":
            return Numbers(self.decimal or ".", ".", again, columns, whole)
        with self._text() as file:
            usual = "," if self._header(file, wanted).delimiter == ";" else "."
        return Numbers(self.decimal, usual, again, columns, whole)

    def place(self, line: int | None = None) -> str:
        """The table's name for a message, with that line of a batch."""
        name = "the data frame" if self.path is None else str(self._file)
        return name if line is None else f"{name}, {self.line_name(line)}"

    def line_name(self, line: int) -> str:
        if self._format == "frame":
            return f"iloc[{line - 1}]"
        return f"{'row' if self._format in ('parquet', 'xlsx') else 'line'} {line}"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the table's name before an error, and the line before a `RowError`."""
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self._file}: {error.strerror or error}") from None
        except UnicodeError:
            raise InputError(
                f"{self.place(self._undecodable_line())}: this is not {self.encoding} text; save it as UTF-8, "
                'or name its encoding under [source], such as encoding = "cp1252" or "utf-16"'
            ) from None
        except InputError as error:
            raise InputError(f"{self.place(error.line if isinstance(error, RowError) else None)}: {error}") from None

    def _text(self, errors: str = "strict") -> TextIO:
        return self._file.open(
            encoding="utf-8-sig" if self.encoding == "utf-8" else self.encoding, errors=errors, newline=""
        )

    def _header(self, file: TextIO, wanted: Sequence[str]) -> delimited.Header:
        return delimited.read_header(file, wanted, self.delimiter or delimited.DELIMITERS)

    def _undecodable_line(self) -> int:
        try:
            with self._text("replace") as file:
                return next((line for line, text in enumerate(file, 1) if "\ufffd" in text), 1)
        except UnicodeError:  # UTF-16 without its byte order mark
            return 1
