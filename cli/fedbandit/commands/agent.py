"""`agent`: one site, which pulls its sources or serves decisions."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedbandit_agent.config.agreement import check_agreement
from fedbandit_agent.config.site_file import SiteFile, blaming, read_site_file
from fedbandit_agent.errors import StateError
from fedbandit_agent.local_experiment import SiteOptions
from fedbandit_agent.policies import load_policy_class
from fedbandit_agent.pulling.puller import Puller
from fedbandit_agent.secrets import secret
from fedbandit_agent.site.setup import Setup
from fedbandit_agent.storage.state import State, file_stem
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import check_agent_name

from .. import options
from ..listening import address_of, bind
from ..output import logs

_DEFAULT_STATE = Path("fedbandit-state")


def agent(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One file for each experiment.")],
    name: Annotated[str, typer.Option(envvar="FEDBANDIT_NAME", help="This agent's name.")],
    server: options.Server = options.DEFAULT_SERVER,
    site: Annotated[
        str | None,
        typer.Option(envvar="FEDBANDIT_SITE", help="Agents of one site count as one.", show_default="the agent's name"),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(
            envvar="FEDBANDIT_STATE",
            metavar="DIR",
            help="Keep state here, and resume from it. With --listen, by default under fedbandit-state/.",
        ),
    ] = None,
    no_state: Annotated[
        bool,
        typer.Option(
            "--no-state", envvar="FEDBANDIT_NO_STATE", help="Keep none: a crash then loses what has not been reported."
        ),
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(envvar="FEDBANDIT_LISTEN", metavar="HOST:PORT", help="Serve decisions here, as a sidecar."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(envvar="FEDBANDIT_POLICY", metavar="MODULE:CLASS", help="Load your own policy class."),
    ] = None,
    stay: Annotated[
        bool, typer.Option("--stay", envvar="FEDBANDIT_STAY", help="At the horizon, wait for a signal and do not exit.")
    ] = False,
    token: options.Token = None,
    ca: options.Ca = None,
    plain: options.Plain = False,
    insecure: options.Insecure = False,
    log_json: options.LogJson = False,
    quiet: options.Quiet = False,
) -> None:
    """Run one site: pull each file's source or, with --listen, serve decisions and take rewards."""
    logs.configure(log_json, quiet)
    check_agent_name(name)
    check_agent_name(site or name)
    sites = [read_site_file(path) for path in files]
    experiment, times = Counter(file.site.name for file in sites).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} files name the experiment {experiment!r}")

    def setup(file: SiteFile) -> Setup:
        own = load_policy_class(policy, file.path.parent) if policy else file.own_policy()
        link = Connection(server, token or secret(file.site.token_env), ca)
        own_say = SiteOptions(
            own, file.site.min_batch, file.site.max_open, listen is not None, file.epsilon, site or None
        )
        log = file.path.parent / file.site.decision_log if file.site.decision_log and listen is not None else None
        with blaming(file.path, file.text):
            for feed in file.feeds:
                feed.prepare(file.path.parent)
        kept = None if no_state else _state(state, name, file.site.name, by_default=listen is not None)
        return Setup(file.site.name, name, link, kept, own_say, plain, partial(check_agreement, file), log, file.feeds)

    if listen is None:
        for file in sites:
            if file.source is None:
                raise InputError(f"{file.path} has no [source] to pull; to serve decisions, add --listen HOST:PORT")
            if file.feeds:
                raise InputError(f"{file.path}: [[feeds]] reward the decisions of a sidecar; add --listen HOST:PORT")
        _pull([(file, setup(file)) for file in sites], stay)
    else:
        from fedbandit_agent.sidecar.app import LISTEN_TOKEN  # an agent that pulls is spared FastAPI
        from fedbandit_agent.sidecar.process import serve

        listen_token, (host, port) = secret(LISTEN_TOKEN), _address(listen)
        with bind(
            host, port, guarded=listen_token is not None, insecure=insecure, token_variable=LISTEN_TOKEN
        ) as listener:
            announce = partial(typer.echo, f"Serving decisions on {address_of(listener)}")
            serve([partial(setup, file) for file in sites], listener, listen_token, insecure, announce)


def _state(folder: Path | None, agent: str, experiment: str, by_default: bool) -> State | None:
    if folder is not None or not by_default:
        return None if folder is None else State(folder, experiment)
    try:
        return State(_DEFAULT_STATE / file_stem(agent), experiment, is_default=True)
    except StateError as error:
        raise StateError(f"{error}. --state DIR names another folder, and --no-state keeps none") from None


def _pull(sites: list[tuple[SiteFile, Setup]], stay: bool) -> None:
    pullers = [Puller(setup) for _, setup in sites]
    signals: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: signals.append(number))
    with ThreadPoolExecutor(len(sites)) as threads:
        futures = [threads.submit(puller.pull, file) for puller, (file, _) in zip(pullers, sites, strict=True)]
        while (so_far := wait(futures, timeout=0.1)).not_done:
            if signals or any(future.exception() for future in so_far.done):
                for puller in pullers:
                    puller.stop()
    for future, puller in zip(futures, pullers, strict=True):
        future.result()
        site, traffic = puller.site, puller.site.session.traffic()
        if site.joined:
            typer.echo(
                f"{site.setup.experiment}: {site.experiment.decider.decided:,} decisions, {traffic['syncs']:,} syncs, "
                f"{traffic['bytes_up']:,} bytes up, {traffic['bytes_down']:,} bytes down"
            )
    while stay and not signals:  # Kubernetes would start it again for ever
        time.sleep(0.1)


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        raise InputError(f"--listen takes HOST:PORT, such as 127.0.0.1:8100, not {shown(listen)}")
    return host.strip("[]") or "127.0.0.1", int(port)
