"""A site joins its parts: the experiment as it knows it, its session with the server, and its storage.

It owns the lock, which guards the experiment and whatever is saved with it. It never holds the lock while it waits
for the network or the disk.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.view import View

from ..errors import StateError, Superseded, Unreachable
from ..events import RewardEvent, Status
from ..learning.ledger import Decision
from ..learning.local_experiment import LocalExperiment, SiteOptions
from ..storage.decision_log import DecisionLog
from ..storage.state import State
from ..storage.store import Store
from ..sync.connection import Connection
from ..sync.session import Session

_TAKEOVER_TRIES = 4


@dataclass(frozen=True)
class Setup:
    """What a site is given, as against what it learns."""

    experiment: str
    name: str
    link: Connection
    state: State | None = None
    options: SiteOptions = field(default_factory=SiteOptions)
    plain: bool = False
    """Whether to sync in JSON rather than the compact form."""
    check: Callable[[Briefing], None] = field(default=lambda briefing: None)
    """Raises if the site cannot take part in an experiment so described."""
    decision_log: Path | None = None

    def close(self) -> None:
        self.link.close()
        if self.state is not None:
            self.state.close()


class Site:
    """Any thread may decide, reward and save; one at a time may join and sync.

    It calls `sync_is_due` as its decisions reach the schedule's next sync. Its `feeds` start out behind.
    """

    def __init__(
        self,
        setup: Setup,
        sync_is_due: Callable[[], object] = lambda: None,
        feeds: Iterable[str] = (),
        clock: Callable[[], float] | None = None,
        new_lock: Callable[[], AbstractContextManager[Any]] = threading.Lock,
    ) -> None:
        self.setup, self._sync_is_due, self._clock = setup, sync_is_due, clock or time.time
        self._log = DecisionLog(setup.decision_log, setup.experiment, setup.name) if setup.decision_log else None
        self._lock, self._saving = new_lock(), new_lock()
        store = self._store = None if setup.state is None else Store(setup.state, setup.name)
        self.session = Session(setup.link, setup.experiment, setup.name, setup.plain, store.session if store else {})
        self._experiment: LocalExperiment | None = None
        self._feed_positions = store.feeds if store else {}
        self._feeds_behind = set(feeds)
        self._next_sync = 0.0
        self._has_sent = False
        self._saves_begun = self._saves_done = 0
        self._saved_progress: object = None
        self.save_error: StateError | None = None
        self.superseded: Superseded | None = None
        self.unusable: FedbanditError | None = None
        """Once its owner sets this, decisions and rewards raise it."""
        if store and store.briefing:
            self.brief(store.briefing)
            store.restore(self.experiment)

    @property
    def joined(self) -> bool:
        """Whether it has had a briefing, in this run or an earlier one."""
        return self._experiment is not None

    @property
    def experiment(self) -> LocalExperiment:
        """Once joined. To do more than read a single attribute, use `locked`."""
        assert self._experiment is not None
        return self._experiment

    @contextmanager
    def locked(self) -> Iterator[LocalExperiment]:
        with self._lock:
            yield self.experiment

    # Decisions and rewards

    def decide(self, key: str | None, arms: Iterable[str | int] | None) -> Decision:
        with self._lock:
            experiment, now = self._experiment, self._clock()
            if self.unusable or experiment is None:
                raise self._refusal()
            among = None if arms is None else experiment.offered(arms)
            if key is not None and (decision := experiment.repeated(key, among, now)):
                return decision
            decision = experiment.decide(key, among, now)
            if self._log is not None:
                self._log.note(now, decision, key)
            if experiment.decisions[0] >= self._next_sync:
                self._next_sync = float(next_sync(experiment.spec.sync, experiment.decided))
                self._sync_is_due()
            return decision

    def reward(self, decision_id: str | None, key: str | None, value: float, at: float | None) -> Status:
        with self._lock:
            if self.unusable or self.superseded or self.save_error or self._experiment is None:
                raise self._refusal()
            return self._experiment.reward(decision_id, key, value, at, self._clock())

    def take(self, events: Sequence[RewardEvent | None], feed_positions: dict[str, Any]) -> list[Status]:
        """Several rewards, of which a bad one stops nothing. None stands for one that could not be read."""
        statuses: list[Status] = []
        with self.locked() as experiment:
            self.check_takes_rewards()
            self._feed_positions.update(feed_positions)
            experiment.ledger.counts["invalid"] += sum(event is None for event in events)
            for e in events:
                try:
                    statuses.append(experiment.reward(e.id, e.key, e.value, e.time, self._clock()) if e else "invalid")
                except InputError:
                    statuses.append("invalid")
        return statuses

    def check_takes_rewards(self) -> None:
        """Refuse a reward that could never be reported or saved."""
        if self.unusable or self.superseded or self.save_error:
            raise self._refusal()

    def _refusal(self) -> FedbanditError:
        error = self.unusable or self.superseded or self.save_error or FedbanditError("the agent has not joined yet")
        return type(error)(str(error))

    def feed_position(self, feed: str) -> Any:
        return self._feed_positions.get(feed)

    def set_behind(self, feed: str, behind: bool) -> None:
        """No window closes while a feed is behind."""
        with self._lock:
            (self._feeds_behind.add if behind else self._feeds_behind.discard)(feed)
            if self._experiment:
                self._experiment.ledger.held = bool(self._feeds_behind)

    def close_windows(self) -> None:
        with self.locked() as experiment:
            experiment.ledger.expire(self._clock())

    # The server

    def brief(self, briefing: Briefing) -> None:
        """Take the first briefing, or that of a new revision."""
        with self._lock:
            if self._experiment is None:
                self.setup.check(briefing)
                self._experiment = LocalExperiment(briefing, self.setup.name, self.setup.options, bool(self._store))
                self._experiment.ledger.held = bool(self._feeds_behind)
            elif briefing.id != self._experiment.briefing.id:
                state = self.setup.state
                cure = f"move {state.path} away to join the new one" if state else "restart to join it"
                raise Superseded(
                    f"the server's experiment {self.setup.experiment!r} is not the one that this agent has learned in, "
                    f"but another of that name; {cure}"
                )
            elif briefing.spec.revision > self._experiment.spec.revision:
                self.setup.check(briefing)
                self._experiment.revise(briefing)

    def _read_briefing(self) -> None:
        self.brief(self.session.fetch_briefing(self.save))
        self.session.briefed = True

    def join(self) -> None:
        """Read the briefing and the stored report. If the report has news, go on from it."""
        if not self.session.briefed:
            self._read_briefing()
        stored = self.session.fetch_stored_report()
        if stored is not None and len(stored.counts) > len(self.experiment.spec.arms):
            self._read_briefing()
        with self.locked() as experiment:
            if news := self.session.take_over(stored):
                experiment.adopt(news)

    def sync(self) -> None:
        """Live: report the statistics as they are now, and take the view."""
        try:
            for _ in range(_TAKEOVER_TRIES):
                if not self.session.ready:
                    self.join()
                if self.exchange(self.session.known.seq + 1) is not None:
                    return
        except Superseded as error:
            self.superseded = error
            raise
        raise Unreachable(f"another process keeps reporting as {self.setup.name!r}")

    def exchange(self, seq: int | None, more_fields: Sequence[str] = ()) -> View | None:
        """Make the report `seq`, or with None repeat the last one; save it, send it, and take the view if one comes."""
        with self.locked() as experiment:
            if seq is not None:
                experiment.make_report(seq)
            report = experiment.report
            assert report is not None
            self.session.known.add(self.session.writer, report.seq)
            self._has_sent = True
        self.save()
        fields = list(dict.fromkeys([*experiment.learner.view_fields, *more_fields]))
        if (view := self.session.send(report, experiment.briefing, fields)) is None:
            return None
        if view.revision > experiment.spec.revision:
            self._read_briefing()
        with self._lock:
            if experiment.learner.own_news:  # From now on, another's report is refused rather than adopted.
                experiment.learner.own_news = None
            experiment.receive(view)
        return view

    # The disk

    @property
    def has_unsaved(self) -> bool:
        return self._progress() != self._saved_progress

    def _progress(self) -> object:
        ledger = self._experiment and self._experiment.ledger
        return ledger and (ledger.next, ledger.closed, ledger.first, ledger.accepted, self.session.syncs)

    def flush(self) -> None:
        """`save`, for a caller whose site may have been closed."""
        if self.unusable:
            raise self._refusal()
        self.save()

    def save(self) -> None:
        """Return once all that came before this call is on disk. Calls that overlap share one commit."""
        wanted, store = self._saves_begun + 1, self._store
        with self._saving:
            if self._saves_done >= wanted:
                return
            with self._lock:
                self._saves_begun, progress = self._saves_begun + 1, self._progress()
                snapshot = store and store.snapshot(
                    self._experiment, self.session.saved(), self._feed_positions, self._has_sent
                )
            try:
                if self._log is not None:
                    self._log.write()
                if store and snapshot:
                    store.write(snapshot)
            except StateError as error:
                self.save_error = error
                raise
            if snapshot and snapshot.entry:
                with self.locked() as experiment:
                    experiment.ledger.journalled(snapshot.entry)
            self._saves_done, self._saved_progress, self.save_error = self._saves_begun, progress, None
