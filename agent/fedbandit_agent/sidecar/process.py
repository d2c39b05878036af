"""The sidecar as a process: it starts its agents, serves until a signal, and closes them."""

import gc
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fedbandit_protocol.errors import FedbanditError
from fedbandit_protocol.web import without_upgrade

from ..config.site_file import SiteFile
from ..site.feed_thread import HostedAgent
from ..site.site import Setup
from .app import create_app

log = logging.getLogger("fedbandit")
_NEW_OBJECTS = 20_000
"""Between two looks for garbage. At Python's 700, lists that wait for the disk outlive several, and so set off full
ones, which go over every open decision."""


class _Connection(HttpToolsProtocol):
    def data_received(self, data: bytes) -> None:
        super().data_received(without_upgrade(data))


def _start(agents: Sequence[HostedAgent]) -> None:
    """They have been waiting for the server together. One that it refuses stops the sidecar only if all are."""
    refusals = []
    for agent in agents:
        try:
            agent.start()
        except FedbanditError as refusal:
            refusals.append((agent.experiment, refusal))
    if len(refusals) == len(agents):
        for agent in agents:
            agent.close(0)
        raise refusals[0][1]
    for experiment, error in refusals:
        log.error("%r: %s; the other experiments are served", experiment, error)


def serve(
    sites: Sequence[tuple[SiteFile, Setup]], listener: socket.socket, token: str | None, announce: Callable[[], None]
) -> None:
    agents: list[HostedAgent] = []
    stopped: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        # uvicorn takes the signals over while it serves, and raises them again afterwards.
        signal.signal(ending, lambda number, frame: stopped.append(number))
    try:
        for file, setup in sites:
            agents.append(HostedAgent(file, setup))
        _start(agents)
        config = uvicorn.Config(
            create_app(agents, token),
            http=_Connection,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        gc.set_threshold(_NEW_OBJECTS)
        announce()
        if not stopped:
            uvicorn.Server(config).run([listener])
    finally:
        with ThreadPoolExecutor(len(sites)) as threads:  # together, as each may wait for its last sync
            list(threads.map(HostedAgent.close, agents))
