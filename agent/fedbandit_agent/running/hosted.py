"""A live agent that a site's file describes, with its feeds: what the sidecar serves."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.experiment.spec import Spec

from ..config.site_file import SiteFile, blaming
from ..events import RewardEvent, Status
from ..feeds import Feed, Inbox
from ..storage.state import file_stem
from ..sync.thread import LAST_SYNC_SECONDS
from .agent import GREETING_SECONDS, Agent
from .site import Setup

log = logging.getLogger("fedbandit")


class HostedAgent(Agent):
    """It starts even with no state and no server, and then is not `joined` until the server answers."""

    def __init__(self, file: SiteFile, setup: Setup) -> None:
        self._file, self._feeds_stop = file, threading.Event()
        self._inboxes: list[_Inbox] = []
        log_path = file.site.decision_log and file.path.parent / file.site.decision_log
        self._start(setup, file.site.max_open, log_path)
        try:
            self._syncer.greet(GREETING_SECONDS if self.joined else LAST_SYNC_SECONDS)
        except BaseException:
            self._shut(0)
            raise
        if file.feeds and setup.state is None:
            log.warning("without --state, a crash loses rewards that a feed has already acknowledged")
        for inbox in self._inboxes:
            inbox.thread.start()

    def _prepare(self) -> None:
        addresses: list[str] = []
        for feed in self._file.feeds:
            with blaming(self._file.path, self._file.text):
                feed.prepare(self._file.path.parent)
            repeats = addresses.count(feed.address())
            addresses.append(feed.address())
            self._inboxes.append(_Inbox(self, feed, feed.address() + (f" ({repeats + 1})" if repeats else "")))
            self._desk.lagging(self._inboxes[-1].name, True)

    @property
    def joined(self) -> bool:
        return self._desk.joined

    @property
    def spec(self) -> Spec:
        return self._desk.spec

    @property
    def durable(self) -> bool:
        """Whether `flush` has anything to write."""
        return self._desk.setup.state is not None or self._file.site.decision_log is not None

    def check_ready(self) -> None:
        """Raise unless it can both decide and take rewards. A server that is away is no reason."""
        if not self.joined:
            why = self._syncer.error or "the server has not answered yet"
            raise FedbanditError(f"{self.experiment!r} has not been joined: {why}")
        self._check_open()

    def take(self, events: Sequence[RewardEvent | None], **positions: JsonValue) -> list[Status]:
        """Several rewards, and with them how far a feed has been read."""
        self._check_open()
        with self._lock:
            self._desk.positions.update(positions)
            return self._desk.take(events)

    def status(self) -> dict[str, Any]:
        return super().status() | {"feeds": [inbox.status() for inbox in self._inboxes]}

    def close(self, timeout: float = LAST_SYNC_SECONDS) -> None:
        self._feeds_stop.set()
        for inbox in self._inboxes:
            inbox.thread.join(timeout)
        super().close(timeout)


class _Inbox(Inbox):
    def __init__(self, agent: HostedAgent, feed: Feed, name: str) -> None:
        self._agent, self._desk, self._feed, self.name = agent, agent._desk, feed, name
        state = self._desk.setup.state
        self.aside = state.folder / f"{file_stem(f'{agent.experiment} {name}')}.aside.jsonl" if state else None
        self.thread = threading.Thread(target=self._follow, name="fedbandit-feed", daemon=True)
        self._unsaved: tuple[list[RewardEvent | None], list[Status]] | None = None
        self._messages = self._invalid = 0
        self._trouble: str | None = None
        self._behind = True

    def _follow(self) -> None:
        agent, stop = self._agent, self._agent._feeds_stop
        while not stop.wait(0 if agent.joined and self._trouble is None else 1 if agent.joined else 0.05):
            if agent.joined:
                whose = repr((self._desk.briefing.id, agent.name, self.name)).encode()
                self.identity = f"fedbandit-{hashlib.blake2b(whose, digest_size=6).hexdigest()}"
                try:
                    self._feed.follow(self, stop)
                except Exception as error:  # a client library may raise anything, and the feed must start again
                    self.trouble(str(error) if isinstance(error, FedbanditError) else repr(error))

    def position(self) -> JsonValue:
        position: JsonValue = self._desk.positions.get(self.name)
        return position

    def take(self, events: Sequence[RewardEvent | None], position: JsonValue = None) -> list[Status]:
        if self._unsaved is None or self._unsaved[0] != list(events):  # else they are counted, and only the save failed
            self._unsaved = list(events), self._agent.take(events, **{self.name: position})
        self._agent.flush()
        (_, statuses), self._unsaved = self._unsaved, None
        self._messages += len(statuses)
        self._invalid += statuses.count("invalid")
        return statuses

    def caught_up(self) -> None:
        with self._desk.lock:
            self._behind = False
            self._desk.lagging(self.name, False)

    def trouble(self, message: str | None) -> None:
        if message != self._trouble:
            log.log(logging.WARNING if message else logging.INFO, "feed %s: %s", self.name, message or "running again")
        self._trouble = message

    def status(self) -> dict[str, Any]:
        counts = {"messages": self._messages, "invalid": self._invalid}
        return {"feed": self.name, **counts, "caught_up": not self._behind, "error": self._trouble}
