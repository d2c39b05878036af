"""`fedbandit reproduce`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedbandit_lab.simulation.trials import MAX_TRIALS
from fedbandit_lab.studies.rates import read_rates
from fedbandit_protocol.errors import InputError

from ..api.results import at_work
from ..options import Figures
from ..output.summary import say, show_table
from .simulate import Jobs, Scheduler, working


def reproduce(
    paper: Annotated[Literal["feducb-ue", "aae-lcb"], typer.Argument(help="The paper, by its policy's name.")],
    quick: Annotated[bool, typer.Option("--quick", help="Few rounds and trials, in under a minute.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write figures and numbers here.", show_default="results/PAPER")
    ] = None,
    means: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="aae-lcb: real rates, as a CSV with `rate`, or `clicks` and `impressions`."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=2, max=MAX_TRIALS, metavar="N", help="Trials.", show_default="the paper's")
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(min=100, max=10**6, metavar="N", help="Rounds.", show_default="the paper's")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**62, metavar="N", help="The seed of the trials.")] = 1,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    figures: Figures = "png",
) -> None:
    """Redo a paper's experiments, draw its figures, and judge its claims."""
    from fedbandit_lab.studies import aae_lcb, claims, feducb_ue  # they load matplotlib

    if means is not None and paper != "aae-lcb":
        raise InputError("--means is for aae-lcb; the other paper's rewards are synthetic")
    rates = None if means is None else read_rates(means)
    study, out = aae_lcb if paper == "aae-lcb" else feducb_ue, out or Path("results", paper)
    size = study.QUICK if quick else study.FULL
    size = replace(size, horizon=horizon or size.horizon, trials=trials or size.trials, seed=seed)
    tell = partial(typer.echo, err=True)
    with at_work([], jobs, scheduler, out, figures), working(f"Reproducing {paper}"):
        findings = study.reproduce(size, out, tell) if rates is None else aae_lcb.reproduce(size, out, tell, rates)
    if size.horizon < study.FULL.horizon or size.trials < study.FULL.trials:
        findings.notes.append("This run is smaller than the paper's, so its verdicts are not verdicts on the paper.")
    findings.write(out)
    show_table(findings.title, claims.HEADER, findings.claims)
    for note in [*findings.notes, claims.RULE, f"Figures and numbers are in {out}"]:
        say(note)
