"""`fedbandit compare`."""

from typing import Annotated, Any

import typer

from fedbandit_agent.config.toml_file import setting_of
from fedbandit_protocol.errors import InputError, shown

from ..api import comparison
from ..options import Figures, File, Out
from .simulate import Delay, Jobs, Scheduler, Trials, working


def compare(
    context: typer.Context,
    file: File,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="P...", help="The policies, each with any settings: thompson feducb-ue,scale=0.5,every=20"
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES", help="Vary any key of the file, as in sync.growth=1.1,1.5,3. It may be repeated."
        ),
    ] = None,
    trials: Trials = 20,
    objective: Annotated[
        str | None, typer.Option(help="traffic, sites, pooled or personal.", metavar="NAME", show_default="the file's")
    ] = None,
    out: Out = None,
    delay: Delay = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    figures: Figures = "png",
) -> None:
    """Simulate several policies, or several values of a key, on the same instances, and score them alike."""
    if context.args and not policy:
        raise InputError(f"what is {shown(context.args[0])}? Policies follow --policy, and --sweep takes KEY=1,2,3")
    swept = dict(map(_values_of, sweep or []))
    if len(swept) < len(sweep or []):
        raise InputError("--sweep names a key twice; give all its values at once, as in sync.growth=1.1,1.5,3")
    with working("Comparing"):
        result = comparison.compare(
            file,
            [*(policy or []), *context.args],
            trials,
            sweep=swept,
            objective=objective,
            delay=delay,
            jobs=jobs,
            scheduler=scheduler,
            out=out,
            figures=figures,
        )
    result._summary().show()


def _values_of(pair: str) -> tuple[str, list[Any]]:
    """Values are as in a file, so they may be lists; but text needs no quotation marks."""
    key, _ = setting_of(pair)
    text = pair.partition("=")[2]
    values = setting_of(f"key=[{text}]")[1]
    return key, values if isinstance(values, list) else [setting_of(f"key={each}")[1] for each in text.split(",")]
