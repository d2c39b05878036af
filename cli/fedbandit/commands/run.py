"""`run` and `demo`: an experiment played by real processes."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from fedbandit_agent.config.site_file import Experiment, experiment_of, load_experiment, read_site_file, site_file_of
from fedbandit_agent.secrets import secret
from fedbandit_lab.processes.launcher import Run
from fedbandit_lab.processes.worker import RunServer
from fedbandit_protocol.errors import InputError

from .. import options
from ..api.results import saving_figures
from ..output.summary import say, show_notes, show_result
from .local_server import local_server

_DEMO = Path(__file__).parents[1] / "demo.toml"


def demo(
    out: options.Out = None,
    trace: options.Trace = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Play slowly, and keep the dashboard up until Ctrl-C.")
    ] = False,
    seconds: Annotated[
        int | None,
        typer.Option(min=1, max=86_400, metavar="N", help="With --watch: how long it plays.", show_default="60"),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65_535, help="With --watch: the dashboard's port.", show_default="any free one"),
    ] = None,
    outage: Annotated[
        bool, typer.Option("--outage", help="With --watch: the best mirror fails, and recovers.")
    ] = False,
) -> None:
    """Run a small example: a server and six agents find the best of five mirrors."""
    if watch:
        _watch(_with_outage() if outage else load_experiment(_DEMO), out, trace, seconds or 60, port or 0)
    elif (seconds, port, outage) != (None, None, False):
        raise InputError("--seconds, --port and --outage need --watch")
    else:
        run(_DEMO, out, trace)


def _with_outage() -> Experiment:
    """The last arm fails at every site for a while. The run is longer, so that it has the time to win again."""
    file = read_site_file(_DEMO)
    keys, source = file.document, file.document["source"]
    broken = [[*row[:-1], 0.1] for row in source["means"]]
    changes = [{"round": 2000, "means": broken}, {"round": 3500, "means": source["means"]}]
    reward = keys["reward"] | {"half_life": "auto"}
    keys = keys | {"horizon": 9000, "reward": reward, "source": source | {"changes": changes}}
    return experiment_of(site_file_of(file.path, file.text, keys))


def _watch(experiment: Experiment, out: Path | None, trace: bool, seconds: int, port: int) -> None:
    _prepare(out, trace)
    with suppress(KeyboardInterrupt), local_server(port) as local:
        planned = Run(experiment, seconds)
        address = local.address()
        typer.echo(f"Watch it at {address}/ (it plays for about {seconds} s)")
        play(planned, RunServer(address), out, trace, local.check)
        typer.echo(f"The run has ended. The dashboard stays at {address}/ until you press Ctrl-C.")
        local.process.wait()
        local.check()


def _prepare(out: Path | None, trace: bool) -> None:
    """Check the options that all runs share, and see to it that the children are cleared up after a signal."""
    if trace and out is None:
        raise InputError("--trace writes decisions.csv, so it needs --out")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job inherits it as ignored
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))


def run(
    file: options.File,
    out: options.Out = None,
    trace: options.Trace = False,
    server: Annotated[
        str | None, typer.Option(envvar="FEDBANDIT_SERVER", metavar="URL", help="Use this server, and start none.")
    ] = None,
    token: options.Token = None,
    ca: options.Ca = None,
    plain: options.Plain = False,
    figures: options.Figures = "png",
) -> None:
    """Play an experiment to its horizon, with a server process and one process for each agent."""
    _prepare(out, trace)
    with ExitStack() as held:
        held.enter_context(saving_figures(out, figures))
        local = None if server else held.enter_context(local_server())
        experiment = load_experiment(file)
        show_notes(experiment.notes)
        planned = Run(experiment)
        if local is None:
            target = RunServer(server or "", token or secret(experiment.file.site.token_env), ca, plain)
        else:
            target = RunServer(local.address(), plain=plain)
        play(planned, target, out, trace, local.check if local else lambda: None)


def play(planned: Run, target: RunServer, out: Path | None, trace: bool, check: Callable[[], None]) -> None:
    """Play with a progress bar, then show and write the results. `check` may raise to end the run."""
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), Progress.get_default_columns()[-1])
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("rounds", total=planned.horizon)

        def progress(t: float) -> None:
            check()
            bar.update(task, completed=t)

        result = planned.play(target, trace, progress)
    show_result(result)
    if out is not None:
        from fedbandit_lab.results.files import write_results  # it loads matplotlib

        write_results(result, out)
        say(f"The results are in {out}")
