"""What every feed does with its messages: read them, set the bad ones aside, and hand the rest to the agent."""

import json
import logging
import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from threading import Event
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from fedbandit_protocol.errors import FedbanditError, InputError, shown
from fedbandit_protocol.experiment.parsing import parse

from ..errors import Stopped
from ..json_path import ABSENT, value_at
from ..rewards import RewardEvent
from .base import Feed, Inbox

log = logging.getLogger("fedbandit")
MAX_MESSAGE = 2**20
MAX_BAD_FILE_BYTES = 2**20
"""The size at which the file of bad messages replaces the one before it."""
POLL_SECONDS = 0.1
_BAD_MESSAGE_BYTES = 4096
_BAD_MESSAGES_AT_ONCE = 10_000
_MOST_COMPARED = 1000
_LONGEST_PAUSE = 2.0
_WARNING_SECONDS = 60.0


def _number(value: object) -> object:
    """Producers write prices, and long numbers, as text."""
    return float(value) if isinstance(value, str) and _DECIMAL.fullmatch(value) else value


def _time(value: object) -> object:
    """A number is the seconds since 1970, or from 1e11 on, when that would be past the year 5000, the milliseconds."""
    number: Any = _number(value)
    if type(number) not in (int, float) or not 1e9 <= number < 1e14:
        return value
    return datetime.fromtimestamp(number / (1 if number < 1e11 else 1000), UTC).isoformat()


_DECIMAL = re.compile(r" *[-+]?[0-9]{1,30}(\.[0-9]{1,30})? *")
_READERS = {"value": _number, "time": _time}


def _our_fields(item: dict[str, Any]) -> dict[str, Any]:
    """Other people's messages have fields of their own. But a misspelt `metric` would make its value the reward."""
    missing = [name for name in ("value", "time", "metric", "event") if name not in item]
    for name in islice(item.keys() - RewardEvent.model_fields.keys(), _MOST_COMPARED):
        if (meant := _near_miss(name[:20])) in missing:
            raise InputError(f"unknown key {shown(name)}; did you mean {meant!r}?")
    return {name: item[name] for name in RewardEvent.model_fields if name in item}


@lru_cache(4096)
def _near_miss(name: str) -> str | None:
    return next(iter(get_close_matches(name.lower(), RewardEvent.model_fields, 1, 0.8)), None)


def _section_of(event: RewardEvent) -> str:
    return "[reward]" if event.metric is None else f"the metric {shown(event.metric)} is unknown, or"


class Intake:
    """The way from one running feed to its inbox."""

    def __init__(self, feed: Feed, inbox: Inbox, stop: Event) -> None:
        self.stop, self._feed, self.inbox = stop, feed, inbox
        self._paths = feed.fields.model_dump(exclude_none=True) if feed.fields else None
        self._pause = POLL_SECONDS
        self._warn_at = 0.0

    def run_with_retries(self, attempt: Callable[[], None]) -> None:
        """Repeat an attempt, which runs until the stop or raises, with a pause after each failure."""
        with suppress(Stopped):
            while not self.stop.is_set():
                try:
                    attempt()
                except (OSError, FedbanditError) as error:
                    self._back_off(error)

    def _back_off(self, error: Exception) -> None:
        self.trouble(str(error) or type(error).__name__)
        if self.stop.wait(self._pause):
            raise Stopped
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def trouble(self, message: str | None) -> None:
        self.inbox.trouble(message)
        if message is None:
            self._pause = POLL_SECONDS

    def caught_up(self, as_of: float) -> None:
        """All that was sent until that time, by `time.monotonic`, has been taken."""
        self.inbox.caught_up(time.monotonic() - as_of)

    def take(self, messages: Sequence[bytes], position: JsonValue) -> None:
        """It returns once the rewards are on disk with the position, and waits out a full disk. Acknowledge then."""
        read = [(event, message) for message in messages for event in self._events(message)]
        events = [event if isinstance(event, RewardEvent) else None for event, _ in read]
        self._log_bad_messages([(event, message) for event, message in read if isinstance(event, str)])
        while True:
            try:
                statuses = self.inbox.take(events, position)
                break
            except FedbanditError as error:
                self._back_off(error)
        self.trouble(None)
        self._log_bad_messages(
            [
                (f"{_section_of(event)} does not admit the value {event.value:g}", message)
                for (event, message), status in zip(read, statuses, strict=True)
                if status == "invalid" and isinstance(event, RewardEvent)
            ]
        )

    def _events(self, message: bytes) -> Iterator[RewardEvent | str]:
        """Each reward in the message, or why it cannot be read."""
        if len(message) > MAX_MESSAGE:
            yield f"it is longer than {MAX_MESSAGE:,} bytes"
            return
        try:
            document = from_json(message.removeprefix(BOM_UTF8))
        except ValueError as error:
            yield f"it is not JSON: {error}"
            return
        listed = isinstance(document, list)
        for i, item in enumerate(document if listed else [document]):
            try:
                yield self._event(item)
            except InputError as error:
                yield f"item {i}: {error}" if listed else str(error)

    def _event(self, item: object) -> RewardEvent:
        if not isinstance(item, dict):
            raise InputError(f"a reward is a JSON object, not {shown(item)}")
        if self._paths is not None:
            item = {name: value for name, path in self._paths.items() if (value := value_at(item, path)) is not ABSENT}
            if item.get("id") is None and item.get("key") is None:
                paths = [repr(path) for name, path in self._paths.items() if name in ("id", "key")]
                raise InputError(f"it has nothing at {' or '.join(paths)} to name a decision")
        else:
            item = _our_fields(item)
        if item.get("value") is None and self._feed.value is not None:
            item = item | {"value": self._feed.value}
        if item.get("metric") is None and self._feed.metric is not None:
            item = item | {"metric": self._feed.metric}
        return parse(RewardEvent, item | {key: read(item[key]) for key, read in _READERS.items() if key in item})

    def _log_bad_messages(self, bad: list[tuple[str, bytes]]) -> None:
        if not bad:
            return
        path, now = self.inbox.aside, datetime.now(UTC).isoformat(timespec="seconds")
        fate = f"such messages are kept in {path}" if path else "with no state, such messages are only counted"
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                for reason, message in bad[-_BAD_MESSAGES_AT_ONCE:]:
                    if path.exists() and path.stat().st_size >= MAX_BAD_FILE_BYTES:
                        path.replace(path.with_name(f"{path.name}.1"))
                    text = message[:_BAD_MESSAGE_BYTES].decode(errors="backslashreplace")
                    with path.open("a", encoding="ascii") as file:
                        print(json.dumps({"format": 1, "time": now, "reason": reason, "message": text}), file=file)
        except OSError as error:
            fate = f"it cannot be kept in {path}: {error.strerror}"
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_SECONDS
            log.warning("the feed %s had a bad message (%s); %s", self._feed.address(), bad[0][0], fate)
