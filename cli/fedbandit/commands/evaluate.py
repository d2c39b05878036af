"""`fedbandit evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..api import evaluation
from .simulate import working


def evaluate(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="An experiment file with a table, or an agent's decision log.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the estimates as JSON.")] = False,
) -> None:
    """Estimate from a log what other policies would have earned: uniform, always one arm, and the file's own."""
    with working("Evaluating"):
        result = evaluation.evaluate(file)
    if as_json:
        typer.echo(json.dumps(result.to_dict()))
    else:
        result._summary().show()
