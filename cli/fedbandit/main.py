"""The `fedbandit` command."""

import io
import os
import sys
from collections.abc import Iterable
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Annotated

import typer

from fedbandit_protocol.errors import FedbanditError

_COMMANDS = {
    "agent": "agent:agent",
    "drain": "drain:drain",
    "check": "check:check",
    "compare": "compare:compare",
    "evaluate": "evaluate:evaluate",
    "init": "init:init",
    "plan": "plan:plan",
    "create": "manage:create",
    "revise": "manage:revise",
    "delete": "manage:delete",
    "reproduce": "reproduce:reproduce",
    "demo": "run:demo",
    "run": "run:run",
    "serve": "serve:serve",
    "simulate": "simulate:simulate",
    "status": "status:status",
    "export": "transfer:export_experiments",
    "import": "transfer:import_experiments",
    "token": "token:app",
}
"""Each command's function or group, within `commands`. Only the one that runs is imported, so that each module may
import what it needs at its top, and an agent stays small.
"""
_OF_AGENTS = ("agent", "drain")
"""All that the agent's image has."""


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fedbandit {version('fedbandit')}")
        raise typer.Exit


def build_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(name="fedbandit", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def _root(
        _: Annotated[
            bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
        ] = False,
    ) -> None:
        """Federated multi-armed bandits: sites decide locally and share only counts and means."""

    for name in names:
        command = resolve_name(f"fedbandit.commands.{_COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:  # `compare` takes the names after its first --policy as extra arguments
            app.command(name, context_settings={"allow_extra_args": name == "compare"})(command)
    return app


def main() -> None:
    # The arrays are small, and a pool of BLAS threads in each of many agents only costs memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if os.environ.get("FEDBANDIT_PORT", "").startswith("tcp://"):  # Kubernetes sets it for a Service named fedbandit
        del os.environ["FEDBANDIT_PORT"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # it is None where the command was started with it closed
        sys.stdout.reconfigure(errors="backslashreplace")
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    try:
        installed = _COMMANDS if find_spec("fedbandit_server") else _OF_AGENTS
        if first in _COMMANDS and first not in installed:
            raise FedbanditError(f"the agent's image has only `agent` and `drain`; `{first}` is in the full one")
        needed = [first] if first in _COMMANDS else [] if first == "--version" else installed
        build_app(needed)(prog_name="fedbandit")
    except KeyboardInterrupt:  # while a command is being imported; from then on, Typer does the same
        sys.exit(130)
    except (FedbanditError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
