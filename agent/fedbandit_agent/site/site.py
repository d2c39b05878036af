"""The site: the one lock, the clock, and saving.

The lock guards the experiment and whatever is saved with it. Nobody holds it while waiting for the network or the disk.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from fedbandit_protocol.context.features import Features
from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.messages.briefing import Briefing

from ..config.agreement import check_succession
from ..deciding.decider import Decision
from ..deciding.ledger import SLICE
from ..deciding.sticky import Sticky
from ..errors import StateError, Superseded
from ..feeds.positions import FeedPositions
from ..learning.outcome import Outcome
from ..local_experiment import LocalExperiment
from ..rewards import Reward, Status
from ..storage.decision_log import DecisionLog, Line
from ..storage.overflow import OverflowFile
from ..storage.sticky_keys import StickyKeys
from ..storage.store import Store
from ..sync.session import Session
from .clock import SiteClock
from .setup import Setup

_BETWEEN_SLICES = 0.001
"""Seconds, for a waiting decision to get the lock."""


class Progress(NamedTuple):
    """Counts that tell whether a site has anything new to save or to report."""

    decisions: int = -1
    closed_windows: int = 0
    rewards: int = 0
    dropped_records: int = 0
    syncs: int = 0


class Site:
    """Any thread may decide, reward and save."""

    def __init__(
        self,
        setup: Setup,
        clock: SiteClock | None = None,
        new_lock: Callable[[], AbstractContextManager[Any]] = threading.Lock,
    ) -> None:
        self.setup, self.clock, saved = setup, clock or SiteClock(), setup.state.facts if setup.state else {}
        self.log = DecisionLog(setup.decision_log, setup.experiment, setup.name) if setup.decision_log else None
        self.session = Session(setup.link, setup.experiment, setup.name, setup.plain, saved.get("session", {}))
        self.feeds = FeedPositions(setup.feeds, saved)
        self._lock, self._save_lock = new_lock(), new_lock()
        self._store = None if setup.state is None else Store(setup.state, setup.name)
        self._experiment: LocalExperiment | None = None
        self._sticky_keys: StickyKeys | None = None
        self._overflow = OverflowFile(setup.state.path.with_suffix(".overflow")) if setup.state else None
        self._next_sync = self._saves_begun = self._saves_done = 0
        self._saved_progress: Progress | None = None
        self.sync_is_due = False
        """A decision or a revision sets this, and `SyncThread.ask_if_due` clears it."""
        self.has_sent = False
        """Whether this run may have sent a report. From then on the server may hold its unreported outcomes."""
        self.unusable: FedbanditError | None = None
        """Once its owner sets this, decisions and rewards raise it."""
        self.superseded: Superseded | None = None
        self.save_error: StateError | None = None
        """Why the last save failed, if it did."""
        if "clock" in saved:
            self.clock.restore(saved["clock"])
        if self._store and self._store.briefing:
            self._store.restore(self._begin(self._store.briefing))
            setup.link.has_been_trusted = True

    def close(self) -> None:
        with self._lock:
            if self._sticky_keys is not None:
                self._sticky_keys.close()
            if self._overflow is not None:
                self._overflow.close()
        self.setup.close()

    # The experiment

    @property
    def joined(self) -> bool:
        """Whether it has had a briefing, in this run or an earlier one."""
        return self._experiment is not None

    @property
    def experiment(self) -> LocalExperiment:
        """To do more than read a single attribute of it, use `locked`."""
        if self._experiment is None:
            raise FedbanditError("the agent has not joined yet")
        return self._experiment

    @contextmanager
    def locked(self) -> Iterator[LocalExperiment]:
        with self._lock:
            yield self.experiment

    def brief(self, briefing: Briefing) -> None:
        """Take the first briefing, or that of another revision."""
        with self._lock:
            if (experiment := self._experiment) is None:
                self.setup.check(briefing)
                self._begin(briefing)
                return
            check_succession(experiment.briefing, briefing, self.setup.state)
            self.setup.check(briefing)
            if briefing.spec != experiment.spec:
                experiment.revise(briefing)
                self._next_sync = min(self._next_sync, next_sync(briefing.spec.sync, experiment.decider.decided))
            experiment.briefing = briefing

    def _begin(self, briefing: Briefing) -> LocalExperiment:
        setup, sticky = self.setup, None
        setup.options.check(briefing.spec)
        if briefing.spec.sticky and setup.options.serves_application:
            path = setup.state.path.with_suffix(".keys") if setup.state else None
            self._sticky_keys = self._sticky_keys or StickyKeys(path)
            sticky = Sticky(briefing.id, self._sticky_keys)
        if self._overflow is None and any(metric.window for metric in briefing.spec.metrics.values()):
            self._overflow = OverflowFile(None)
        is_saved = setup.state is not None
        self._experiment = LocalExperiment(briefing, setup.name, setup.options, sticky, self._overflow, is_saved)
        return self._experiment

    # Decisions

    def decide(
        self,
        key: str | None,
        arms: Iterable[str | int] | None,
        context: Mapping[str, Any] | None = None,
        exclude: Iterable[str | int] | None = None,
    ) -> Decision:
        with self._lock:
            if self.unusable:
                raise _anew(self.unusable)
            experiment = self.experiment
            decision, new_number = experiment.decider.decide(key, arms, context, self.clock.now(), exclude)
            if new_number is not None:
                self._after_new_decision(experiment, new_number)
            return decision

    def _after_new_decision(self, experiment: LocalExperiment, number: int) -> None:
        if self.log is not None:
            self.log.note(self._log_line(number))
        if experiment.ledger.is_over_cap:
            self._learn(experiment.ledger.make_room())
        if (decided := experiment.decider.decided) >= self._next_sync:
            self._next_sync, self.sync_is_due = next_sync(experiment.spec.sync, decided), True
        if experiment.reporter.has_new_surprise():
            self.sync_is_due = True

    def withdraw(self, decisions: Iterable[Decision], since: int = 0) -> None:
        """Take back decisions that their caller will never hear of, but for those numbered below `since`."""
        with self.locked() as experiment:
            for decision in decisions:
                if (number := experiment.ledger.records.number_of(decision.id)) is not None and number >= since:
                    experiment.decider.withdraw(number)
                    if self.log is not None:
                        self.log.withdraw(decision.id)

    # Rewards

    def reward(self, reward: Reward) -> Status:
        with self._lock:
            self._check_safe_or_keep_in_memory([reward])
            return self._credit(reward, self.clock.now())

    def reward_many(self, rewards: Sequence[Reward | InputError]) -> list[Status | InputError]:
        """`reward` for several, of which a bad one stops nothing. An error stands for one that could not be read."""
        with self._lock:
            self._check_safe_or_keep_in_memory(rewards)
            return [self._credit_or_fault(reward, self.clock.now()) for reward in rewards]

    def reward_from_feed(
        self, feed: str, rewards: Sequence[Reward | InputError], position: Any
    ) -> list[Status | InputError]:
        """`reward_many` for a feed's, which are in time if their windows were open when the feed was last current."""
        with self._lock:
            self.check_takes_rewards()
            self.feeds.positions[feed] = position
            return [self._credit_or_fault(reward, self.feeds.heard_until[feed]) for reward in rewards]

    def note_lost_rewards(self, count: int) -> None:
        with self.locked() as experiment:
            self._learn(experiment.ledger.lost(count))

    def _credit(self, reward: Reward, now: float) -> Status:
        if reward.time is not None:
            reward = reward._replace(time=self.clock.from_wall(reward.time))
        status, outcomes = self.experiment.ledger.credit(reward, now)
        self._learn(outcomes)
        return status

    def _credit_or_fault(self, reward: Reward | InputError, now: float) -> Status | InputError:
        if isinstance(reward, InputError):
            self.experiment.ledger.counts["invalid"] += 1
            return reward
        try:
            return self._credit(reward, now)
        except InputError as fault:
            return fault

    def check_takes_rewards(self) -> None:
        """Raise if a reward could not be reported or saved."""
        if error := self.unusable or self.superseded or self.save_error:
            raise _anew(error)

    def _check_safe_or_keep_in_memory(self, rewards: Sequence[Reward | InputError]) -> None:
        """Raise if the rewards could not be saved or reported. One that a default would replace is credited even so,
        lest a full disk turn successes into defaults. Its sender's retry is then a duplicate."""
        if (self.superseded or self.save_error) and not self.unusable:
            for reward in rewards:
                if isinstance(reward, Reward) and self.experiment.ledger.should_count_unsaved(reward):
                    self._credit_or_fault(reward, self.clock.now())
        self.check_takes_rewards()

    # Outcomes

    def close_windows(self) -> None:
        """Close those that have run out, once each feed is known to have brought all that was sent within them."""
        while self._close_a_slice():
            time.sleep(_BETWEEN_SLICES)

    def _close_a_slice(self) -> bool:
        """Whether there may be more to do."""
        with self.locked() as experiment:
            now, ledger = self.clock.now(), experiment.ledger
            records = ledger.records
            before = records.first + records.first_in_memory + ledger.closed_windows
            self._learn(ledger.expire(now, self.feeds.all_heard_until(now)))
            if more := records.first + records.first_in_memory + ledger.closed_windows - before >= SLICE:
                experiment.learner.empty_queue()  # or a decision would have to
            return more

    def close_all_windows(self) -> int:
        """Close them now, and give the number of decisions that were still pending. No batch will fill any further."""
        with self.locked() as experiment:
            ledger, pending = experiment.ledger, sum(experiment.ledger.pending)
            while ledger.oldest_open < ledger.records.end:
                self._learn(ledger.close_early(min(ledger.oldest_open + SLICE, ledger.records.end)))
            experiment.learner.is_ending = True
            return pending

    def _learn(self, outcomes: list[Outcome]) -> None:
        """From the learner they reach the server with the next sync, in `LocalExperiment.make_report`."""
        for outcome in outcomes:
            self.experiment.learner.learn(outcome)
            if self.log is not None and outcome.number is not None and not math.isnan(outcome.reward):
                self.log.note(self._log_line(outcome.number, float(outcome.reward)))

    def _log_line(self, number: int, reward: float | None = None) -> Line:
        spec, records = self.experiment.spec, self.experiment.ledger.records
        record = records[number]
        decision = Decision(records.id_of(number), spec.arms[record.arm], record.probability)
        context = Features.of(spec).named(record.context) if record.context else None
        return Line(self.clock.to_wall(record.time), decision, record.key, context, reward, spec.reward.goal)

    # The disk

    def progress(self) -> Progress:
        if self._experiment is None:
            return Progress()
        decided, ledger = self._experiment.decider.decided, self._experiment.ledger
        return Progress(
            decided, ledger.closed_windows, ledger.counts["accepted"], ledger.records.first, self.session.syncs
        )

    @property
    def needs_saving(self) -> bool:
        changed = self._experiment and self._experiment.ledger.changed
        return self.progress() != self._saved_progress or bool(
            changed or self.save_error or (self.log and self.log.error)
        )

    def save(self) -> None:
        """Return once all that came before this call is on disk. Calls that overlap share one commit.

        A decision log that cannot be written stops nothing; it keeps its own `error`.
        """
        wanted = self._saves_begun + 1
        with self._save_lock:
            if self._saves_done < wanted:
                try:
                    self._save()
                except StateError as error:
                    self.save_error = error
                    raise
                self._saves_done, self.save_error = self._saves_begun, None

    def _save(self) -> None:
        with self._lock:
            self._saves_begun += 1
            progress, store, keys = self.progress(), self._store, self._sticky_keys
            visits, lines = keys and keys.unsaved(), self.log.waiting if self.log else 0
            snapshot = store and store.snapshot(self._experiment, self._facts(), self.has_sent)
        if keys and visits:  # first, as the snapshot no longer has them
            keys.write(visits, expired_before=self.clock.now() - (self.experiment.spec.sticky or 0))
            with self._lock:
                keys.written(visits)
        if store and snapshot:
            store.write(snapshot)
        if self.log is not None:
            self.log.write(lines)
        self._saved_progress = progress

    def _facts(self) -> dict[str, Any]:
        return {"session": self.session.saved(), "clock": self.clock.saved()} | self.feeds.saved()

    def flush(self, log_too: bool = False) -> None:
        """`save`, for a caller whose site may have been closed. With `log_too`, the log's failure is raised too."""
        if self.unusable:
            raise _anew(self.unusable)
        self.save()
        if log_too and self.log is not None:
            with self._save_lock:
                self.log.flush()


def _anew(error: FedbanditError) -> FedbanditError:
    """A copy to raise, as an error that is raised again and again would gather all its tracebacks."""
    return type(error)(str(error))
