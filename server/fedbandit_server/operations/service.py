"""The server without HTTP or threads: jobs in, one transaction, results out.

    with open_database("sqlite://") as engine:
        service = Service(engine)
        service.call("mirrors", experiments.create, spec)
        reply = service.call("mirrors", syncing.sync, "berlin", syncing.read_report(body, compact=False))

The database is the truth. Experiments in memory are a cache of it, which is dropped whenever a transaction fails.
"""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from fedbandit_protocol.errors import FedbanditError, Problem, shown

from ..model.experiment import ExperimentState
from ..storage import history, store
from ..storage.database import cause_of

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(slots=True)
class Transaction:
    """What a job works with: the open transaction and, if it names an experiment, that one locked and up to date."""

    service: "Service"
    connection: Connection
    now: float
    name: str
    found: ExperimentState | None

    @property
    def experiment(self) -> ExperimentState:
        if self.found is None:
            raise Problem("unknown-experiment", f"the server has no experiment {shown(self.name)}")
        return self.found


class Job(NamedTuple):
    """`act` may refuse with a `FedbanditError`, but only before it has changed anything."""

    experiment: str
    """Its name, or `NO_EXPERIMENT`."""
    act: Callable[[Transaction], Any]


class Deferred(NamedTuple):
    """What a job returns to have its result made after the others' changes, so that they can share one view."""

    finish: Callable[[], Any]


NO_EXPERIMENT = ""


class Service:
    """One replica. It is for one thread at a time."""

    def __init__(
        self,
        engine: Engine,
        clock: Callable[[], float] = time.time,
        new_id: Callable[[], str] = lambda: secrets.token_hex(8),
    ) -> None:
        self._engine = engine
        self.clock = clock
        self.new_id = new_id
        self.cache: dict[str, ExperimentState] = {}
        self._failing = False

    def call(
        self, experiment: str, act: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run one job and commit it."""
        result: T = self.run([Job(experiment, lambda transaction: act(transaction, *args, **kwargs))])[0]
        if isinstance(result, Exception):
            raise result
        return result

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        """Run jobs in one transaction, and give each one's result or its refusal. All are committed, or none."""
        results: list[Any] = [None] * len(jobs)
        groups: dict[str, list[int]] = {}
        for i, job in enumerate(jobs):
            groups.setdefault(job.experiment, []).append(i)
        try:
            with self._engine.begin() as connection:
                for name in sorted(groups):  # Replicas that lock in one order cannot deadlock.
                    found = self._run_on_experiment(connection, name, [jobs[i] for i in groups[name]])
                    for i, result in zip(groups[name], found, strict=True):
                        results[i] = result
        except SQLAlchemyError as error:
            self.cache.clear()
            if not self._failing:
                logger.error("the database fails: %s", cause_of(error))
            self._failing = True
            return [Problem("unavailable", "the server cannot use its database") for _ in jobs]
        except BaseException:
            self.cache.clear()
            raise
        if self._failing:
            logger.info("the database works again")
            self._failing = False
        return results

    def _run_on_experiment(self, connection: Connection, name: str, jobs: Sequence[Job]) -> list[Any]:
        experiment = store.lock(connection, name, self.cache.pop(name, None)) if name != NO_EXPERIMENT else None
        transaction = Transaction(self, connection, self.clock(), name, experiment)
        if experiment:
            experiment.close_meetings(transaction.now)
        before = experiment.traffic.syncs if experiment else 0
        results = []
        for job in jobs:
            try:
                results.append(job.act(transaction))
            except FedbanditError as refusal:
                results.append(refusal)
        results = [result.finish() if isinstance(result, Deferred) else result for result in results]
        if transaction.found:
            if transaction.found.traffic.syncs > before:
                history.record(connection, transaction.found, transaction.now)
            store.save(connection, transaction.found)
            self.cache[name] = transaction.found
        return results
