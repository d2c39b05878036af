"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fedbandit_agent.secrets import secret

DEFAULT_SERVER = "http://127.0.0.1:8000"
DEFAULT_DB = "sqlite:///fedbandit.db"

File = Annotated[Path, typer.Argument(metavar="FILE", help="An experiment file.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results and plots here.")]
Figures = Annotated[str, typer.Option(metavar="FORMATS", help="Save the plots as any of png,pdf,svg.")]
Trace = Annotated[bool, typer.Option("--trace", help="With --out: write every decision to decisions.csv.")]
Server = Annotated[str, typer.Option(envvar="FEDBANDIT_SERVER", metavar="URL", help="The server's address.")]
Token = Annotated[
    str | None,
    typer.Option(
        envvar="FEDBANDIT_TOKEN", help="The token to show the server; or name a file in FEDBANDIT_TOKEN_FILE."
    ),
]
Ca = Annotated[
    Path | None,
    typer.Option(envvar="FEDBANDIT_CA", metavar="FILE", help="Trust this CA certificate for the server's TLS."),
]
Db = Annotated[
    str | None,
    typer.Option(
        envvar="FEDBANDIT_DB",
        metavar="URL",
        help="sqlite:///path or postgresql://...; or name a file in FEDBANDIT_DB_FILE.",
        show_default=DEFAULT_DB,
    ),
]
Plain = Annotated[
    bool, typer.Option("--plain", envvar="FEDBANDIT_PLAIN", help="Sync in plain JSON, not in the compact form.")
]
ExperimentName = Annotated[str, typer.Argument(metavar="NAME", help="The experiment.")]
Quiet = Annotated[bool, typer.Option("--quiet", envvar="FEDBANDIT_QUIET", help="Log only warnings and errors.")]
LogJson = Annotated[bool, typer.Option("--log-json", envvar="FEDBANDIT_LOG_JSON", help="Log one JSON object a line.")]
Insecure = Annotated[
    bool, typer.Option("--insecure", envvar="FEDBANDIT_INSECURE", help="Listen beyond loopback without a token.")
]


def database_url(given: str | None) -> str:
    return given or secret("FEDBANDIT_DB") or DEFAULT_DB
