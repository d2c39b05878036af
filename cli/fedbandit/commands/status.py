"""`fedbandit status`: how a server's experiments stand."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from fedbandit_agent.errors import Unreachable
from fedbandit_agent.sync.client import route
from fedbandit_lab.results.csvfile import write_csv
from fedbandit_protocol.errors import FedbanditError, InputError
from fedbandit_protocol.experiment.parsing import check_experiment_name

from .. import options
from ..api.client import ask
from ..output import status_pages

_Document = dict[str, Any]
_Poll = tuple[_Document, FedbanditError | None]
_TABLES = {"arms": status_pages.arm_rows, "agents": status_pages.agent_rows, "groups": status_pages.group_rows}
_PAUSE = 1.0
"""Seconds between polls of a followed experiment."""


def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The experiment; left out, list all.")] = None,
    server: options.Server = options.DEFAULT_SERVER,
    as_json: Annotated[bool, typer.Option("--json", help="Print the server's whole document.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a whole table as CSV.")] = False,
    table: Annotated[
        Literal["arms", "agents", "groups"] | None,
        typer.Option(help="With NAME and --csv: which table.", show_default="arms"),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep it up to date, until Ctrl-C.")] = False,
    rows: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Show this many arms and agents.")] = 20,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Add the figures since then: such as 24h, or an RFC 3339 time.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="And only until then.")] = None,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Show an experiment's verdict, estimates, agents and traffic, or list a server's experiments."""
    if as_csv and (as_json or follow):
        raise InputError(f"--csv prints one table once, so it does not go with {'--json' if as_json else '--follow'}")
    if table and not (as_csv and name is not None):
        raise InputError("--table chooses what --csv prints of one experiment, so it needs NAME and --csv")
    path = "/v1/experiments" if name is None else route(check_experiment_name(name))
    query = {key: value for key, value in (("since", since), ("until", until)) if value is not None}
    if query and name is None:
        raise InputError("--since and --until give one experiment's figures, so they need NAME")
    if name is not None and not as_json and table != "agents":
        query["agents"] = str(rows)
    path += f"?{urlencode(query)}" * bool(query)

    def fetch() -> Any:
        return ask(server, token, ca, "GET", path)

    def page(document: _Document) -> RenderableType:
        return status_pages.list_page(document) if name is None else status_pages.experiment_page(document, rows)

    def show(document: _Document) -> None:
        if as_json:
            typer.echo(json.dumps(document))
        else:
            Console().print(page(document))

    if as_csv:
        rows_of = _TABLES[table or "arms"]
        write_csv(sys.stdout, *(status_pages.experiment_rows if name is None else rows_of)(fetch()))
    elif not follow:
        show(fetch())
    else:
        with suppress(KeyboardInterrupt):
            if as_json or not Console().is_terminal:
                _print_changes(_poll(fetch), show)
            else:
                _redraw(_poll(fetch), page)


def _poll(fetch: Callable[[], _Document]) -> Iterator[_Poll]:
    """The newest document, again and again, with the reason whenever a server that has answered is away."""
    document, error = fetch(), None
    while True:
        yield document, error
        time.sleep(_PAUSE)
        try:
            document, error = fetch(), None
        except Unreachable as away:
            error = away


def _print_changes(polls: Iterator[_Poll], show: Callable[[_Document], None]) -> None:
    last, away = None, False
    for document, error in polls:
        if error and not away:
            typer.echo(f"warning: {error}; trying again", err=True)
        if (timeless := document | {"time": None}) != last:
            show(document)
        last, away = timeless, error is not None


def _redraw(polls: Iterator[_Poll], page: Callable[[_Document], RenderableType]) -> None:
    with Live(auto_refresh=False) as live:
        for document, error in polls:
            trouble = [Text(f"warning: {error}; trying again", style="bold")] if error else []
            live.update(Group(*trouble, page(document)), refresh=True)
