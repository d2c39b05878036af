"""`fedbandit check`: whether a file will work, and what its experiment will cost."""

from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from fedbandit_agent.config.site_file import read_site_file
from fedbandit_agent.secrets import secret
from fedbandit_agent.sync.client import route
from fedbandit_protocol import RELEASE
from fedbandit_protocol.errors import InputError, Problem
from fedbandit_protocol.experiment.limits import MAX_AGENTS, MAX_HORIZON
from fedbandit_protocol.experiment.parsing import check_agent_name, parse_reply
from fedbandit_protocol.messages.briefing import Briefing

from .. import options
from ..api.client import ask
from ..output import findings
from ..output.summary import show_table


def check(
    file: options.File,
    server: Annotated[
        str | None, typer.Option(envvar="FEDBANDIT_SERVER", metavar="URL", help="Compare the file with this server.")
    ] = None,
    name: Annotated[str | None, typer.Option(envvar="FEDBANDIT_NAME", help="Check it as this agent's file.")] = None,
    agents: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_AGENTS, metavar="N", help="Where any may join: estimate for this many agents."),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_HORIZON, metavar="N", help="Where the file has none: estimate for these rounds."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(envvar="FEDBANDIT_POLICY", metavar="MODULE:CLASS", help="With --name: the agent's own policy."),
    ] = None,
    token: options.Token = None,
    ca: options.Ca = None,
) -> None:
    """Validate a file, its table and its server, and estimate the syncs and bytes. It changes nothing."""
    site = read_site_file(file)
    sites_own = name is not None or site.keys.keys() == {"name"}
    assumed = {key: value for key, value in (("agents", agents), ("horizon", horizon)) if value is not None}
    if sites_own and assumed:
        raise InputError("a site's file gets no estimate; give the whole experiment's file, and leave out --name")
    query = "" if name is None else "?" + urlencode({"agent": check_agent_name(name), "release": RELEASE})

    def fetch() -> Briefing | None:
        assert server
        path = route(site.site.name, "spec") + query
        try:
            document: Any = ask(server, token or secret(site.site.token_env), ca, "GET", path)
        except Problem as problem:
            if problem.kind == "unknown-experiment" and not sites_own:
                return None
            if problem.kind == "forbidden" and name is None:
                raise InputError(f"{problem}; with an agent's token, add --name") from None
            raise
        return parse_reply(Briefing, document)

    if sites_own:
        found = findings.of_site(site, fetch() if server else None, name, policy)
    else:
        found = findings.of_experiment(file, fetch if server else None, assumed)
    show_table(f"{site.site.name}: no faults found", [], found)
