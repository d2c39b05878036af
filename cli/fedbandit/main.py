"""The `fedbandit` command."""

import atexit
import gc
import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedbandit_protocol.errors import FedbanditError

from .commands import agent, check, init
from .commands.lab import compare, reproduce, run, simulate
from .commands.server import manage, serve, status, token, transfer


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fedbandit {version('fedbandit')}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(name="fedbandit", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def _root(
        _: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
        ] = False,
    ) -> None:
        """Federated multi-armed bandits: sites decide locally and share only counts and means."""

    for module in (agent, check, compare, init, manage, reproduce, run, serve, simulate, status, token, transfer):
        module.register(app)
    return app


def main() -> None:
    # The arrays are small, and a pool of BLAS threads in each of many agents only costs memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nearly all objects are imported code, which the collector would walk often at the start and once more at the end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # it is None where the command was started with it closed
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="fedbandit")
    except (FedbanditError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
