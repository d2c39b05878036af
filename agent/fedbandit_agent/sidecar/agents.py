"""The sidecar's agents: finding the one that a request is for, and answering only once its work is on disk."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field

from fedbandit_protocol.errors import FedbanditError, InputError, Problem, listed, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Model, Text

from ..agent import Agent
from ..deciding.decider import Decision
from ..errors import StateError
from ..rewards import Key


class DecisionRequest(Model):
    key: Key | None = Field(None, description="Whom it is for; within its window, a key gets the same decision")
    arms: Annotated[list[Text], Field(max_length=MAX_ARMS, fail_fast=True)] | None = Field(
        None, description="The only arms that may be chosen"
    )
    exclude: Annotated[list[Text], Field(max_length=MAX_ARMS, fail_fast=True)] | None = Field(
        None, description="Arms that must not be chosen, such as those that have just failed for this key"
    )
    context: dict[str, Any] | None = Field(None, description="The visitor's features, as [context] declares them")


class Agents:
    def __init__(self, agents: Sequence[Agent]) -> None:
        self._by_experiment = {agent.experiment: agent for agent in agents}
        self._saving = {agent: asyncio.Lock() for agent in agents}
        self._next_saves: dict[Agent, asyncio.Task[None]] = {}

    def __iter__(self) -> Iterator[Agent]:
        return iter(self._by_experiment.values())

    def find(self, experiment: str | None) -> Agent:
        """The agent of that experiment, or the only one. It raises unless that has joined."""
        names = list(self._by_experiment)
        if experiment is None and len(names) > 1:
            raise InputError(f"add ?experiment=NAME, one of {listed(names)}")
        if (agent := self._by_experiment.get(names[0] if experiment is None else experiment)) is None:
            advice = suggestion(experiment or "", names)
            raise Problem("unknown-experiment", f"this sidecar has no experiment {shown(experiment)}{advice}")
        if not agent.site.joined:
            check_ready(agent)
        return agent

    async def decide(self, agent: Agent, requests: Iterable[DecisionRequest]) -> list[Decision]:
        """Make the decisions and save them. If that fails, nobody hears of them, so they have not been made."""
        if agent.site.save_error:
            raise Problem("unavailable", str(agent.site.save_error))
        decisions, first_new = [], agent.site.experiment.ledger.records.end
        try:
            for request in requests:
                decisions.append(agent.decide(request.key, request.arms, request.context, request.exclude))
            await self.saved(agent)
        except FedbanditError:
            agent.site.withdraw(decisions, since=first_new)  # A returning key's was made before, and has been told.
            raise
        return decisions

    async def saved(self, agent: Agent) -> None:
        """Wait for a save that begins after this call. Requests that wait at the same time share it, and one thread."""
        if agent.site.setup.state or agent.site.log:
            if agent not in self._next_saves:
                self._next_saves[agent] = asyncio.create_task(self._save(agent))
            await asyncio.shield(self._next_saves[agent])

    async def _save(self, agent: Agent) -> None:
        async with self._saving[agent]:
            del self._next_saves[agent]
            try:
                await asyncio.to_thread(agent.site.flush)
            except FedbanditError as error:
                raise Problem("unavailable", str(error)) from None


def check_ready(agent: Agent) -> None:
    """Raise unless the agent can both decide and take rewards. A server that is away is no reason."""
    if not agent.site.joined:
        why = agent.syncs.error or "the server has not answered yet"
        raise FedbanditError(f"{agent.experiment!r} has not been joined: {why}")
    agent.site.check_takes_rewards()
    if agent.syncs.refusal and not isinstance(agent.syncs.refusal, StateError):  # The disk has been judged above.
        raise FedbanditError(str(agent.syncs.refusal))
