"""`fedbandit simulate`, and the options that the lab's commands share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedbandit_lab.simulation.trials import MAX_TRIALS
from fedbandit_protocol.errors import InputError

from ..api import simulation
from ..options import Figures, File, Out, Trace
from ..output.summary import show_notes

Trials = Annotated[int, typer.Option(min=1, max=MAX_TRIALS, metavar="N", help="How many independent trials.")]
Delay = Annotated[int, typer.Option(min=0, metavar="ROUNDS", help="How long a view takes to reach its agent.")]
Jobs = Annotated[
    int, typer.Option(min=-1, metavar="N", envvar="FEDBANDIT_JOBS", help="Processes to use; -1 is one for each core.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", envvar="FEDBANDIT_SCHEDULER", help="Send the trials to this Dask scheduler."),
]


def simulate(
    file: File,
    trials: Trials = 1,
    out: Out = None,
    trace: Trace = False,
    delay: Delay = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    figures: Figures = "png",
) -> None:
    """Play an experiment in this process, with the agents' own code, and estimate its bytes."""
    if trace and out is None:
        raise InputError("--trace needs --out, the folder for decisions.csv")
    with working(f"Simulating {trials:,} trial{'s' * (trials > 1)}"):
        result = simulation.simulate(
            file, trials, trace=trace, delay=delay, jobs=jobs, scheduler=scheduler, out=out, figures=figures
        )
    result._summary().show()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show_notes([record.getMessage()])


@contextmanager
def working(task: str) -> Iterator[None]:
    """Show a clock for the work within, and its notes as they come."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn(task, markup=False), TimeElapsedColumn()
    clock = Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)
    logger, notes = logging.getLogger("fedbandit"), _Notes(logging.WARNING)
    logger.addHandler(notes)
    try:
        with clock:
            clock.add_task(task)
            yield
    finally:
        logger.removeHandler(notes)
