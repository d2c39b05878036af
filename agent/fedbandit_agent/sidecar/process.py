"""The sidecar as a process: it starts its agents, serves until a signal, and closes them."""

import logging
import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.web import http_server

from ..agent import Agent
from ..errors import OtherExperiment
from ..site.setup import Setup
from ..site.sync_thread import LAST_SYNC_SECONDS
from .app import create_app

log = logging.getLogger("fedbandit")


def serve(
    setups: Sequence[Callable[[], Setup]],
    listener: socket.socket,
    token: str | None,
    insecure: bool,
    announce: Callable[[], None],
) -> None:
    """With no state and no server it starts too, and its agents join once the server answers."""
    agents: list[Agent] = []
    stopped: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        # uvicorn takes the signals over while it serves, and raises them again afterwards.
        signal.signal(ending, lambda number, frame: stopped.append(number))
    try:
        for make_setup in setups:
            if (setup := make_setup()).feeds and setup.state is None:
                log.warning("with --no-state, a crash loses rewards that a feed has already acknowledged")
            agents.append(Agent.from_setup(setup))
        _wait_for_server(agents, setups)
        server = http_server(
            create_app(agents, token, insecure), log_level="warning", lifespan="off", timeout_graceful_shutdown=2
        )
        announce()
        if not stopped:
            server.run([listener])
    finally:
        with ThreadPoolExecutor(len(setups)) as threads:  # together, as each may wait for its last sync
            list(threads.map(Agent.close, agents))


def _wait_for_server(agents: list[Agent], setups: Sequence[Callable[[], Setup]]) -> None:
    """An agent that the server refuses stops the sidecar only if all are refused."""
    refusals = []
    for place, agent in enumerate(agents):
        try:
            if _has_put_state_aside(agent):
                agents[place] = Agent.from_setup(setups[place]())
                agents[place].wait_for_server(LAST_SYNC_SECONDS, patient=False)
        except FedbanditError as refusal:
            refusals.append((agent.experiment, refusal))
    if len(refusals) == len(agents):
        for agent in agents:
            agent.close(0)
        raise refusals[0][1]
    for experiment, error in refusals:
        log.error("%r: %s; the other experiments are served", experiment, error)


def _has_put_state_aside(agent: Agent) -> bool:
    """Wait for the server. If that has been reset, state in the default folder makes way, and the agent is closed."""
    try:
        agent.wait_for_server(LAST_SYNC_SECONDS, patient=False)
        return False
    except OtherExperiment as other:
        if (state := agent.site.setup.state) is None or not state.is_default:
            raise
        agent.close(0)
        aside = state.exchange(agent.site.experiment.briefing.id, other.experiment_id)
        log.warning(
            "the server's %r is a new experiment, so the state of the earlier one is now in %s", agent.experiment, aside
        )
        return True
