"""`fedbandit plan`: how long an experiment will take."""

import json
from typing import Annotated

import typer

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.sections import percent

from ..api import planning
from ..options import File
from .simulate import working


def plan(
    file: File,
    baseline: Annotated[str, typer.Option(metavar="MEAN", help="Today's mean reward, such as 0.02 or 2%.")],
    lift: Annotated[str, typer.Option(metavar="PERCENT", help="How much better the best arm is, such as 20%.")],
    daily: Annotated[float, typer.Option(metavar="N", help="Decisions a day, at all sites together.")],
    power: Annotated[float, typer.Option(help="The chance of having the right winner by then.")] = 0.8,
    deviation: Annotated[float | None, typer.Option(help="For real rewards: that of one reward.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Say how many decisions and weeks a file's settings need to find a winner, and at what cost."""
    if percent(lift) is None:
        raise InputError("--lift is in percent of the baseline, and ends in %, such as 20%")
    try:
        mean = float(baseline) if percent(baseline) is None else baseline
    except ValueError:
        raise InputError("--baseline is a number such as 0.02, with a point; or a rate such as 2%") from None
    with working("Simulating"):
        found = planning.plan(file, mean, lift, daily, power, deviation)
    if as_json:
        typer.echo(json.dumps(found))
    else:
        planning.plan_summary(found, lift, power).show()
