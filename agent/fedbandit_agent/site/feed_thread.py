"""Following one feed, in a thread of its own."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from fedbandit_protocol.errors import FedbanditError, InputError

from ..feeds import Feed, Inbox
from ..rewards import RewardEvent, Status
from ..storage.state import file_stem
from .site import Site

log = logging.getLogger("fedbandit")
_CURRENT_SECONDS = 5.0


class FeedThread(Inbox):
    """Once `thread` has been started, it follows the feed from when the site has joined until `stop` is set."""

    def __init__(self, site: Site, feed: Feed, name: str, stop: threading.Event) -> None:
        self._site, self._feed, self._name, self._address = site, feed, name, site.feeds.address(name)
        stem = file_stem(f"{site.setup.experiment} {name}")
        self.aside = site.setup.state.folder / f"{stem}.aside.jsonl" if site.setup.state else None
        self._unsaved: tuple[list[RewardEvent | None], list[Status]] | None = None
        self._messages = self._invalid = self._lost = 0
        self._trouble: str | None = None
        self._warnings: list[str] = []
        self.thread = threading.Thread(target=self._follow, args=(stop,), name="fedbandit-feed", daemon=True)

    @property
    def identity(self) -> str:
        whose = repr((self._site.experiment.briefing.id, self._site.setup.name, self._name)).encode()
        return f"fedbandit-{hashlib.blake2b(whose, digest_size=6).hexdigest()}"

    def _follow(self, stop: threading.Event) -> None:
        while not (self._site.joined or stop.wait(0.05)):
            pass
        while not stop.wait(0 if self._trouble is None else 1):
            try:
                self._feed.follow(self, stop)
            except Exception as error:  # a client library may raise anything, and the feed must start again
                self.trouble(str(error) if isinstance(error, FedbanditError) else repr(error))

    def position(self) -> JsonValue:
        position: JsonValue = self._site.feeds.positions.get(self._name)
        return position

    def take(self, events: Sequence[RewardEvent | None], position: JsonValue = None) -> list[Status]:
        if self._unsaved is None or self._unsaved[0] != list(events):  # else they are counted, and only the save failed
            rewards = [event.as_reward() if event else InputError("it cannot be read") for event in events]
            results = self._site.reward_from_feed(self._name, rewards, position)
            self._unsaved = list(events), ["invalid" if isinstance(each, InputError) else each for each in results]
        self._site.flush()
        (_, statuses), self._unsaved = self._unsaved, None
        self._messages += len(statuses)
        self._invalid += statuses.count("invalid")
        return statuses

    def caught_up(self, seconds_ago: float = 0.0) -> None:
        heard = self._site.feeds.heard_until
        heard[self._name] = max(heard[self._name], self._site.clock.now() - seconds_ago)

    def trouble(self, message: str | None) -> None:
        if message != self._trouble:
            level = logging.WARNING if message else logging.INFO
            log.log(level, "feed %s: %s", self._address, message or "running again")
        self._trouble = message

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            log.warning("feed %s: %s", self._address, message)
            self._warnings.append(message)

    def lost(self, messages: int) -> None:
        self._site.note_lost_rewards(messages)
        self._lost += messages

    def status(self) -> dict[str, Any]:
        current = self._site.clock.now() < self._site.feeds.heard_until[self._name] + _CURRENT_SECONDS
        counts = {"messages": self._messages, "invalid": self._invalid, "lost": self._lost}
        return {
            "feed": self._address,
            **counts,
            "caught_up": current,
            "error": self._trouble,
            "warnings": self._warnings,
        }
