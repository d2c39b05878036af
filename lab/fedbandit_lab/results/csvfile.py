"""The one CSV writer. A spreadsheet that opens its files finds no formula in them."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(target: Path | TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Numbers keep their full precision, None and NaN are left empty, and text that looks like a formula gets a `'`."""
    if isinstance(target, Path):
        with target.open("w", encoding="utf-8", newline="") as stream:
            write_csv(stream, header, rows)
        return
    writer = csv.writer(target, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, float):
        return repr(float(value)) if value == value else None
    return value
