"""Running the app under uvicorn."""

import gc
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from fedbandit_protocol.errors import InputError

from .metering import MeteredProtocol

_KEEP_ALIVE = 75
"""Seconds: longer than the 60 after which common load balancers drop an idle connection themselves."""


class HttpServer(uvicorn.Server):
    """Set `should_exit` from any thread to stop it, as SIGTERM and Ctrl-C do."""

    def __init__(
        self, app: FastAPI, on_listening: Callable[[], None], tls_cert: Path | None = None, tls_key: Path | None = None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=MeteredProtocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=3,
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise InputError(f"cannot load the TLS certificate {tls_cert} with its key: {error}") from None
        super().__init__(config)
        self._app = app
        self._on_listening = on_listening

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        _allow_many_sockets()
        await super().startup(sockets)
        gc.freeze()  # Otherwise each full collection walks through all that was imported.
        self._on_listening()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.backend.worker.release()  # uvicorn waits for open requests before it ends the lifespan.
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: object) -> None:
        """Unlike uvicorn's, it does not raise the signal again afterwards: a clean stop exits with 0."""
        self.force_exit, self.should_exit = self.should_exit, True


def _allow_many_sockets() -> None:
    """Each agent holds a connection, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
