"""`fedbandit.Client`."""

from collections.abc import Mapping
from contextlib import closing
from datetime import datetime, timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fedbandit_agent.secrets import secret
from fedbandit_agent.sync.client import call, route
from fedbandit_agent.sync.connection import Connection
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import check_experiment_name

Document = dict[str, Any]
Moment = str | float | datetime | timedelta | None
"""How long ago, as "24h" or a `timedelta`; an RFC 3339 time or a `datetime`; or seconds since 1970."""


class Client:
    """A server's experiments, from Python. Each method gives its route's JSON as a dict.

    `token` defaults to the variable FEDBANDIT_TOKEN. `ca` is a CA certificate to trust, and `headers` are sent with
    each request, for a gateway. A call is tried once, on a connection of its own, so there is nothing to close. It
    raises `Unreachable` if no answer comes in `timeout` seconds, and `FedbanditError` if the server refuses.
    """

    def __init__(
        self,
        server: str,
        token: str | None = None,
        *,
        ca: str | PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        self._settings = server, token or secret("FEDBANDIT_TOKEN"), None if ca is None else fspath(ca), headers
        self._timeout = timeout

    def experiments(self) -> Document:
        """A summary of each experiment that the token opens, under the key `experiments`."""
        return self._get("/v1/experiments")

    def create(self, spec: str | PathLike[str] | Mapping[str, Any]) -> Document:
        """Create the experiment of a file, or of a dict of its keys. The same again is fine.

        The site's own keys, such as `source`, stay here.
        """
        from fedbandit_agent.config.from_python import site_file_from  # `fedbandit status` need not load the sources
        from fedbandit_agent.config.site_file import experiment_of

        if isinstance(spec, Mapping) and "name" not in spec:
            raise InputError("an experiment on a server needs a `name`")
        whole = experiment_of(site_file_from(spec)).spec
        created: Document = self.request("PUT", route(whole.name), whole.document())
        return created

    def status(self, name: str, *, since: Moment = None, until: Moment = None, agents: int | None = None) -> Document:
        """The spec, view, verdict and traffic; with `since` or `until`, that period's figures too.

        `agents` is the most agents to list.
        """
        return self._get(_route(name), since=_moment(since), until=_moment(until), agents=agents)

    def history(self, name: str, *, since: Moment = None, until: Moment = None, arms: int | None = None) -> Document:
        """Decisions, estimates, counts and traffic over time, for all arms or the best so many."""
        return self._get(_route(name, "history"), since=_moment(since), until=_moment(until), arms=arms)

    def revise(self, name: str, **change: Any) -> Document:
        """Change a live experiment, as in `revise("shop", add_arms=["c"], set={"policy.floor": 0.05})`.

        The keywords are the route's: `add_arms`, `retire_arms`, `pause_arms`, `resume_arms`, `admit_agents`,
        `remove_agents`, `fold_agents`, `fold_absent`, `finish`, `reopen`, `revert` and `set`.
        """
        revised: Document = self.request("POST", _route(name, "revisions"), change)
        return revised

    def revisions(self, name: str) -> Document:
        """Each revision, with the change that made it."""
        return self._get(_route(name, "revisions"))

    def events(self, name: str) -> Document:
        """The latest events, oldest first."""
        return self._get(_route(name, "events"))

    def delete(self, name: str) -> None:
        """Remove an experiment, with its reports, history and tokens."""
        self.request("DELETE", _route(name))

    def request(self, method: str, path: str, document: object = None) -> Any:
        """Any route, such as `request("GET", "/v1/tokens")`. `document` is sent as JSON."""
        with closing(Connection(*self._settings)) as link:
            return call(link, method, path, document, self._timeout)

    def _get(self, path: str, **query: object) -> Document:
        given = urlencode({key: value for key, value in query.items() if value is not None})
        document: Document = self.request("GET", f"{path}?{given}" if given else path)
        return document


def _route(name: str, *parts: str) -> str:
    return route(check_experiment_name(str(name)), *parts)


def _moment(moment: Moment) -> str | float | None:
    if isinstance(moment, timedelta):
        return f"{moment.total_seconds():f}s"
    return moment.isoformat() if isinstance(moment, datetime) else moment


def ask(server: str, token: str | None, ca: Path | None, method: str, path: str, document: object = None) -> Any:
    """One request, with no retry: someone is waiting at a terminal."""
    return Client(server, token, ca=ca).request(method, path, document)
