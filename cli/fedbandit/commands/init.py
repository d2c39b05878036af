"""`fedbandit init`: a first experiment file."""

import json
import shlex
from pathlib import Path
from string import Template
from typing import Annotated, Literal

import typer

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import check_experiment_name

_TEMPLATES = Path(__file__).parents[1] / "templates"
_NEXT = {
    "live": ["serve {}", "agent {} --name berlin --listen 127.0.0.1:8100"],
    "route": ["serve {}", "agent {} --name eu-1 --site eu --listen 127.0.0.1:8100"],
    "probe": ["serve {}", "agent {} --name berlin"],
    "replay": ["simulate {}"],
    "simulation": ["simulate {}"],
}


def init(
    file: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The file to write, whose name becomes the experiment's.")
    ] = Path("experiment.toml"),
    use: Annotated[
        Literal["live", "route", "probe", "replay", "simulation"],
        typer.Option(
            help="live: applications ask for decisions. route: they ask where to send each request. "
            "probe: agents time URLs. replay: rewards come from a log. simulation: rewards are made up."
        ),
    ] = "live",
) -> None:
    """Write a short, commented experiment file. It never overwrites one."""
    if file.suffix.lower() != ".toml":
        raise InputError("give a file's name that ends in .toml, such as buttons.toml")
    name, table = check_experiment_name(file.stem), file.with_suffix(".csv")
    # A JSON string is a TOML string too.
    values = {key: json.dumps(text, ensure_ascii=False) for key, text in (("name", name), ("table", table.name))}
    if not _write_new(file, Template((_TEMPLATES / f"{use}.toml").read_text("utf-8")).substitute(values)):
        raise InputError(f"{file} exists already; choose another name")
    sample = use == "replay" and _write_new(table, (_TEMPLATES / "replay.csv").read_text("utf-8"))
    typer.echo(f"Wrote {file}{f', and a sample table in {table}' if sample else ''}. Edit it, and then:")
    word = shlex.quote(f"./{file}" if str(file).startswith("-") else str(file))
    for step in ("check {}", *_NEXT[use]):
        typer.echo(f"  fedbandit {step.format(word)}")


def _write_new(path: Path, text: str) -> bool:
    """False if the path is taken."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return True
