"""Times as people and spreadsheets write them: 17, week 3, 2024-03-01T12:00Z, 1.3.2024, 3/1/24 2:30 PM, 1 Mar 2024."""

import math
import re
from array import array
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import shown

from .cells import Batch, RowError
from .numbers import Numbers

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ")
_CLOCK = re.compile(
    r"(?:^|,? |t)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_YEAR, _NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<name>[a-z]{3,9})", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}",
        r"(?P<month>\d\d?)[-/.](?P<year>(?:19|20)\d\d)",
        rf"{_DAY}[-. ]+{_NAME}[-., ]+{_YEAR}",
        rf"{_NAME}[-. ]+{_DAY}[-, ]+{_YEAR}",
        rf"{_NAME}[-., ]+(?P<year>\d{{4}})",
    )
]
_NUMBERED = re.compile(r"([^\W\d]+)[ _-]?(\d{1,9})")
_NONE = math.nan, math.nan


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
    text = " ".join(cell.lower().split())
    if text[4:5] == "-":
        with suppress(ValueError):
            return (_seconds(datetime.fromisoformat(text.upper())),) * 2
    text, seconds = _WEEKDAY.sub("", text), 0.0
    if clock := _CLOCK.search(text):
        text, seconds = text[: clock.start()], _clock_seconds(clock)
        if not text:
            return seconds, seconds
    date = next((found.groupdict() for pattern in _DATES if (found := pattern.fullmatch(text))), None)
    if date is None or date.get("name", "jan")[:3] not in _MONTHS:
        return _NONE
    year = int(date["year"])
    year += 0 if len(date["year"]) == 4 else 2000 if year < 69 else 1900
    if "first" in date:
        first, second = int(date["first"]), int(date["second"])
        return _midnight(year, second, first) + seconds, _midnight(year, first, second) + seconds
    month = _MONTHS.index(date["name"][:3]) + 1 if "name" in date else int(date["month"])
    return (_midnight(year, month, int(date.get("day", 1))) + seconds,) * 2


def _clock_seconds(clock: re.Match[str]) -> float:
    hour = int(clock["hour"]) % 12 + 12 * (clock["half"] == "pm") if clock["half"] else int(clock["hour"])
    zone = 60 * int(clock["zone_hours"] or 0) + int(clock["zone_minutes"] or 0)
    minutes = 60 * hour + int(clock["minute"]) + (zone if clock["sign"] == "-" else -zone)
    return 60 * minutes + float((clock["second"] or "0").replace(",", "."))


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return datetime(year, month, day, tzinfo=UTC).timestamp()
    except ValueError:
        return math.nan
