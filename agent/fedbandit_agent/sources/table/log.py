"""A table in memory: its rewards grouped by site and arm, each group in the file's order."""

import unicodedata
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_ARMS, MAX_CELLS
from fedbandit_protocol.experiment.parsing import check_agent_name, check_name, natural_key

from .cells import Batch, RowError
from .numbers import Numbers

JOINER = "-"
"""What stands between the cells of a name that comes from several columns."""
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200b")


@dataclass(frozen=True)
class Log:
    sites: dict[str, int]
    """Each site's number, in natural order; so is `arms`."""
    arms: dict[str, int]
    pairs: Array
    """Site x `MAX_ARMS` + arm, ascending, for each pair that has rewards."""
    edges: Array
    """Pair i has `rewards[edges[i] : edges[i + 1]]`."""
    rewards: Array
    lines: Array
    skipped: int
    """The rows without a reward."""
    first_skipped: int
    lookalikes: list[tuple[int, str]]
    """Names that may be another one misspelt: a line, and a remark."""

    def span(self, site: str) -> slice:
        """The site's part of `pairs`."""
        first = self.sites[site] * MAX_ARMS
        return slice(*self.pairs.searchsorted([first, first + MAX_ARMS]))


class _Names(dict[tuple[str, ...], int]):
    """Numbers the sites, or the arms, by their cells as they come.

    It is a dict so that cells seen before cost one look-up; without that, `benchmarks.table` takes twice the CPU.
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

    def lookalikes(self) -> list[tuple[int, str]]:
        """Names that differ only in case, spacing, width, a last full stop, or zeros as in 07 and 7.0."""
        firsts: dict[str, str] = {}
        remarks = []
        for name, line in zip(self.numbers, self._lines, strict=True):
            loose = "".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".0").rstrip(".")
            if (first := firsts.setdefault(loose.lstrip("0"), name)) != name:
                remarks.append((line, f"{shown(name)} counts as another {self._what} than {shown(first)}"))
        return remarks

    def in_order(self) -> dict[str, int]:
        return {name: self.numbers[name] for name in sorted(self.numbers, key=natural_key)}


def read_log(batches: Iterable[Batch], numbers: Numbers, site_columns: int, only: str | None) -> Log:
    """The batches' columns are the site's, then the arm's, then the reward. With `only`, one site's rows are kept."""
    sites, arms = _Names("site", MAX_AGENTS, check_agent_name), _Names("arm", MAX_ARMS, check_name)
    # Arrays of the standard library grow in place, where NumPy's pieces would need joining into a second copy:
    # over a fifth more memory in `benchmarks.table`, at four million rows.
    all_pairs, all_rewards, all_lines = array("i"), array("d"), array("I")
    skipped = first_skipped = 0
    for columns, lines in batches:
        rewards = numbers.read(columns[-1], lines)
        if not (kept := rewards == rewards).all():
            named = [row for row in np.flatnonzero(~kept).tolist() if any(cells[row].strip() for cells in columns)]
            skipped, first_skipped = skipped + len(named), first_skipped or (int(lines[named[0]]) if named else 0)
            flags = kept.tolist()
            columns, lines, rewards = [list(compress(cells, flags)) for cells in columns], lines[kept], rewards[kept]
        site = sites.read(columns[:site_columns], lines)
        pairs = site * MAX_ARMS + arms.read(columns[site_columns:-1], lines)
        if len(sites.numbers) * len(arms.numbers) > MAX_CELLS:
            raise RowError(int(lines[-1]), f"a table's sites times its arms may be at most {MAX_CELLS:,}")
        own = slice(None) if only is None else site == sites.numbers.get(only, -1)
        all_pairs.frombytes(pairs[own].tobytes())
        all_rewards.frombytes(rewards[own].tobytes())
        all_lines.frombytes(lines[own].astype(np.uint32).tobytes())
    if not sites.numbers:
        raise InputError("no row has a reward")
    order = np.argsort(np.asarray(all_pairs), kind="stable")
    pairs = np.asarray(all_pairs)[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=np.int32(-1)))
    return Log(
        sites=sites.in_order(),
        arms=arms.in_order(),
        pairs=pairs[starts].astype(np.int64),
        edges=np.append(starts, len(pairs)),
        rewards=np.asarray(all_rewards)[order],
        lines=np.asarray(all_lines)[order],
        skipped=skipped,
        first_skipped=first_skipped,
        lookalikes=sorted(sites.lookalikes() + arms.lookalikes()),
    )
