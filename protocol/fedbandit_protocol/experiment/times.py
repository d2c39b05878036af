"""Times and durations as people write them."""

import re
from datetime import datetime

from ..errors import InputError, shown

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]*)?"


def duration(text: str) -> float:
    """Seconds, from such as 90, 15m, 24h or 7d."""
    found = re.fullmatch(rf"({_NUMBER}) ?({'|'.join(_UNITS)})?", text.strip().lower())
    if not found:
        raise InputError(f"a duration is written like 90s, 15m, 24h or 7d, not {shown(text)}")
    return float(found[1]) * _UNITS[found[2] or "s"]


def instant(text: str) -> float:
    """An RFC 3339 time as seconds since 1970. A leap second counts as the second before it."""
    try:
        moment = datetime.fromisoformat(re.sub(r"(?<=[T ][0-9]{2}:[0-9]{2}:)60", "59", text.upper()))
    except ValueError:
        raise InputError(f"a time is written like 2030-01-31T12:00:00Z (RFC 3339), not {shown(text)}") from None
    if moment.tzinfo is None:
        raise InputError(f"the time {shown(text)} has no zone; end it with Z or an offset such as +01:00")
    return moment.timestamp()


def point_in_time(text: str, now: float) -> float:
    """Seconds since 1970, from those seconds, an RFC 3339 time, or how long ago it was, such as 24h."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    # In a URL that nobody has escaped, the + of an offset arrives as a space.
    return instant(re.sub(r"(?<=:[0-9]{2}) ", "+", text)) if "-" in text or ":" in text else now - duration(text)
