"""Times as people and spreadsheets write them: 17, week 3, 2024-03-01T12:00Z, 1.3.2024, 3/1/24 2:30 PM, 1 Mar 2024."""

import math
import re
from array import array
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import shown

from .cells import Batch, RowError
from .numbers import Numbers

_NUMBERED = re.compile(r"([^\W\d]+)[ _-]?(\d{1,9})")
_PLAIN_NUMBER = re.compile(r"[-+]?[\d\s,'’]*\.?[\d,]*(e[-+]?\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d./-])(?P<first>\d\d?)(?P<mark>[-/.]) ?\d\d?[-/.] ?\d")
_NO_DATE = datetime(4, 1, 1)
"""It fills in the parts that a cell leaves out."""
_NONE = math.nan, math.nan


class _English(parser.parserinfo):
    """It also knows Tues and Thurs."""

    def weekday(self, name: str) -> int | None:
        return super().weekday(name[:3] if name.lower() in ("tues", "thur", "thurs") else name)


_WORDS = _English()


class Times:
    """Reads a column, batch after batch. Its first cell says whether it holds dates, or plain or labelled numbers.

    `form` is a pattern of `strptime` that overrides this. A time with no zone is in UTC.
    """

    def __init__(self, column: int, form: str | None, numbers: Numbers) -> None:
        self._column, self._form, self._numbers = column, form, numbers
        self._first: str | None = None
        self._label: str | None = None
        self._readings = array("d")
        """Of each row: its time if 1/3/2024 has the day first, and its time if that has the month first."""
        self._ambiguous: tuple[int, str] | None = None
        self._possible = np.ones(2, dtype=bool)

    def read(self, batch: Batch) -> None:
        cells = batch.columns[self._column]
        if not cells:
            return
        self._first = first = cells[0] if self._first is None else self._first
        dated = not np.isnan(_moments(first)).all()
        if not dated and (numbered := _NUMBERED.fullmatch(first.strip())):
            self._label = numbered[1].lower()
        if self._form or dated or self._label:
            known = {cell: self._reading(cell) for cell in set(cells)}
            readings = np.array([known[cell] for cell in cells])
        elif re.fullmatch(r"[-+\d\s.,'’eE]*", first):
            readings = self._numbers.read(batch, self._column).repeat(2).reshape(-1, 2)
        else:
            readings = np.full((len(cells), 2), np.nan)
        still = np.logical_and.accumulate(~np.isnan(readings)) & self._possible
        batch.refuse(np.logical_not(still.any(1)), self._column, self._refusal())
        self._possible = still[-1]
        if self._ambiguous is None and (differ := readings[:, 0] != readings[:, 1]).any():
            self._ambiguous = int(batch.lines[differ.argmax()]), cells[differ.argmax()]
        self._readings.frombytes(readings.tobytes())

    def ranks(self) -> Array:
        """Each row's place among the column's distinct times."""
        readings = np.asarray(self._readings).reshape(-1, 2).T[self._possible]
        ranks = [np.unique(each, return_inverse=True)[1] for each in readings[: 2 if self._ambiguous else 1]]
        if self._ambiguous and (ranks[0] != ranks[-1]).any():
            raise RowError(
                self._ambiguous[0],
                f"the time {shown(self._ambiguous[1])} may have the day or the month first; under [source], "
                'say which, as in time_format = "%d/%m/%Y" or "%m/%d/%Y"',
            )
        return ranks[0].astype(np.int32)

    def _reading(self, cell: str) -> tuple[float, float]:
        if self._form:
            with suppress(ValueError, re.error):
                return (_seconds(datetime.strptime(cell.strip(), self._form)),) * 2
            return _NONE
        if self._label:
            found = _NUMBERED.fullmatch(cell.strip())
            return (float(found[2]),) * 2 if found and found[1].lower() == self._label else _NONE
        return _moments(cell)

    def _refusal(self) -> str:
        if self._form:
            return "the time {} does not fit [source] time_format"
        return (
            "cannot read the time {}: write all times alike, as 2024-03-01 or as numbers, "
            'or under [source] give their pattern, as in time_format = "%d.%m.%Y"'
        )


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _moments(cell: str) -> tuple[float, float]:
    """Seconds since 1970, with the day first and with the month first; NaN where that gives no date."""
    text = " ".join(cell.upper().split())
    if text[4:5] == "-":
        with suppress(ValueError):  # a hundred times as fast as dateutil
            return (_seconds(datetime.fromisoformat(text)),) * 2
    text = re.sub(r"^(\d\d?)\.((?:19|20)\d\d)$", r"\1/\2", text)  # 3.2024 is a month
    text = re.sub(r"(?:UTC|GMT)(?=[-+])", "", text)  # dateutil would take UTC+1 to be an hour behind
    numbered = _NUMBERED.fullmatch(text)
    if _PLAIN_NUMBER.fullmatch(text.lower()) or (numbered and _WORDS.month(numbered[1]) is None):
        return _NONE
    if (numbers := _DAY_AND_MONTH.search(text)) is None:
        return (_parsed(text),) * 2
    day_first = _parsed(text, day=int(numbers["first"]))
    return day_first, day_first if numbers["mark"] == "." else _parsed(text, month=int(numbers["first"]))


def _parsed(text: str, day: int | None = None, month: int | None = None) -> float:
    """NaN unless the text is a date with a year, or a time of day alone; and has that day or month, if one is given.

    Told to read 13/1/2024 with the month first, dateutil would swap the two in silence.
    """
    try:
        moment = parser.parse(text, _WORDS, default=_NO_DATE, dayfirst=day is not None, tzinfos=_zone)
        is_whole = moment.year != _NO_DATE.year or (moment.date() == _NO_DATE.date() and ":" in text)
        return (
            _seconds(moment) if is_whole and day in (None, moment.day) and month in (None, moment.month) else math.nan
        )
    except (ValueError, OverflowError):
        return math.nan


def _zone(name: str | None, offset: int | None) -> int | None:
    """A zone's offset in seconds. A name such as CST has several."""
    if name and offset is None:
        raise ValueError(name)
    return offset
