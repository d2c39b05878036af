"""CSV and TSV. The header is the first line that names the wanted columns, and it shows what separates the cells."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, TextIO

import numpy as np

from fedbandit_protocol.errors import InputError

from .cells import BATCH_ROWS, HEADER_WITHIN, Batch, RowError, column_index, folded, header_fit, repeats_header

DELIMITERS = ",;\t|"
_MAX_HEADER = 2**20


class Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]
    places: list[int]


def read_header(file: TextIO, wanted: Sequence[str], delimiters: str) -> Header:
    """Read up to and including the header."""
    names = {folded(name) for name in wanted}
    likeliest, best = Header(0, ",", [], []), (0, 0)
    for line in range(1, HEADER_WITHIN + 1):
        if len(text := file.readline(_MAX_HEADER)) == _MAX_HEADER:
            raise RowError(line, f"the line is longer than {_MAX_HEADER:,} characters")
        for delimiter in delimiters:
            try:
                headings = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            if (fit := header_fit(headings, wanted)) > best:
                likeliest, best = Header(line, delimiter, headings, []), fit
        if best[0] == len(names):
            break
    if not likeliest.line:
        raise InputError(f"there is no header in its first {HEADER_WITHIN} lines")
    try:
        return likeliest._replace(places=[column_index(name, likeliest.headings) for name in wanted])
    except InputError as error:
        raise RowError(likeliest.line, str(error)) from None


def batches(file: TextIO, header: Header) -> Iterator[Batch]:
    """The rows below the header."""
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, reward = len(header.headings), header.places[-1]
    trailing = not header.headings[-1].strip()
    while True:
        rows: list[list[str]] = []
        first = header.line + reader.line_num + 1
        try:
            rows.extend(islice(reader, BATCH_ROWS))
        except csv.Error as error:
            line = first + sum(map(_line_count, rows))
            raise RowError(line, f"cannot read the row ({error}); is a quotation mark left open or stray?") from None
        if not rows:
            return
        lines = np.arange(first, first + len(rows))
        if lines[-1] != header.line + reader.line_num:
            lines = np.cumsum([first, *map(_line_count, rows[:-1])])
        # Rows are checked singly only in a batch with an odd one.
        if (
            set(map(len, rows)) != {width}
            or (trailing and any(map(itemgetter(-1), rows)))
            or header.headings[reward] in map(itemgetter(reward), rows)
        ):
            rows = [_checked_row(row, line, header) for row, line in zip(rows, lines.tolist(), strict=True)]
        yield Batch([list(map(itemgetter(i), rows)) for i in header.places], lines)


def _line_count(row: list[str]) -> int:
    """How many lines the row takes up."""
    text = " ".join(row)
    return 1 + text.count("\n") + text.count("\r") - text.count("\r\n")


def _checked_row(row: list[str], line: int, header: Header) -> list[str]:
    """The row, with a cell for every wanted column. One whose cells may have shifted is refused."""
    width, reward = len(header.headings), header.places[-1]
    if len(row) <= reward:  # a blank line, a note, or a row that ends before its reward
        return row + [""] * (width - len(row))
    if repeats_header(row, header.headings, header.places):
        return [""] * width
    while not header.headings[width - 1].strip():
        width -= 1
    if not any(map(str.strip, row)):
        return [""] * width
    if len(row) < width or any(map(str.strip, row[width:])):
        hint = f"; put quotation marks around a cell that holds {header.delimiter!r}" if len(row) > width else ""
        raise RowError(line, f"the row has {len(row)} cells, but the header on line {header.line} has {width}{hint}")
    return row
