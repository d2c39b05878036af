"""A live agent that a site's file describes, with its feeds: what the sidecar serves."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from fedbandit_protocol.errors import FedbanditError

from ..config.site_file import SiteFile, blaming
from ..events import RewardEvent, Status
from ..feeds import Feed, Inbox
from ..storage.state import file_stem
from ..sync.thread import LAST_SYNC_SECONDS
from .live_agent import LiveAgent
from .site import Setup

log = logging.getLogger("fedbandit")


class HostedAgent:
    """It starts even with no state and no server, and then has not joined until the server answers."""

    def __init__(self, file: SiteFile, setup: Setup) -> None:
        self.experiment, log_path = setup.experiment, file.site.decision_log
        self.durable = setup.state is not None or log_path is not None
        """Whether a save has anything to write."""
        with blaming(file.path, file.text):
            for feed in file.feeds:
                feed.prepare(file.path.parent)
        feeds = _named(file.feeds)
        setup = replace(setup, decision_log=file.path.parent / log_path if log_path else None)
        self._agent = LiveAgent(setup, LAST_SYNC_SECONDS, patient=False, feeds=feeds)
        self.site, self._stop_feeds = self._agent.site, threading.Event()
        if feeds and setup.state is None:
            log.warning("without --state, a crash loses rewards that a feed has already acknowledged")
        self._inboxes = [_FeedInbox(self._agent, feed, name, self._stop_feeds) for name, feed in feeds.items()]

    def check_ready(self) -> None:
        """Raise unless it can both decide and take rewards. A server that is away is no reason."""
        if not self.site.joined:
            why = self._agent.syncs.error or "the server has not answered yet"
            raise FedbanditError(f"{self.experiment!r} has not been joined: {why}")
        self.site.check_takes_rewards()

    def status(self) -> dict[str, Any]:
        return self._agent.status() | {"feeds": [inbox.status() for inbox in self._inboxes]}

    def close(self) -> None:
        self._stop_feeds.set()
        for inbox in self._inboxes:
            inbox.thread.join(LAST_SYNC_SECONDS)
        self._agent.close(LAST_SYNC_SECONDS)


def _named(feeds: Sequence[Feed]) -> dict[str, Feed]:
    """By address, with a number after one that is repeated."""
    addresses = [feed.address() for feed in feeds]
    numbers = [addresses[: i + 1].count(address) for i, address in enumerate(addresses)]
    return {a + f" ({n})" * (n > 1): feed for a, n, feed in zip(addresses, numbers, feeds, strict=True)}


class _FeedInbox(Inbox):
    """It follows one feed in a thread of its own, from when the agent has joined until `stop` is set."""

    def __init__(self, agent: LiveAgent, feed: Feed, name: str, stop: threading.Event) -> None:
        self._agent, self._site, self._feed, self._name = agent, agent.site, feed, name
        setup = agent.site.setup
        stem = file_stem(f"{setup.experiment} {name}")
        self.aside = setup.state.folder / f"{stem}.aside.jsonl" if setup.state else None
        self._unsaved: tuple[list[RewardEvent | None], list[Status]] | None = None
        self._messages = self._invalid = 0
        self._trouble: str | None = None
        self._behind = True
        self.thread = threading.Thread(target=self._follow, args=(stop,), name="fedbandit-feed", daemon=True)
        self.thread.start()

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
        position: JsonValue = self._site.feed_position(self._name)
        return position

    def take(self, events: Sequence[RewardEvent | None], position: JsonValue = None) -> list[Status]:
        if self._unsaved is None or self._unsaved[0] != list(events):  # else they are counted, and only the save failed
            self._unsaved = list(events), self._site.take(events, {self._name: position})
        self._site.flush()
        (_, statuses), self._unsaved = self._unsaved, None
        self._messages += len(statuses)
        self._invalid += statuses.count("invalid")
        return statuses

    def caught_up(self) -> None:
        self._site.set_behind(self._name, False)
        self._behind = False

    def trouble(self, message: str | None) -> None:
        if message != self._trouble:
            log.log(logging.WARNING if message else logging.INFO, "feed %s: %s", self._name, message or "running again")
        self._trouble = message

    def status(self) -> dict[str, Any]:
        counts = {"messages": self._messages, "invalid": self._invalid}
        return {"feed": self._name, **counts, "caught_up": not self._behind, "error": self._trouble}
