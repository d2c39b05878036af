"""Numbers as people and spreadsheets write them: 0.5, 0,5, 1 234,5, 50%, $1.50, TRUE, NA."""

import math
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import shown

from .cells import Batch, RowError

MISSING = ("na", "nan", "n/a", "#n/a", "<na>", "null", "\\n")
"""What programs write for no value, in lower case."""
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(
    ("", *MISSING, "none", "-", "–", "—"), math.nan
)
_AS_TEXT = {spelt: str(value) for word, value in _WORDS.items() for spelt in (word, word.upper(), word.title())}
_PLAIN = {mark: re.compile(rf"[-+0-9eE {mark}]*") for mark in ".,"}
_GROUPING = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}\s'’])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?:e(?P<power>[-+]?[0-9]{{1,4}}))?\s?(?P<percent>%?)"
    )
    for mark, other in _GROUPING.items()
}
_FORMULA_ERROR = re.compile(r"#[¡¿]?[\w/.]+[!?]|#\w/\w|#nv|err:[0-9]{3}")
"""Such as #DIV/0!, #WERT! or Err:502, in lower case. It is no value, as in a workbook, where it reads as empty."""
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥₹]\s?|\s?[$€£¥₹]$")


class Numbers:
    """Reads a table's columns of numbers. Unless `mark` is given, the decimal mark is that of the first telling cell.

    `columns` says, by their places in a batch, what messages call them, and those in `whole` hold whole numbers.
    `again` reads the table from its start. `usual` is the mark to assume if no cell tells.
    """

    def __init__(
        self,
        mark: str | None,
        usual: str,
        again: Callable[[], Iterable[Batch]],
        columns: dict[int, str],
        whole: Container[int] = (),
    ) -> None:
        self._given, self._usual, self._again, self._columns, self._whole = mark, usual, again, columns, whole

    def read(self, batch: Batch, column: int) -> Array:
        """The column's values, NaN where there is none."""
        cells, lines = batch.columns[column], batch.lines
        text = "".join(set(cells).difference(_AS_TEXT))
        mark = self._mark[0] if "." in text or "," in text else "."
        # Plain numbers skip `_number`, which would double the time of reading a table.
        if _PLAIN[mark].fullmatch(text):
            plain = list(map(_AS_TEXT.get, cells, cells))
            with suppress(ValueError):
                values = np.fromiter(map(float, plain if mark == "." else [c.replace(",", ".") for c in plain]), float)
                if not np.isinf(values).any():
                    return values
        known = {cell: _number(cell, mark) for cell in set(cells)}
        if None in known.values():
            row = next(i for i, cell in enumerate(cells) if known[cell] is None)
            raise RowError(int(lines[row]), self._refusal(self._columns[column], cells[row], mark))
        return np.array([known[cell] for cell in cells])

    def _refusal(self, what: str, cell: str, mark: str) -> str:
        if _number(cell, _GROUPING[mark]) is not None:
            return f"the {what} {shown(cell)} does not fit the decimal mark {mark!r}, {self._mark[1]}"
        hint = "; where there is no reward, leave it empty or write NA" if what == "reward" else ""
        return f"the {what} {shown(cell)} is not a finite number{hint}"

    @cached_property
    def _mark(self) -> tuple[str, str]:
        """The decimal mark, and how it is known."""
        if self._given:
            return self._given, "which this table has; see [source] decimal"
        ambiguous, settled = None, False
        for line, column, cell in self._marked_cells():
            values = {mark: value for mark in ".," if (value := _number(cell, mark)) is not None}
            if len(values) == 1:
                return next(iter(values)), f"which {shown(cell)} on line {line} has"
            if values and self._usual not in cell:
                ambiguous = ambiguous or (line, column, cell)
                # 1.200 visitors cannot be 1.2.
                settled |= column in self._whole and not values[_GROUPING[self._usual]].is_integer()
        if ambiguous and not settled:
            line, column, cell = ambiguous
            point, comma = (_number(cell, mark) for mark in ".,")
            raise RowError(
                line,
                f'the {self._columns[column]} {shown(cell)} is ambiguous: under [source], set decimal = "." to read '
                f'it as {point:g}, or decimal = "," to read it as {comma:g}',
            )
        return self._usual, "which is usual in such a file; see [source] decimal"

    def _marked_cells(self) -> Iterator[tuple[int, int, str]]:
        """The line, column and text of each cell that has a point or a comma."""
        for batch in self._again():
            for column in self._columns:
                for line, cell in zip(batch.lines.tolist(), batch.columns[column], strict=True):
                    if "." in cell or "," in cell:
                        yield line, column, cell


def _number(cell: str, mark: str) -> float | None:
    """The cell's value with this decimal mark: NaN for no value, None if it cannot be read."""
    text = cell.strip().lower().replace("−", "-")
    if text in _WORDS:
        return _WORDS[text]
    if _FORMULA_ERROR.fullmatch(text):
        return math.nan
    text = _CURRENCY.sub(r"\1", text, count=1)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    match = _NUMBER[mark].fullmatch(text)
    if not match or not (match["whole"] or match["fraction"]):
        return None
    power = int(match["power"] or 0) - 2 * len(match["percent"])
    value = float(f"{match['sign']}{match['whole'].replace(match['gap'] or ' ', '')}.{match['fraction'] or 0}e{power}")
    return value if math.isfinite(value) else None
