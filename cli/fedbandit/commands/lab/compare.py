"""`fedbandit compare`."""

from typing import Annotated, Any

import typer
from rich.filesize import decimal

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_lab.simulation.trials import simulate_each

from ...options import File, Out
from ...output.summary import amount, say, show_notes, show_table
from .simulate import Delay, Jobs, Scheduler, Trials, parallel_with_progress


def compare(
    context: typer.Context,
    file: File,
    policy: Annotated[
        list[str],
        typer.Option(
            metavar="P...", help="The policies, each with any settings: thompson feducb-ue,scale=0.5,every=20"
        ),
    ],
    trials: Trials = 20,
    objective: Annotated[
        str | None, typer.Option(help="traffic, sites, pooled or personal.", metavar="NAME", show_default="the file's")
    ] = None,
    out: Out = None,
    delay: Delay = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
) -> None:
    """Simulate several policies on the same instances, and score them under one objective."""
    from fedbandit_lab.simulation.comparison import plans_for, standings, write_comparison  # it loads matplotlib

    experiment = load_experiment(file)
    plans = plans_for(experiment, [*policy, *context.args], objective, delay)
    show_notes([*experiment.notes, *(note for plan in plans.values() for note in plan.check())])
    with parallel_with_progress(f"Comparing {len(plans)} policies", out, jobs, scheduler):
        results = dict(zip(plans, simulate_each(list(plans.values()), range(trials)), strict=True))
    rows = standings(results)
    heading = f"{experiment.spec.name}: objective {rows[0]['objective']}, means of {trials:,} trials ± standard error"
    show_table(heading, ["policy", "schedule", "regret", "worst", "syncs", "bytes"], map(_cells, rows))
    if any(row["policy"].startswith("thompson") and row["schedule"].startswith("every") for row in rows):
        say("thompson syncs far less on its own schedule: --policy thompson,growth=1.2")
    if out is not None:
        write_comparison(results, out)


def _cells(row: dict[str, Any]) -> list[str]:
    regret = amount(row["regret"]) + ("" if row["regret_se"] is None else f" ± {amount(row['regret_se'])}")
    size = "-" if row["bytes_up"] is None else decimal(round(row["bytes_up"] + row["bytes_down"]))
    return [row["policy"], row["schedule"], regret, amount(row["regret_worst"]), f"{row['syncs']:,.0f}", size]
