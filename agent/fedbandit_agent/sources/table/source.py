"""The `[source]` section of a table, and how the table fits an experiment."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self, TextIO

import numpy as np
from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from fedbandit_protocol.errors import InputError, listed, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Name
from fedbandit_protocol.experiment.spec import Spec

from ...learning.rows import Rows
from ..base import Outline, Rewards, SimulatedSource
from . import delimited
from .cells import Batch, RowError, folded
from .log import Log, read_log
from .numbers import Numbers
from .records import json_batches, parquet_batches
from .rewards import TableRewards, arm_places

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
_PACKED = (".xlsx", ".xls", ".ods", ".zip", ".gz", ".bz2", ".xz", ".zst")
_Columns = Annotated[
    list[Name],
    Field(min_length=1, max_length=16),
    BeforeValidator(lambda names: names if isinstance(names, list) else [names]),
]


class Table(SimulatedSource):
    path: str = Field(pattern="^[^\x00]+$")
    site: _Columns
    arm: _Columns
    reward: Name
    order: Literal["resample", "sequential"] = "resample"
    format: Literal["csv", "jsonl", "parquet"] | None = None
    delimiter: str | None = Field(None, pattern='^[^"\r\n\x00]$')
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    _file: Path = PrivateAttr()
    _is_folder: bool = PrivateAttr(False)
    _log: Log = PrivateAttr()
    _checked: Spec | None = PrivateAttr(None)

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise InputError(f"unknown encoding {shown(encoding)}; try utf-8, utf-16 or cp1252") from None
        return encoding

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({folded(name) for name in self._wanted}) < len(self._wanted):
            raise InputError("`site`, `arm` and `reward` must name different columns")
        if self._format != "csv" and (self.delimiter or self.decimal):
            raise InputError("`delimiter` and `decimal` are for CSV and TSV only")
        if self.delay is not None and self.order == "sequential":
            raise InputError('`delay` needs rewards that never run out: it does not go with order = "sequential"')
        if self.format is None and self.path.lower().endswith(_PACKED):
            raise InputError(f"{shown(self.path)} is a workbook or an archive; save the table in it as CSV")
        return self

    @property
    def _wanted(self) -> list[str]:
        return [*self.site, *self.arm, self.reward]

    @property
    def _format(self) -> str:
        return self.format or _FORMATS.get(Path(self.path).suffix.lower(), "parquet" if self._is_folder else "csv")

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        self._file = folder / self.path
        self._is_folder = self._file.is_dir()
        with self._blamed():
            if self._format == "csv":
                with self._text() as file:
                    usual = "," if self._header(file).delimiter == ";" else "."
                numbers = Numbers(self.decimal, usual, self._batches)
            else:
                numbers = Numbers(".", ".", self._batches)
            log = self._log = read_log(self._batches(), numbers, len(self.site), site)
        self._checked = None
        names = sorted(log.arms, key=log.arms.__getitem__)
        spans = {name: log.span(name) for name in log.sites if site in (None, name)}
        supply = {name: int(log.edges[span.stop] - log.edges[span.start]) for name, span in spans.items()}
        notes = [f"{self._file}, {self._at(line)}: {remark}" for line, remark in log.lookalikes[:5]]
        if log.skipped:
            rows = f"{log.skipped:,} row{'s' * (log.skipped > 1)}"
            notes.append(f"{self._file}: skipped {rows} with no reward, the first at {self._at(log.first_skipped)}")
        return Outline(
            arms=list(log.arms),
            observes={name: [names[i] for i in (log.pairs[span] % MAX_ARMS).tolist()] for name, span in spans.items()},
            supply=supply if self.order == "sequential" else None,
            notes=notes,
        )

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        with self._blamed():
            for name in rows.names:
                if name not in self._log.sites:
                    raise InputError(f"it has no rewards for the site {shown(name)}{suggestion(name, self._log.sites)}")
            if spec is not self._checked:
                self._check_rewards(spec)
                self._checked = spec
            rewards = TableRewards(self._log, spec, rows, self.order == "sequential")
            lacking = (rewards.sizes == 0) & (rows.observes & rows.allowed).any(0)
            if self.order == "resample" and lacking.any():
                agent = int(lacking.any(1).argmax())
                arms = listed([spec.arms[i] for i in np.flatnonzero(lacking[agent])])
                raise InputError(
                    f"the site {shown(rows.names[agent])} has no rewards for the arm {arms}; "
                    "leave that out of the agent's `observes`"
                )
        return rewards

    def _check_rewards(self, spec: Spec) -> None:
        """Refuse the first reward, among the experiment's sites and arms, that `[reward]` does not admit."""
        log, (low, high) = self._log, spec.reward.bounds
        if spec.reward.kind == "binary":
            refused = (log.rewards != 0) & (log.rewards != 1)
        else:
            refused = ((log.rewards < low) | (log.rewards > high)) & (not spec.reward.clip)
        used = arm_places(log, spec)[log.pairs % MAX_ARMS] >= 0
        if spec.agents:
            used &= np.isin(log.pairs // MAX_ARMS, [log.sites.get(agent.name, -1) for agent in spec.agents])
        refused &= np.repeat(used, np.diff(log.edges))
        if refused.any():
            first = log.lines[refused].argmin()
            try:
                spec.reward.admit(float(log.rewards[refused][first]))
            except InputError as error:
                raise RowError(int(log.lines[refused][first]), str(error)) from None

    def _batches(self) -> Iterator[Batch]:
        if self._format == "parquet":
            yield from parquet_batches(self._file, self._wanted)
            return
        with self._text() as file:
            if self._format == "jsonl":
                yield from json_batches(file, self._wanted)
            else:
                yield from delimited.batches(file, self._header(file))

    def _text(self, errors: str = "strict") -> TextIO:
        return self._file.open(
            encoding="utf-8-sig" if self.encoding == "utf-8" else self.encoding, errors=errors, newline=""
        )

    def _header(self, file: TextIO) -> delimited.Header:
        return delimited.read_header(file, self._wanted, self.delimiter or delimited.DELIMITERS)

    def _at(self, line: int) -> str:
        return f"{'row' if self._format == 'parquet' else 'line'} {line}"

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Put the table's name, and the line, before an error."""
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self._file}: {error.strerror or error}") from None
        except UnicodeError:
            raise InputError(
                f"{self._file}, line {self._undecodable_line()}: this is not {self.encoding} text; save it as UTF-8, "
                'or name its encoding under [source], such as encoding = "cp1252" or "utf-16"'
            ) from None
        except RowError as error:
            raise InputError(f"{self._file}, {self._at(error.line)}: {error}") from None
        except InputError as error:
            raise InputError(f"{self._file}: {error}") from None

    def _undecodable_line(self) -> int:
        try:
            with self._text("replace") as file:
                return next((line for line, text in enumerate(file, 1) if "\ufffd" in text), 1)
        except UnicodeError:  # UTF-16 without its byte order mark
            return 1
