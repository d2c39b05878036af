"""`create`, `revise` and `delete`: experiments on a running server."""

from typing import Annotated

import typer

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_agent.config.toml_file import setting_of
from fedbandit_agent.sync.client import route
from fedbandit_protocol.errors import InputError, listed
from fedbandit_protocol.experiment.times import duration

from .. import options
from ..api.client import ask
from ..output.summary import show_notes

_Names = list[str] | None


def create(
    file: options.File,
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Create a file's experiment on a running server. The same again is fine."""
    experiment = load_experiment(file)
    show_notes(experiment.notes)
    spec = ask(server, token, ca, "PUT", route(experiment.spec.name), experiment.spec.document())["spec"]
    typer.echo(f"{spec['name']!r} is on the server, at revision {spec['revision']}")


def revise(
    name: options.ExperimentName,
    add_arm: Annotated[_Names, typer.Option(metavar="ARM", help="Add an arm, or bring a retired one back.")] = None,
    retire_arm: Annotated[_Names, typer.Option(metavar="ARM", help="Choose this arm no more.")] = None,
    pause_arm: Annotated[_Names, typer.Option(metavar="ARM", help="Do not choose this arm for now.")] = None,
    resume_arm: Annotated[_Names, typer.Option(metavar="ARM", help="Choose a paused arm again.")] = None,
    admit_agent: Annotated[_Names, typer.Option(metavar="AGENT", help="Let this agent take part.")] = None,
    remove_agent: Annotated[_Names, typer.Option(metavar="AGENT", help="Leave this agent's reports out.")] = None,
    fold_agent: Annotated[_Names, typer.Option(metavar="AGENT", help="Keep its rewards, and free its place.")] = None,
    fold_absent: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fold every agent that has been silent so long, such as 7d.")
    ] = None,
    finish: Annotated[str | None, typer.Option(metavar="ARM", help="Have every agent choose this arm.")] = None,
    reopen: Annotated[bool, typer.Option("--reopen", help="Undo a finish.")] = False,
    revert: Annotated[int | None, typer.Option(min=1, metavar="N", help="Go back to revision N's settings.")] = None,
    settings: Annotated[
        _Names,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as policy.floor=0.05. No value leaves the key out."),
    ] = None,
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Change a live experiment, keeping what it has learned. Agents follow at their next sync, or at once if they
    watch."""
    change = {
        "add_arms": add_arm,
        "retire_arms": retire_arm,
        "pause_arms": pause_arm,
        "resume_arms": resume_arm,
        "admit_agents": admit_agent,
        "remove_agents": remove_agent,
        "fold_agents": fold_agent,
        "fold_absent": None if fold_absent is None else duration(fold_absent),
        "finish": finish,
        "reopen": reopen or None,
        "revert": revert,
        "set": settings and dict(map(setting_of, settings)),
    }
    change = {key: value for key, value in change.items() if value is not None}
    if not change:
        raise InputError("say what to change, such as --pause-arm, --set or --finish; --help lists all")
    revised = ask(server, token, ca, "POST", route(name, "revisions"), change)
    spec, paused = revised["spec"], revised["spec"].get("paused", [])
    out = {*spec["retired"], *paused}
    playing = [spec["finished"]] if spec.get("finished") else [arm for arm in spec["arms"] if arm not in out]
    typer.echo(
        f"{name!r} is at revision {spec['revision']}; in play: {listed(playing)}"
        + f"; paused: {listed(paused)}" * bool(paused)
    )


def delete(
    name: options.ExperimentName,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    server: options.Server = options.DEFAULT_SERVER,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Remove an experiment from a server, with its reports, history and tokens."""
    if not yes:
        typer.confirm(f"Remove {name!r} and all its reports from {server}?", abort=True)
    ask(server, token, ca, "DELETE", route(name))
    typer.echo(f"{name!r} is removed")
