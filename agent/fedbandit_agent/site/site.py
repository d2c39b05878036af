"""A site joins its parts: the experiment as it knows it, its session with the server, and its saver.

It owns the lock, which guards the experiment and whatever is saved with it. It never holds the lock while it waits
for the network or the disk.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from fedbandit_protocol.context.features import Given
from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.experiment.sections import SyncSpec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.messages.view import View

from ..deciding.ledger import Decision
from ..deciding.sticky import Visit
from ..errors import Superseded, Unreachable
from ..events import RewardEvent, Status
from ..feeds import Feed
from ..feeds.positions import FeedPositions
from ..local_experiment import LocalExperiment, SiteOptions
from ..running.saver import Contents, Lock, Saver
from ..storage.decision_log import DecisionLog, Line
from ..storage.state import State
from ..storage.sticky_keys import StickyKeys
from ..storage.store import Store
from ..sync.connection import Connection
from ..sync.session import Session
from .clock import SiteClock
from .syncer import check_succession

_TAKEOVER_TRIES = 4


def _quick_lock() -> Lock:
    """A `threading.Lock` whose two methods are bound once, and not anew by every `with`.

    It is one of the short cuts that `local_experiment` explains, as is reading the clock's parts in place of `now`.
    """
    lock = threading.Lock()
    quick: Lock = type("Lock", (), {"__enter__": lock.__enter__, "__exit__": lock.__exit__})()
    return quick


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

    It calls `sync_is_due` as its decisions reach the schedule's next sync, and after a revision. A window closes only
    once each of its `feeds` is known to have brought all that was sent within it.
    """

    def __init__(
        self,
        setup: Setup,
        sync_is_due: Callable[[], object] = lambda: None,
        feeds: Sequence[Feed] = (),
        clock: SiteClock | None = None,
        new_lock: Callable[[], Lock] = _quick_lock,
    ) -> None:
        self.setup, self.sync_is_due, self.clock = setup, sync_is_due, clock or SiteClock()
        self.log = DecisionLog(setup.decision_log, setup.experiment, setup.name) if setup.decision_log else None
        self._lock = new_lock()
        store = None if setup.state is None else Store(setup.state, setup.name)
        self.saver = Saver(self._contents, store, self.log, self._lock, new_lock())
        saved = setup.state.facts if setup.state else {}
        self.session = Session(setup.link, setup.experiment, setup.name, setup.plain, saved.get("session", {}))
        self.feeds = FeedPositions(feeds, saved)
        self._experiment: LocalExperiment | None = None
        self._keys: StickyKeys | None = None
        self._next_sync = 0.0
        self._has_sent = False
        self._reported_progress: object = None
        self.superseded: Superseded | None = None
        self.unusable: FedbanditError | None = None
        """Once its owner sets this, decisions and rewards raise it."""
        self.draining = False
        """Once its owner sets this, it makes no new decision."""
        if "clock" in saved:
            self.clock.restore(saved["clock"])
        if store and store.briefing:
            store.restore(self._begin(store.briefing))
            setup.link.has_been_trusted = True

    def _begin(self, briefing: Briefing) -> LocalExperiment:
        setup, spec = self.setup, briefing.spec
        experiment = LocalExperiment(briefing, setup.name, setup.options, journalled=setup.state is not None)
        if spec.sticky and setup.options.serves_application:
            self._keys = StickyKeys(setup.state.path.with_suffix(".keys") if setup.state else None)
        experiment.ledger.earlier_visits = self._keys
        experiment.ledger.on_outcome = self._log_outcome if self.log else None
        if spec.sync.mode == "live":
            experiment.chooser.on_renewal = self._sync_if_surprised
        self._experiment = experiment
        return experiment

    def _sync_if_surprised(self) -> None:
        if self.experiment.spec.reward.half_life and self.experiment.is_surprised():
            self.sync_is_due()

    def close(self) -> None:
        with self._lock:
            if self._keys is not None:
                self._keys.close()
        self.setup.close()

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

    def decide(
        self, key: str | None, arms: Iterable[str | int] | None, context: Mapping[str, Any] | None = None
    ) -> Decision:
        with self._lock:
            experiment, now = self._experiment, self.clock.steady() + self.clock.offset
            if self.unusable or experiment is None:
                raise self._refusal()
            among = None if arms is None else experiment.offered(arms)
            given = experiment.checked_context(context) if context is not None or experiment.for_each_visitor else ()
            if key is not None and (decision := experiment.repeated(key := experiment.known_as(key), among, now)):
                return decision
            if self.draining:
                raise FedbanditError("the agent is draining, and makes no new decisions")
            if experiment.for_each_visitor:
                decision = experiment.decide_for_visitor(key, among, given, now)
            else:
                decision = experiment.decide(key, among, now)
            if self.log is not None:
                self.log.note(Line(self.clock.wall(), decision, key, self._named(given)))
            if experiment.decisions[0] >= self._next_sync:
                self._next_sync = float(next_sync(experiment.spec.sync, experiment.decided))
                self.sync_is_due()
            return decision

    def _named(self, context: Given | None) -> dict[str, Any] | None:
        return self.experiment.ledger.details.features.named(context) if context else None

    def _log_outcome(self, visit: Visit, key: str | None, context: Given | None, reward: float) -> None:
        assert self.log
        decision = Decision(visit.id, self.experiment.spec.arms[visit.arm], visit.probability)
        self.log.note(Line(self.clock.to_wall(visit.time), decision, key, self._named(context), reward))

    def withdraw(self, decision: Decision) -> None:
        """For a new decision that its caller will never hear of."""
        with self.locked() as experiment:
            experiment.withdraw(decision.id)
            if self.log is not None:
                self.log.withdraw(decision.id)

    def reward(
        self,
        decision_id: str | None,
        key: str | None,
        value: float,
        at: float | None,
        metric: str | None = None,
        event: str | None = None,
    ) -> Status:
        """`at` is by the wall clock."""
        with self._lock:
            if self.unusable or self.superseded or self.saver.error or self._experiment is None:
                fields: dict[str, Any] = {"value": value, "time": at, "metric": metric, "event": event}
                self._refuse([RewardEvent.model_construct(id=decision_id, key=key, **fields)])
            if at is not None:
                at = self.clock.from_wall(at)
            now = self.clock.steady() + self.clock.offset
            return self._experiment.reward(decision_id, key, value, at, now, metric, event)

    def take(
        self,
        events: Sequence[RewardEvent | None],
        feed: str | None = None,
        position: Any = None,
        faults: dict[int, str] | None = None,
    ) -> list[Status]:
        """Several rewards, of which a bad one stops nothing. None stands for one that could not be read.

        Those of a feed are in time if their windows were open when that feed was last current. `faults` gets the
        reasons of those that are invalid, by their places.
        """
        with self.locked():
            if self.unusable or self.superseded or self.saver.error:
                self._refuse(events if feed is None else ())
            if feed is None:
                return self._credit(events, self.clock.now(), faults)
            self.feeds.positions[feed] = position
            return self._credit(events, self.feeds.heard_until[feed])

    def _credit(
        self, events: Sequence[RewardEvent | None], now: float, faults: dict[int, str] | None = None
    ) -> list[Status]:
        statuses: list[Status] = []
        self.experiment.ledger.counts["invalid"] += sum(event is None for event in events)
        for e in events:
            try:
                at = None if e is None or e.time is None else self.clock.from_wall(e.time)
                statuses.append(
                    self.experiment.reward(e.id, e.key, e.value, at, now, e.metric, e.event) if e else "invalid"
                )
            except InputError as error:
                if faults is not None:
                    faults[len(statuses)] = str(error)
                statuses.append("invalid")
        return statuses

    def _refuse(self, events: Sequence[RewardEvent | None]) -> NoReturn:
        """A full disk must not turn successes into defaults, so with a default they still count in memory. Their sender
        is told that they are not safe, and a retry is a duplicate."""
        if not self.unusable and self.joined:
            self._credit(
                [e for e in events if e and self.experiment.is_safe_to_count(e.metric, e.event)], self.clock.now()
            )
        raise self._refusal()

    def check_takes_rewards(self) -> None:
        """Raise if a reward could not be reported or saved."""
        if self.unusable or self.superseded or self.saver.error:
            raise self._refusal()

    def _refusal(self) -> FedbanditError:
        error = self.unusable or self.superseded or self.saver.error or FedbanditError("the agent has not joined yet")
        return type(error)(str(error))

    def close_windows(self) -> None:
        with self.locked() as experiment:
            now = self.clock.now()
            experiment.ledger.expire(now, self.feeds.all_heard_until(now))

    # The server

    def brief(self, briefing: Briefing) -> None:
        """Take the first briefing, or that of another revision."""
        with self._lock:
            if self._experiment is None:
                self.setup.check(briefing)
                self._begin(briefing)
                return
            known = self._experiment.briefing
            check_succession(known, briefing, self.setup.state.path if self.setup.state else None)
            self.setup.check(briefing)
            if briefing.spec != known.spec:
                self._experiment.revise(briefing)
                self._next_sync = min(self._next_sync, next_sync(briefing.spec.sync, self._experiment.decided))
            self._experiment.briefing = briefing

    def _read_briefing(self) -> None:
        self.session.briefed = False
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
                if not (self.session.ready and self.session.briefed):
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
                experiment.make_report(seq, self.clock.now())
            report, briefing, progress = experiment.report, experiment.briefing, self._reportable_progress()
            assert report is not None
            self.session.known.add(self.session.writer, report.seq)
            self._has_sent = True
        self.save()
        fields = list(dict.fromkeys([*experiment.learner.view_fields, *more_fields]))
        if (view := self.session.send(report, briefing, fields)) is None:
            return None
        with self._lock:
            experiment.settle()
        if view.revision != briefing.spec.revision:
            self._read_briefing()
            self.sync_is_due()  # so that the server sees it has been followed, and answers for the new settings
        with self._lock:
            experiment.receive(view)
            self._reported_progress = progress
        return view

    @property
    def schedule(self) -> SyncSpec:
        return self.experiment.spec.sync

    @property
    def has_news(self) -> bool:
        """Whether anything has happened since the last report that the server has answered."""
        return self._reportable_progress() != self._reported_progress

    def _reportable_progress(self) -> tuple[int, ...]:
        """Under privacy, that a reward has come must not show in when a sync is made."""
        return self._progress()[: 2 if self.joined and self.experiment.spec.privacy else 3]

    # The disk

    @property
    def has_unsaved(self) -> bool:
        return self._progress() != self.saver.progress

    def _progress(self) -> tuple[int, ...]:
        if self._experiment is None:
            return ()
        ledger = self._experiment.ledger
        return self._experiment.decided, ledger.closed, ledger.accepted, ledger.first + self.session.syncs

    def flush(self, log_too: bool = False) -> None:
        """`save`, for a caller whose site may have been closed. With `log_too`, the decision log's failure is
        raised."""
        if self.unusable:
            raise self._refusal()
        self.save()
        if log_too:
            self.saver.flush_log()

    def save(self) -> None:
        """Return once all that came before this call is on disk."""
        self.saver.save()

    def _contents(self) -> Contents:
        facts: dict[str, Any] = {}
        if self.setup.state is not None:
            facts = {"session": self.session.saved(), "clock": self.clock.saved()} | self.feeds.saved()
        return Contents(self._experiment, self._keys, facts, self._has_sent, self._progress(), self.clock.now())
