"""`token create`, `token list` and `token revoke`."""

import json
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from fedbandit_agent.sync.client import route
from fedbandit_protocol.errors import InputError

from .. import options
from ..api.client import ask
from ..output.summary import show_table

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens. These need the admin's token.")
_Experiment = Annotated[str | None, typer.Argument(metavar="[EXPERIMENT]", help="Left out: all experiments.")]


def _tokens_of(experiment: str | None) -> str:
    return "/v1/tokens" if experiment is None else route(experiment, "tokens")


@app.command()
def create(
    experiment: _Experiment = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="A token for this one agent.")] = None,
    role: Annotated[
        Literal["enrol", "read"] | None,
        typer.Option(help="enrol: agents exchange it for their own. read: for dashboards and Prometheus."),
    ] = None,
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Print a new token. The server keeps only its hash, so it cannot be shown again."""
    if (agent is None) == (role is None):
        raise InputError("give either --agent NAME, or --role enrol or read")
    if experiment is None and role != "read":
        raise InputError("name the experiment that this token is for; only a read token can be for all")
    made = ask(server, token, ca, "POST", _tokens_of(experiment), {"role": role} if role else {"agent": agent})
    typer.echo(f"created the token with the id {made['id']}", err=True)
    typer.echo(made["token"])


@app.command("list")
def list_tokens(
    experiment: _Experiment = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """List the tokens by id."""
    document = ask(server, token, ca, "GET", _tokens_of(experiment))
    if as_json:
        typer.echo(json.dumps(document, indent=2))
        return
    rows = [
        [
            *(entry["id"], entry["role"], entry["experiment"] or "(all)", entry["agent"] or ""),
            f"{datetime.fromtimestamp(entry['created'], UTC):%Y-%m-%d %H:%M}",
        ]
        for entry in document["tokens"]
    ]
    show_table(f"Tokens: {len(rows):,}", ["id", "role", "experiment", "agent", "created (UTC)"], rows)


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="From `token list`.")],
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Revoke a token."""
    if not (token_id.isascii() and token_id.isalnum()):
        raise InputError("give the token's id, as `fedbandit token list` shows it, and not the token itself")
    ask(server, token, ca, "DELETE", f"/v1/tokens/{token_id}")
    typer.echo("the token is revoked")
