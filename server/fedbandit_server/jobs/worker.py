"""The one thread that runs the service: it commits jobs in groups, and holds the syncs that wait for a meeting."""

import asyncio
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Concatenate, NamedTuple

from fedbandit_protocol.errors import Problem

from ..model.experiment import ExperimentState
from ..operations.syncing import Waiting, still_waiting
from ..operations.transaction import NO_EXPERIMENT, Job, Transaction
from ..storage import store
from .grouping import Entry, Grouper
from .service import P, Service, T, unavailable

_LARGEST_GROUP = 1000
_LONG_FAILURE = 3.0
_LARGE_FLEET = 1000
_FIRST_POLL, _SLOWEST_POLL = 0.01, 0.2
"""Seconds between looks for a meeting that another replica has closed. They lengthen while nothing happens."""


class _Waiter(NamedTuple):
    waiting: Waiting
    future: asyncio.Future[Any]
    until: float


@dataclass(slots=True)
class _Waiters:
    """The waiters of one experiment, by meeting and then by arrival."""

    id: str
    by_meeting: dict[int, deque[_Waiter]] = field(default_factory=dict)
    pause: float = _FIRST_POLL
    next_poll: float = 0.0


class Worker:
    """Start it, give it jobs and stop it from one event loop."""

    def __init__(self, service: Service, wait: float) -> None:
        self._service = service
        self._wait = wait
        self._queue: queue.SimpleQueue[list[Entry]] = queue.SimpleQueue()
        self._groups = Grouper(self._queue.put)
        self._large_fleets: set[str] = set()
        self._meeting_sizes: dict[str, int] = {}
        """The agents that each lockstep experiment's meetings need."""
        self._unanswered: Counter[str] = Counter()
        self._waiters: dict[str, _Waiters] = {}
        self._answers: list[tuple[asyncio.Future[Any], Any]] = []
        self._stopping = False
        self.releasing = False
        self.waiting = 0

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._work, name="fedbandit-worker", daemon=True)
        self._thread.start()

    def release_waiters(self) -> None:
        """From now on, answer every waiter at once."""
        self.releasing = True
        self._queue.put([])

    async def stop(self) -> None:
        self._stopping = True
        self._queue.put([])
        await asyncio.to_thread(self._thread.join, 2.0)

    def call(
        self, experiment: str, act: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """The result of a job, once it is committed."""
        return self.submit(Job(experiment, lambda transaction: act(transaction, *args, **kwargs)))

    def submit(self, job: Job) -> asyncio.Future[Any]:
        return self._groups.at_once(job)

    @property
    def failing(self) -> bool:
        return self._service.failing

    def with_notices_due(self) -> list[str]:
        now, experiments = self._service.clock(), list(self._service.cache.items())
        return [name for name, each in experiments if each.surprised and each.notices.has_run_out(now)]

    def with_reviews_overdue(self) -> list[str]:
        now, experiments = self._service.clock(), list(self._service.cache.items())
        return [name for name, each in experiments if each.review_is_overdue(now)]

    def probe(self) -> asyncio.Future[None]:
        """It fails unless the database takes writes."""
        return self.call(NO_EXPERIMENT, self._service.probe)

    async def sync(self, job: Job) -> Any:
        """`submit` for a sync. It is delayed in a large live fleet, and while too few are here to close a meeting."""
        name, groups = job.experiment, self._groups
        if name not in self._meeting_sizes:
            return await (groups.while_more_come if name in self._large_fleets else groups.at_once)(job)
        self._unanswered[name] += 1
        try:
            too_few = self._unanswered[name] < self._meeting_sizes.get(name, 0)
            return await (groups.shortly if too_few else groups.at_once)(job)
        finally:
            self._unanswered[name] -= 1

    def _work(self) -> None:
        while not (self._stopping and self._queue.empty()):
            self._run(self._next_group())
            for name in list(self._waiters):
                self._answer_waiters(name)
            if self._answers and not self._loop.is_closed():
                self._loop.call_soon_threadsafe(_deliver, self._answers)
            self._answers = []

    def _next_group(self) -> list[Entry]:
        polls = [group.next_poll for group in self._waiters.values()]
        try:
            entries = self._queue.get(timeout=max(0.0, min(polls) - time.monotonic()) if polls else None)
        except queue.Empty:
            return []
        while len(entries) < _LARGEST_GROUP and not self._queue.empty():
            entries += self._queue.get()
        return entries

    def _run(self, entries: list[Entry]) -> None:
        began, results = time.monotonic(), self._results([job for job, _ in entries])
        if time.monotonic() > began + _LONG_FAILURE and all(getattr(r, "kind", None) == "unavailable" for r in results):
            # The database hangs. What has queued up meanwhile would only wait as long again, and pile up.
            while not self._queue.empty():
                self._answers += [(future, unavailable()) for _, future in self._queue.get()]
        for (job, future), result in zip(entries, results, strict=True):
            if not isinstance(result, Waiting):
                self._answers.append((future, result))
                continue
            if job.experiment in self._waiters and self._waiters[job.experiment].id != result.id:
                self._fail_waiters(job.experiment, _deleted(job.experiment))
            group, now = self._waiters.setdefault(job.experiment, _Waiters(result.id)), time.monotonic()
            group.by_meeting.setdefault(result.seq, deque()).append(_Waiter(result, future, now + self._wait))
            group.pause, group.next_poll = _FIRST_POLL, now + _FIRST_POLL
            self.waiting += 1
        for name in {job.experiment for job, _ in entries}:
            if (experiment := self._service.cache.get(name)) and experiment.meetings:
                self._meeting_sizes[name] = experiment.meetings.size
            else:
                self._meeting_sizes.pop(name, None)
            if experiment and experiment.reports.size >= _LARGE_FLEET:
                self._large_fleets.add(name)
            else:
                self._large_fleets.discard(name)

    def _results(self, jobs: list[Job]) -> list[Any]:
        try:
            return self._service.run(jobs) if jobs else []
        except Exception as fault:
            # A bug that one job meets must not fail the rest of its group.
            return [fault] if len(jobs) == 1 else [self._results([job])[0] for job in jobs]

    def _answer_waiters(self, name: str) -> None:
        group, now = self._waiters[name], time.monotonic()
        if now >= group.next_poll or name not in self._service.cache:
            group.pause = min(group.pause * 1.5, _SLOWEST_POLL)
            group.next_poll = now + group.pause
            [stale] = self._results(
                [Job(NO_EXPERIMENT, partial(_needs_refresh, experiment=self._service.cache.get(name)))]
            )
            if stale is True:
                [stale] = self._results([Job(name, lambda transaction: None)])
            if isinstance(stale, Exception):
                return self._fail_waiters(name, stale)
        experiment = self._service.cache.get(name)
        if experiment is None or experiment.id != group.id or experiment.meetings is None:
            return self._fail_waiters(name, _deleted(name))
        ask_again = None
        for seq, waiters in list(group.by_meeting.items()):
            while waiters and (seq <= experiment.meetings.closed or self.releasing or waiters[0].until <= now):
                waiter = waiters.popleft()
                if (reply := waiter.waiting.reply(experiment)) is None:
                    reply = ask_again = ask_again or still_waiting(experiment)
                self._answers.append((waiter.future, reply))
                self.waiting -= 1
            if not waiters:
                del group.by_meeting[seq]
        if not group.by_meeting:
            del self._waiters[name]
        return None

    def _fail_waiters(self, name: str, reason: Exception) -> None:
        for waiters in self._waiters.pop(name).by_meeting.values():
            self._answers += [(waiter.future, reason) for waiter in waiters]
            self.waiting -= len(waiters)


def _needs_refresh(transaction: Transaction, experiment: ExperimentState | None) -> bool:
    """Whether a deadline has passed or another replica has written. Asking takes no lock on the experiment."""
    if experiment is None or (experiment.meetings and experiment.meetings.due(transaction.now) is not None):
        return True
    return not store.is_current(transaction.connection, experiment)


def _deleted(name: str) -> Problem:
    return Problem("unknown-experiment", f"the experiment {name!r} was deleted")


def _deliver(answers: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, result in answers:
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
