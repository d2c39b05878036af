"""`fedbandit simulate`, and the options that the lab's commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedbandit_agent.config.site_file import blaming, load_experiment
from fedbandit_lab.simulation import trials as lab
from fedbandit_lab.simulation.trials import spread_over
from fedbandit_protocol.errors import InputError

from ...options import File, Out, Trace
from ...output.summary import show_notes, show_result

MAX_TRIALS = 100_000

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
) -> None:
    """Play an experiment in this process, with the agents' own code, and estimate its bytes."""
    if trace and out is None:
        raise InputError("--trace needs --out, the folder for decisions.csv")
    experiment = load_experiment(file)
    plan = lab.Plan.of(experiment, delay)
    with blaming(file, experiment.file.text):
        show_notes([*experiment.notes, *plan.check()])
    with parallel_with_progress(f"Simulating {trials:,} trial{'s' * (trials > 1)}", out, jobs, scheduler):
        result = lab.simulate(plan, range(trials), trace)
    show_result(result)
    if out is not None:
        from fedbandit_lab.results.files import write_results  # it loads matplotlib

        write_results(result, out)


@contextmanager
def parallel_with_progress(task: str, out: Path | None, jobs: int, scheduler: str | None) -> Iterator[None]:
    """Spread the work within and show a clock for it. `out` is made first, so that no work is lost to a bad path."""
    if jobs == 0:
        raise InputError("--jobs takes 1 or more, or -1 for one process for each core")
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn(task, markup=False), TimeElapsedColumn()
    clock = Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)
    with spread_over(jobs, scheduler), clock:
        clock.add_task(task)
        yield
