"""Running the app under uvicorn."""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fastapi import FastAPI

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.web import http_server

from .web.metering import MeteredConnection, metered

logger = logging.getLogger(__name__)


class HttpServer:
    def __init__(self, app: FastAPI, tls_cert: Path | None = None, tls_key: Path | None = None) -> None:
        tls = {"ssl_certfile": tls_cert, "ssl_keyfile": tls_key}
        self._uvicorn = http_server(
            metered(app),
            MeteredConnection,
            lifespan="on",
            date_header=False,
            backlog=4096,
            timeout_graceful_shutdown=3,
            **tls,
        )
        config = self._uvicorn.config
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise InputError(f"cannot load the TLS certificate {tls_cert} with its key: {error}") from None
        self._backend, self._tls = app.state.backend, config.ssl
        self._tls_files = [path for path in (tls_cert, tls_key) if path]
        self._tls_times = self._file_times()

    def run(self, listener: socket.socket, on_listening: Callable[[], None]) -> None:
        """Serve until `stop`, SIGTERM or Ctrl-C. uvicorn then passes a signal on to the handler that was set before."""
        _allow_many_sockets()
        with asyncio.Runner(loop_factory=self._uvicorn.config.get_loop_factory()) as runner:
            watcher = runner.get_loop().create_task(self._watch(on_listening))
            runner.run(self._uvicorn.serve([listener]))
            watcher.cancel()

    def stop(self) -> None:
        """It may be called from any thread."""
        self._uvicorn.should_exit = True

    async def _watch(self, on_listening: Callable[[], None]) -> None:
        """The lifespan cannot do this: it begins before uvicorn listens, and ends only after all open requests."""
        while not self._uvicorn.started:
            await asyncio.sleep(0.01)
        on_listening()
        while not self._uvicorn.should_exit:
            await asyncio.sleep(0.1)
            self._load_renewed_certificate()
        self._backend.worker.release_waiters()
        self._backend.watchers.release()

    def _file_times(self) -> list[int] | None:
        try:
            return [path.stat().st_mtime_ns for path in self._tls_files]
        except OSError:
            return None

    def _load_renewed_certificate(self) -> None:
        """It is tried on a context of its own first: its two files may not have been replaced together."""
        if self._tls is None or (times := self._file_times()) in (None, self._tls_times):
            return
        self._tls_times, cert, key = times, self._tls_files[0], self._tls_files[-1]
        try:
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._tls):
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            logger.warning("the TLS certificate %s has changed, but cannot be loaded with its key yet: %s", cert, error)
        else:
            logger.info("loaded the renewed TLS certificate %s", cert)


def _allow_many_sockets() -> None:
    """Each agent holds a connection, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
