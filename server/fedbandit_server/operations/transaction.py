"""What a job works with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection

from fedbandit_protocol.errors import Problem, shown
from fedbandit_protocol.messages.view import View

from ..model.experiment import ExperimentState
from ..model.member import Member
from ..storage import store

NO_EXPERIMENT = ""


@dataclass(slots=True)
class Transaction:
    """The open transaction and, if it names an experiment, that one's state."""

    connection: Connection
    now: float
    name: str
    new_id: Callable[[], str]
    found: ExperimentState | None = None
    locked: bool = False
    """Whether it holds the experiment's lock. It does unless all its jobs name their `agents`."""
    _views: dict[tuple[str, ...], View] = field(default_factory=dict)

    @property
    def experiment(self) -> ExperimentState:
        if self.found is None:
            raise Problem("unknown-experiment", f"the server has no experiment {shown(self.name)}")
        return self.found

    def open(self, cached: ExperimentState | None, must_lock: bool = True) -> None:
        """Read the experiment. With `must_lock` it is locked and wholly up to date; otherwise its reports may lag."""
        must_lock |= cached is None or cached.meetings is not None
        row, self.locked = store.read_row(self.connection, self.name, must_lock)
        self.found = row and store.refreshed(self.connection, row, cached)
        if self.found and (must_lock or self.found.catching_up.has_run_out(self.now)):
            self.catch_up()

    def catch_up(self) -> None:
        store.catch_up(self.connection, self.experiment, self.now)

    def live_view(self, fields: tuple[str, ...]) -> View:
        """For `Deferred` results, which share it: by then, the jobs have made all their changes."""
        if fields not in self._views:
            self._views[fields] = self.experiment.reports.running_view(fields, self.now)
        return self._views[fields]

    def load(self, agents: Iterable[str]) -> None:
        store.load_members(self.connection, self.experiment, agents)

    def member(self, agent: str) -> Member:
        """The agent as it is stored, with its report; a blank one if it is not."""
        if agent not in self.experiment.loaded:
            self.load([agent])
        return self.experiment.members.get(agent) or Member(agent)


class Job(NamedTuple):
    """`act` may refuse with a `FedbanditError`, but only before it has changed anything."""

    experiment: str
    """Its name, or `NO_EXPERIMENT`."""
    act: Callable[[Transaction], Any]
    agents: Iterable[str] | None = None
    """If it concerns only some agents, these. Such jobs do not wait for each other across replicas."""


class Deferred(NamedTuple):
    """What a job returns to have its result made after the others' changes, so that they can share one view."""

    finish: Callable[[], Any]
