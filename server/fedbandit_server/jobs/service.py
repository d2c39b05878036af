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
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from fedbandit_protocol.errors import FedbanditError, Problem

from ..model.experiment import ExperimentState
from ..operations import upkeep
from ..operations.transaction import NO_EXPERIMENT, Deferred, Job, Transaction
from ..storage import store
from ..storage.database import cause_of

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
_PROBE_BYTES = 2**18
"""After a failure, a probe writes as much as a group of syncs may, since a full disk can still take a few bytes."""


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
        self.failing = self._wrote = False
        """Whether a transaction has failed, and none has written since; and whether this one has written."""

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
        self._wrote = False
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
            if self._engine.name == "postgresql":  # The session may be on a server that has become read-only.
                self._engine.dispose()
            if not self.failing:
                logger.error("the database fails: %s", cause_of(error))
            self.failing = True
            return [unavailable() for _ in jobs]
        except BaseException:
            self.cache.clear()
            raise
        if self.failing and self._wrote:
            logger.info("the database works again")
            self.failing = False
        return results

    def probe(self, transaction: Transaction) -> None:
        """The job that finds out whether the database takes writes."""
        store.write_probe(transaction.connection, _PROBE_BYTES if self.failing else 1)
        self._wrote = True

    def _run_on_experiment(self, connection: Connection, name: str, jobs: Sequence[Job]) -> list[Any]:
        transaction = Transaction(connection, self.clock(), name, self.new_id)
        if name != NO_EXPERIMENT:
            transaction.open(self.cache.pop(name, None), must_lock=any(job.agents is None for job in jobs))
        if transaction.found:
            transaction.load(agent for job in jobs for agent in job.agents or ())
            transaction.found.close_meetings(transaction.now)
        before = transaction.found.traffic.syncs if transaction.found else 0
        results = [_result(job.act, transaction) for job in jobs]
        if transaction.found and transaction.found.traffic.syncs > before:
            upkeep.after_syncs(transaction)
        results = [_result(result.finish) if isinstance(result, Deferred) else result for result in results]
        if transaction.found:
            self._wrote |= store.save(connection, transaction.found)
            self.cache[name] = transaction.found
        return results


def _result(act: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return act(*arguments)
    except FedbanditError as refusal:
        return refusal


def unavailable() -> Problem:
    return Problem("unavailable", "the server cannot use its database")
