"""A sheet of an Excel or OpenDocument workbook, whose cells are handed on as the text that a CSV file would hold."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedbandit_protocol.errors import InputError, listed, shown, suggestion

from ..loading import need_extra
from .cells import BATCH_ROWS, HEADER_WITHIN, Batch, RowError, column_index, folded, header_fit, repeats_header


class _Header(NamedTuple):
    fit: tuple[int, int]
    row: int
    headings: list[str]
    sheet: Any


def workbook_batches(path: Path, sheet: str | None, wanted: Sequence[str], mark: str) -> Iterator[Batch]:
    """Without `sheet`, it is the one that has the wanted columns. Numbers are written with the decimal mark `mark`."""
    need_extra("python_calamine", "excel", "reading a workbook")
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"there is no sheet {shown(sheet)}{suggestion(sheet, book.sheet_names)}")
            # Merged cells are read either way. The option loads only their outlines, and OpenDocument refuses it.
            names = [sheet] if sheet else book.sheet_names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            header = _likeliest([_header(each, wanted) for each in sheets if each.height], len(wanted))
    except CalamineError as error:
        raise InputError(f'cannot read it as a workbook ({error}); if it is text, set format = "csv"') from None
    try:
        places = [column_index(name, header.headings) for name in wanted]
    except InputError as error:
        raise RowError(header.row, str(error)) from None
    rows, first = islice(header.sheet.iter_rows(), header.row, None), header.row + 1
    last_heading = folded(header.headings[places[-1]])
    while part := list(islice(rows, BATCH_ROWS)):
        batch = Batch([[_text(row[i], mark) for row in part] for i in places], np.arange(first, first + len(part)))
        first += len(part)
        kept = [
            folded(cell) != last_heading or not repeats_header([_text(c, mark) for c in row], header.headings, places)
            for cell, row in zip(batch.columns[-1], part, strict=True)
        ]
        yield batch.only(np.array(kept))


def _header(sheet: Any, wanted: Sequence[str]) -> _Header:
    rows = ([_text(cell, ".") for cell in row] for row in islice(sheet.iter_rows(), HEADER_WITHIN))
    found = [_Header(header_fit(cells, wanted), row, cells, sheet) for row, cells in enumerate(rows, 1)]
    whole = (header for header in found if header.fit[0] == len(wanted))
    return next(whole, None) or max(found, key=lambda header: header.fit)


def _likeliest(headers: list[_Header], columns: int) -> _Header:
    if not headers:
        raise InputError("it is empty")
    if len(names := [header.sheet.name for header in headers if header.fit[0] == columns]) > 1:
        raise InputError(f"the sheets {listed(names)} all have these columns; under [source], name one as `sheet`")
    return max(headers, key=lambda header: header.fit)


def _text(value: object, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return str(value).upper() if isinstance(value, bool) else str(value)
