"""`fedbandit serve`: the server."""

import logging
import math
import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from fedbandit_agent.secrets import secret
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_server.app import create_app
from fedbandit_server.jobs.service import Service
from fedbandit_server.operations import spec_files
from fedbandit_server.serving import HttpServer
from fedbandit_server.settings import ADMIN_TOKEN, Settings
from fedbandit_server.storage.database import open_database
from fedbandit_server.web.webhook import WEBHOOK_SECRET, Webhook

from ..listening import address_of, bind
from ..options import Db, Insecure, LogJson, Quiet, database_url
from ..output import logs

logger = logging.getLogger(__name__)


def serve(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Experiments to create, or to revise as edited.")
    ] = None,
    host: Annotated[str, typer.Option(envvar="FEDBANDIT_HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="FEDBANDIT_PORT", help="The port; 0 takes any free one.")] = 8000,
    db: Db = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(envvar="FEDBANDIT_TLS_CERT", metavar="FILE", help="Serve HTTPS with this certificate chain."),
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(envvar="FEDBANDIT_TLS_KEY", metavar="FILE", help="Its private key, unless in the same file."),
    ] = None,
    root_path: Annotated[
        str, typer.Option(envvar="FEDBANDIT_ROOT_PATH", metavar="/PREFIX", help="Also answer under this path prefix.")
    ] = "",
    sync_rate: Annotated[
        float, typer.Option(envvar="FEDBANDIT_SYNC_RATE", help="Live syncs a second for each agent; 0 for no limit.")
    ] = Settings.sync_rate,
    sync_burst: Annotated[
        int, typer.Option(envvar="FEDBANDIT_SYNC_BURST", min=1, max=10**9, help="Syncs that may come at once.")
    ] = Settings.sync_burst,
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Post each event here.", show_default="FEDBANDIT_WEBHOOK"),
    ] = None,
    insecure: Insecure = False,
    log_json: LogJson = False,
    quiet: Quiet = False,
    wait: Annotated[float, typer.Option(hidden=True)] = Settings.wait,
    until_stdin_closes: Annotated[bool, typer.Option("--until-stdin-closes", hidden=True)] = False,
) -> None:
    """Run the server. With FEDBANDIT_ADMIN_TOKEN (or FEDBANDIT_ADMIN_TOKEN_FILE) set, requests need tokens."""
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    if not (sync_rate == 0 or 1e-6 <= sync_rate < math.inf):
        raise InputError(f"--sync-rate is a positive number, or 0 for no limit, not {sync_rate}")
    logs.configure(log_json, quiet)
    token = secret(ADMIN_TOKEN)
    settings = Settings(token, sync_rate, sync_burst, wait, f"/{root_path.strip('/')}".rstrip("/"), insecure)
    url = webhook or secret("FEDBANDIT_WEBHOOK")
    receiver = Webhook.checked(url, secret(WEBHOOK_SECRET)) if url else None
    specs: dict[Path, Spec] = {}
    for path in files or []:
        from fedbandit_agent.config.site_file import load_experiment  # a server without files is spared it

        experiment = load_experiment(path)
        for other, spec in specs.items():
            if spec.name == experiment.spec.name and spec != experiment.spec:
                raise InputError(f"{path}: the experiment {spec.name!r} exists with another spec in {other}")
        specs[path] = experiment.spec
        for note in experiment.notes:
            logger.warning("%s: %s", path, note)
        del experiment  # It may hold a large table.

    with bind(host, port, guarded=token is not None, insecure=insecure, token_variable=ADMIN_TOKEN) as listener:
        line = f"Listening on {address_of(listener, 'https' if tls_cert else 'http')}"
        with open_database(database_url(db)) as engine:
            service = Service(engine)
            server = HttpServer(create_app(service, settings, receiver), tls_cert, tls_key)
            for path, spec in specs.items():
                for reason in service.call(spec.name, spec_files.apply, spec):
                    logger.warning("%s: the experiment goes on as the server has it: %s", path, reason)

            def stop_with_stdin() -> None:
                while os.read(0, 4096):
                    pass
                server.stop()

            if until_stdin_closes:
                threading.Thread(target=stop_with_stdin, daemon=True).start()
            for number in (signal.SIGINT, signal.SIGTERM):  # The default handlers would not let it exit with 0.
                signal.signal(number, lambda *_: server.stop())
            server.run(listener, lambda: print(line, flush=True))
