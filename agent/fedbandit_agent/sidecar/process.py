"""The sidecar as a process: it starts its agents, serves until a signal, and closes them."""

import signal
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from ..config.site_file import SiteFile
from ..running.hosted import HostedAgent
from ..running.site import Setup
from .app import create_app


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
        config = uvicorn.Config(
            create_app(agents, token),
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
        announce()
        if not stopped:
            uvicorn.Server(config).run([listener])
    finally:
        with ThreadPoolExecutor(len(sites)) as threads:  # together, as each may wait for its last sync
            list(threads.map(HostedAgent.close, agents))
