"""`drain`: have a sidecar report all that it holds, before it stops for good."""

from contextlib import closing
from typing import Annotated

import typer

from fedbandit_agent.secrets import secret
from fedbandit_agent.sync.client import call
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.errors import FedbanditError

_LONGEST_WAIT = 1e6


def drain(
    sidecar: Annotated[str, typer.Argument(metavar="URL", help="The sidecar's address.")],
    wait: Annotated[
        float | None,
        typer.Option(
            min=0, max=_LONGEST_WAIT, metavar="SECONDS", help="Then close windows early.", show_default="a window"
        ),
    ] = None,
) -> None:
    """Have a sidecar stop deciding, and report its open decisions once they close. It takes FEDBANDIT_LISTEN_TOKEN."""
    with closing(Connection(sidecar, secret("FEDBANDIT_LISTEN_TOKEN"), headers={})) as link:
        found = call(link, "POST", "/v1/drain", {"wait": wait}, seconds=(_LONGEST_WAIT if wait is None else wait) + 60)
    for name, result in found.items():
        typer.echo(
            f"{name!r}: {result['closed_early']:,} windows closed early, {result['left']:,} rewards left at the site"
        )
    if unreported := [name for name, result in found.items() if not result["reported"]]:
        raise FedbanditError(
            f"{unreported[0]!r} could not be reported, as its server is away; keep the sidecar running"
        )
