"""The row of totals that a spreadsheet puts beneath a table. Its arm is blank, or a word like Total."""

from collections.abc import Sequence

import numpy as np

from fedbandit_protocol.arrays import Array

from ...tables.cells import RowError
from .names import reads_as_a_total

_ROUNDING = 0.02


class RowOfTotals:
    def __init__(self) -> None:
        self._line, self._rows, self._sum = 0, 0, 0.0

    def ends(self, lines: Array, arms: Sequence[Sequence[str]], rewards: Array) -> bool:
        """Whether these rows, the table's next with rewards, end in one: the sum or the mean of all before it."""
        if not len(rewards):
            return False
        if self._line:
            raise RowError(self._line, "the row has a reward but no arm")
        rows, total = self._rows + len(rewards) - 1, self._sum + float(rewards[:-1].sum())
        self._rows, self._sum = rows + 1, total + float(rewards[-1])
        name = "".join(cells[-1].strip() for cells in arms)
        if np.isclose(rewards[-1], _figures_of(name, total, rows), _ROUNDING, 0).any():
            self._line = int(lines[-1])
        return bool(self._line)

    def remarks(self) -> list[tuple[int, str]]:
        return [(self._line, "skipped the last row, which holds the totals")] if self._line else []


def _figures_of(name: str, total: float, rows: int) -> list[float]:
    """What a row of totals with that name could hold. A name might be a true arm's, so it takes more to be sure."""
    if not name:
        return [total, total / rows] if rows else []
    return [total] if reads_as_a_total(name) and rows > 1 else []
