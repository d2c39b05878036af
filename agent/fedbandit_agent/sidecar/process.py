"""The sidecar as a process: it starts its agents, serves until a signal, and closes them."""

import logging
import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.web import http_server

from ..agent import Agent
from ..site.setup import Setup
from ..site.sync_thread import LAST_SYNC_SECONDS
from .app import create_app

log = logging.getLogger("fedbandit")


def serve(setups: Sequence[Setup], listener: socket.socket, token: str | None, announce: Callable[[], None]) -> None:
    """With no state and no server it starts too, and its agents join once the server answers."""
    agents: list[Agent] = []
    stopped: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        # uvicorn takes the signals over while it serves, and raises them again afterwards.
        signal.signal(ending, lambda number, frame: stopped.append(number))
    try:
        for setup in setups:
            if setup.feeds and setup.state is None:
                log.warning("without --state, a crash loses rewards that a feed has already acknowledged")
            agents.append(Agent.from_setup(setup))
        _wait_for_server(agents)
        server = http_server(
            create_app(agents, token), log_level="warning", lifespan="off", timeout_graceful_shutdown=2
        )
        announce()
        if not stopped:
            server.run([listener])
    finally:
        with ThreadPoolExecutor(len(setups)) as threads:  # together, as each may wait for its last sync
            list(threads.map(Agent.close, agents))


def _wait_for_server(agents: Sequence[Agent]) -> None:
    """An agent that the server refuses stops the sidecar only if all are refused."""
    refusals = []
    for agent in agents:
        try:
            agent.wait_for_server(LAST_SYNC_SECONDS, patient=False)
        except FedbanditError as refusal:
            refusals.append((agent.experiment, refusal))
    if len(refusals) == len(agents):
        for agent in agents:
            agent.close(0)
        raise refusals[0][1]
    for experiment, error in refusals:
        log.error("%r: %s; the other experiments are served", experiment, error)
