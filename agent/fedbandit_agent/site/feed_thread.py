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
from ..errors import StateError, Unreachable
from ..events import RewardEvent, Status
from ..feeds import Feed, Inbox
from ..running.live_agent import LiveAgent
from ..storage.state import file_stem
from ..sync.thread import LAST_SYNC_SECONDS
from .site import Setup, Site

log = logging.getLogger("fedbandit")
_CURRENT_SECONDS = 5.0


class HostedAgent:
    """Call `start`. With no state and no server it starts too, and has not joined until the server answers."""

    def __init__(self, file: SiteFile, setup: Setup) -> None:
        self.experiment, log_path = setup.experiment, file.site.decision_log
        self.durable = setup.state is not None or log_path is not None
        """Whether a save has anything to write."""
        with blaming(file.path, file.text):
            for feed in file.feeds:
                feed.prepare(file.path.parent)
        setup = replace(setup, decision_log=file.path.parent / log_path if log_path else None)
        self.live = LiveAgent(setup, file.feeds)
        self.site, self._stop_feeds = self.live.site, threading.Event()
        if file.feeds and setup.state is None:
            log.warning("without --state, a crash loses rewards that a feed has already acknowledged")
        named = zip(file.feeds, self.site.feeds.names, strict=True)
        self._inboxes = [_FeedInbox(self.site, feed, name, self._stop_feeds) for feed, name in named]

    def start(self) -> None:
        """Raise whatever the server has against it. Its feeds start even so."""
        try:
            self.live.wait_for_start(LAST_SYNC_SECONDS, patient=False)
        finally:
            for inbox in self._inboxes:
                inbox.thread.start()

    @property
    def refusal(self) -> str | None:
        """Why the server takes no reports, if it has said. One that is away has not."""
        error = self.live.syncs.error
        return None if error is None or isinstance(error, Unreachable | StateError) else str(error)

    def check_ready(self) -> None:
        """Raise unless it can both decide and take rewards. A server that is away is no reason."""
        if not self.site.joined:
            why = self.live.syncs.error or "the server has not answered yet"
            raise FedbanditError(f"{self.experiment!r} has not been joined: {why}")
        self.site.check_takes_rewards()
        if refusal := self.refusal:
            raise FedbanditError(refusal)

    def status(self) -> dict[str, Any]:
        return self.live.status() | {"feeds": [inbox.status() for inbox in self._inboxes]}

    def close(self, seconds: float = LAST_SYNC_SECONDS) -> None:
        self._stop_feeds.set()
        for inbox in self._inboxes:
            if inbox.thread.is_alive():
                inbox.thread.join(LAST_SYNC_SECONDS)
        self.live.close(seconds)


class _FeedInbox(Inbox):
    """It follows one feed in a thread of its own, from when the agent has joined until `stop` is set."""

    def __init__(self, site: Site, feed: Feed, name: str, stop: threading.Event) -> None:
        self._site, self._feed, self._name, self._address = site, feed, name, site.feeds.address(name)
        stem = file_stem(f"{site.setup.experiment} {name}")
        self.aside = site.setup.state.folder / f"{stem}.aside.jsonl" if site.setup.state else None
        self._unsaved: tuple[list[RewardEvent | None], list[Status]] | None = None
        self._messages = self._invalid = 0
        self._trouble: str | None = None
        self._warnings: list[str] = []
        self.thread = threading.Thread(target=self._follow, args=(stop,), name="fedbandit-feed", daemon=True)

    @property
    def identity(self) -> str:
        whose = repr((self._site.experiment.briefing.id, self._site.setup.name, self._name)).encode()
        return f"fedbandit-{hashlib.blake2b(whose, digest_size=6).hexdigest()}"

    @property
    def first_address(self) -> str:
        return self._name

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
            self._unsaved = list(events), self._site.take(events, self._name, position)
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

    def status(self) -> dict[str, Any]:
        current = self._site.clock.now() < self._site.feeds.heard_until[self._name] + _CURRENT_SECONDS
        counts = {"messages": self._messages, "invalid": self._invalid}
        return {
            "feed": self._address,
            **counts,
            "caught_up": current,
            "error": self._trouble,
            "warnings": self._warnings,
        }
