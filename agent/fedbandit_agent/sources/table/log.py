"""A table in memory: its rows grouped by site and arm, each group in the order of time, or else of the file."""

from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_ARMS, MAX_CELLS, MAX_VALUE
from fedbandit_protocol.experiment.parsing import check_agent_name, check_name

from ...tables.cells import Batch, RowError
from ...tables.file import TableFile
from ...tables.times import Times
from .names import Names, reads_as_a_total
from .totals import RowOfTotals

EVERYWHERE = ""
"""The one site of a table that has no column of sites."""
_LEAST_PROBABILITY = 1e-100
"""The square of a weight must stay finite."""


class Columns(NamedTuple):
    """The table's headings, by what they hold."""

    site: list[str]
    arm: list[str]
    time: str | None
    probability: str | None
    counts: str | None
    reward: str

    @property
    def wanted(self) -> list[str]:
        return [*self.site, *self.arm, *filter(None, (self.time, self.probability, self.counts)), self.reward]


@dataclass(frozen=True)
class Log:
    sites: dict[str, int]
    """Each site's number, in natural order; so is `arms`."""
    arms: dict[str, int]
    pairs: Array
    """Site x `MAX_ARMS` + arm, ascending, for each pair that has rewards."""
    edges: Array
    """Pair i has the rows `edges[i] : edges[i + 1]` of the arrays below."""
    lines: Array
    rewards: Array
    counts: Array | None
    """How many rewards each row stands for; `rewards` then holds their sum."""
    probabilities: Array | None
    periods: Array | None
    """Each row's place among the whole table's `period_count` distinct times."""
    period_count: int
    first_not_hits: int
    """With `counts`: the first line, of any site, whose sum cannot be one of zeros and ones; 0 if there is none."""
    skipped: int
    """The rows without a reward."""
    first_skipped: int
    remarks: list[tuple[int, str]]
    """What may have been read otherwise than it was meant, each with its line."""

    def span(self, site: str) -> slice:
        """The site's part of `pairs`."""
        first = self.sites[site] * MAX_ARMS
        return slice(*self.pairs.searchsorted([first, first + MAX_ARMS]))

    def rows(self, site: str) -> slice:
        span = self.span(site)
        return slice(self.edges[span.start], self.edges[span.stop])

    def supply(self, site: str) -> int:
        """How many rewards the site has."""
        rows = self.rows(site)
        return int(rows.stop - rows.start if self.counts is None else self.counts[rows].sum())

    def line_of_totals(self, arm: str) -> int | None:
        """The arm's first line, if by its name and its rewards it is no arm but the total of the others."""
        if not reads_as_a_total(arm):
            return None
        own = np.repeat(self.pairs % MAX_ARMS == self.arms[arm], np.diff(self.edges))
        is_total = own.any() and np.isclose(self.rewards[own].sum(), self.rewards[~own].sum())
        return int(self.lines[own].min()) if is_total else None

    @property
    def row_means(self) -> Array:
        return self.rewards if self.counts is None else self.rewards / self.counts


def are_hits(sums: Array, counts: Array) -> Array:
    """Whether each sum can be that of so many zeros and ones."""
    possible: Array = (sums >= 0) & (sums <= counts) & (sums == np.floor(sums))
    return possible


def read_log(table: TableFile, columns: Columns, time_format: str | None, only: str | None) -> Log:
    """With `only`, one site's rows are kept."""
    reader = _Reader(table, columns, time_format, only if columns.site else None)
    for batch in table.batches(columns.wanted):
        reader.add(batch)
    return reader.log()


class _Reader:
    def __init__(self, table: TableFile, columns: Columns, time_format: str | None, only: str | None) -> None:
        self._columns, self._only, wanted = columns, only, columns.wanted
        named = {"reward": columns.reward, "count": columns.counts, "probability": columns.probability}
        self._places = {what: wanted.index(name) for what, name in named.items() if name}
        whole = [self._places["count"]] if columns.counts else []
        self._numbers = table.numbers(wanted, {place: what for what, place in self._places.items()}, whole)
        self._times = None
        if columns.time:
            place = wanted.index(columns.time)
            self._times = Times(place, time_format, table.numbers(wanted, {place: "time"}))
        self._sites, self._arms = Names("site", MAX_AGENTS, check_agent_name), Names("arm", MAX_ARMS, check_name)
        # Arrays of the standard library grow in place, where NumPy's pieces would need joining into a second copy.
        self._pairs, self._lines, self._own = array("i"), array("I"), bytearray()
        self._values = {what: array("d") for what in self._places}
        self._totals = RowOfTotals()
        self._skipped = self._first_skipped = self._first_not_hits = self._total = 0

    def add(self, batch: Batch) -> None:
        batch, values = self._with_rewards(batch)
        if "probability" in values:
            place = self._places["probability"]
            values["probability"] = chances = self._numbers.read(batch, place)
            batch.refuse(np.isnan(chances), place, "the row has a reward but no probability")
            possible = (chances >= _LEAST_PROBABILITY) & (chances <= 1)
            batch.refuse(~possible, place, "the probability of a logged choice is above 0 and at most 1, not {}")
        sites, arms = len(self._columns.site), len(self._columns.arm)
        site = self._sites.read(batch.columns[:sites], batch.lines) if sites else np.int32(0)
        pairs = site * MAX_ARMS + self._arms.read(batch.columns[sites : sites + arms], batch.lines)
        if len(self._sites.numbers) * len(self._arms.numbers) > MAX_CELLS:
            raise RowError(int(batch.lines[-1]), f"a table's sites times its arms may be at most {MAX_CELLS:,}")
        own = np.ones(len(pairs), bool) if self._only is None else site == self._sites.numbers.get(self._only, -1)
        if self._times:  # of all sites, so that each spreads the horizon over the same times
            self._times.read(batch)
            self._own += own.tobytes()
        self._pairs.frombytes(pairs[own].tobytes())
        self._lines.frombytes(batch.lines[own].astype(np.uint32).tobytes())
        for what, kept in self._values.items():
            kept.frombytes(values[what][own].tobytes())

    def _with_rewards(self, batch: Batch) -> tuple[Batch, dict[str, Array]]:
        """The rows that have any, with their rewards and counts."""
        rewards = self._numbers.read(batch, self._places["reward"])
        if not (kept := rewards == rewards).all():
            empty = np.flatnonzero(~kept).tolist()
            named = [row for row in empty if any(cells[row].strip() for cells in batch.columns)]
            self._skipped += len(named)
            self._first_skipped = self._first_skipped or (int(batch.lines[named[0]]) if named else 0)
            batch, rewards = batch.only(kept), rewards[kept]
        arms = batch.columns[len(self._columns.site) :][: len(self._columns.arm)]
        if self._totals.ends(batch.lines, arms, rewards):
            batch, rewards = batch.only(np.arange(len(rewards)) < len(rewards) - 1), rewards[:-1]
        values = dict.fromkeys(self._places, rewards)
        if "count" in values:
            counts = self._counts(batch, rewards)
            batch, values["reward"], values["count"] = batch.only(counts > 0), rewards[counts > 0], counts[counts > 0]
        return batch, values

    def _counts(self, batch: Batch, sums: Array) -> Array:
        place = self._places["count"]
        counts = self._numbers.read(batch, place)
        batch.refuse(np.isnan(counts), place, "the row has a reward but no count")
        batch.refuse(counts < 0, place, "the count {} is below 0")
        hint = "if that mark groups thousands, see [source] decimal"
        batch.refuse(counts != np.floor(counts), place, f"the count {{}} is not a whole number; {hint}")
        batch.refuse((counts == 0) & (sums != 0), -1, "the row has a count of 0, but a reward of {}")
        totals = self._total + counts.clip(max=2 * MAX_VALUE).cumsum()
        batch.refuse(totals > MAX_VALUE, place, f"with the count {{}}, the table stands for over {MAX_VALUE:g} rewards")
        self._total += int(counts.sum())
        if not self._first_not_hits and not (hits := are_hits(sums, counts)).all():
            self._first_not_hits = int(batch.lines[hits.argmin()])
        return counts

    def log(self) -> Log:
        if not self._arms.numbers:
            raise InputError("no row has a reward")
        pairs, periods, period_count = np.asarray(self._pairs), None, 1
        if self._times:
            ranks = self._times.ranks()
            periods, period_count = ranks[np.frombuffer(self._own, bool)], int(ranks.max()) + 1
        order = np.argsort(pairs, kind="stable") if periods is None else np.lexsort((periods, pairs))
        pairs = pairs[order]
        starts = np.flatnonzero(np.diff(pairs, prepend=np.int32(-1)))
        values = {what: np.asarray(kept)[order] for what, kept in self._values.items()}
        return Log(
            sites=self._sites.in_order() if self._columns.site else {EVERYWHERE: 0},
            arms=self._arms.in_order(),
            pairs=pairs[starts].astype(np.int64),
            edges=np.append(starts, len(pairs)),
            lines=np.asarray(self._lines)[order],
            rewards=values["reward"],
            counts=values.get("count"),
            probabilities=values.get("probability"),
            periods=None if periods is None else periods[order],
            period_count=period_count,
            first_not_hits=self._first_not_hits,
            skipped=self._skipped,
            first_skipped=self._first_skipped,
            remarks=self._totals.remarks() + sorted(self._sites.remarks() + self._arms.remarks()),
        )
