"""The names of a table's sites or arms, from one column or several."""

import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import natural_key

from ...tables.cells import RowError
from ...tables.numbers import MISSING

JOINER = "-"
"""What stands between the cells of a name that comes from several columns."""
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200b")
_TOTALS = {"total", "totals", "grand total", "overall", "sum", "summe", "gesamt", "gesamtergebnis"}


def reads_as_a_total(name: str) -> bool:
    return name.casefold().rstrip(":") in _TOTALS


class Names(dict[tuple[str, ...], int]):
    """Numbers the sites, or the arms, by their cells as they come.

    It is a dict so that cells seen before cost one look-up.
    """

    def __init__(self, what: str, limit: int, check: Callable[[str], str]) -> None:
        self._what, self._limit, self._check = what, limit, check
        self.numbers: dict[str, int] = {}
        self._parts: list[tuple[str, ...]] = []
        self._lines: list[int] = []

    def __missing__(self, cells: tuple[str, ...]) -> int:
        parts = tuple(unicodedata.normalize("NFC", cell.translate(_INVISIBLE).strip()) for cell in cells)
        if not any(parts):
            raise InputError(f"the row has a reward but no {self._what}")
        name = self._check(JOINER.join(parts))
        if name not in self.numbers:
            if len(self.numbers) == self._limit:
                raise InputError(f"a table takes at most {self._limit:,} {self._what}s; is that the right column?")
            self.numbers[name] = len(self._parts)
            self._parts.append(parts)
        number = self[cells] = self.numbers[name]
        if self._parts[number] != parts:
            raise InputError(f"{shown(parts)} and {shown(self._parts[number])} both give the name {shown(name)}")
        return number

    def read(self, columns: Sequence[Sequence[str]], lines: Array) -> Array:
        numbers: list[int] = []
        try:
            numbers.extend(map(self.__getitem__, zip(*columns, strict=True)))
        except InputError as error:
            raise RowError(int(lines[len(numbers)]), str(error)) from None
        if len(self._lines) < len(self._parts):
            found, firsts = np.unique(numbers, return_index=True)
            self._lines += lines[firsts[found >= len(self._lines)]].tolist()
        return np.array(numbers, dtype=np.int32)

    def _lookalikes(self) -> list[tuple[int, str]]:
        """Names that differ only in case, spacing, width, a last full stop, or zeros as in 07 and 7.0."""
        firsts: dict[str, str] = {}
        remarks = []
        for name, line in zip(self.numbers, self._lines, strict=True):
            loose = "".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".0").rstrip(".")
            if (first := firsts.setdefault(loose.lstrip("0"), name)) != name:
                remarks.append((line, f"{shown(name)} counts as another {self._what} than {shown(first)}"))
        return remarks

    def _maybe_missing(self) -> list[tuple[int, str]]:
        """Names such as NA, which may be Namibia, or no value."""
        return [
            (line, f"{shown(name)} is read as a name; if it stands for a missing {self._what}, remove such rows")
            for name, line in zip(self.numbers, self._lines, strict=True)
            if name.lower() in MISSING
        ]

    def remarks(self) -> list[tuple[int, str]]:
        return self._lookalikes() + self._maybe_missing()

    def totals(self) -> list[tuple[int, str]]:
        """Names that a spreadsheet gives to its row of totals."""
        return [
            (line, f"{shown(name)} counts as a {self._what}; remove the row if it is the total of the others")
            for name, line in zip(self.numbers, self._lines, strict=True)
            if reads_as_a_total(name)
        ]

    def in_order(self) -> dict[str, int]:
        return {name: self.numbers[name] for name in sorted(self.numbers, key=natural_key)}
