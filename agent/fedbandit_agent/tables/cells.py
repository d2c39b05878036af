"""What every format of table is read as: batches of text cells, with the line that each row stands on."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError, shown, suggestion

BATCH_ROWS = 4096
HEADER_WITHIN = 100
"""The header is one of this many first lines."""


class Batch(NamedTuple):
    columns: Sequence[Sequence[str]]
    """The wanted columns, in the order in which they were asked for. A row may end before the last, the reward's."""
    lines: Array

    def only(self, kept: Array) -> "Batch":
        """The rows that the mask marks."""
        flags = kept.tolist()
        return Batch([list(compress(cells, flags)) for cells in self.columns], self.lines[kept])

    def refuse(self, faulty: Array, column: int, message: str) -> None:
        """Raise for the first row that the mask marks, with its cell of that column in place of the message's `{}`."""
        if faulty.any():
            row = int(faulty.argmax())
            raise RowError(int(self.lines[row]), message.format(shown(self.columns[column][row])))


class RowError(InputError):
    """A fault at one line of a table."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def folded(heading: str) -> str:
    """A heading without the differences that people do not mean: case, padding, and spaces for underscores."""
    return " ".join(heading.replace("\ufeff", "").replace("_", " ").casefold().split())


def header_fit(headings: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """How likely a row is to be the header: how many of the wanted columns it names, then how many cells it fills."""
    return len({*map(folded, wanted)} & {*map(folded, headings)}), sum(bool(cell.strip()) for cell in headings)


def repeats_header(row: Sequence[str], headings: Sequence[str], places: Sequence[int]) -> bool:
    """Whether it is the header again, as where files were joined. One cell cannot tell: a value may spell its
    heading."""
    compared = places if len(places) > 1 else [i for i, heading in enumerate(headings) if heading.strip()]
    return len(compared) > 1 and all(i < len(row) and folded(row[i]) == folded(headings[i]) for i in compared)


def column_index(name: str, headings: Sequence[str]) -> int:
    """Which of the headings is the column `name`."""
    found = [i for i, heading in enumerate(headings) if heading.strip() == name.strip()]
    found = found or [i for i, heading in enumerate(headings) if folded(heading) == folded(name)]
    if not found:
        raise InputError(f"there is no column {shown(name)}{suggestion(name, filter(None, map(str.strip, headings)))}")
    if len(found) > 1:
        raise InputError(f"columns {found[0] + 1} and {found[1] + 1} are both called {shown(name)}; rename one")
    return found[0]
