"""How a command asks a server something."""

from contextlib import closing
from pathlib import Path
from typing import Any

from fedbandit_agent.secrets import secret
from fedbandit_agent.sync.client import call
from fedbandit_agent.sync.connection import Connection


def ask(server: str, token: str | None, ca: Path | None, method: str, path: str, document: object = None) -> Any:
    """One request, with no retry: someone is waiting at a terminal."""
    with closing(Connection(server, token or secret("FEDBANDIT_TOKEN"), ca)) as link:
        return call(link, method, path, document, seconds=60)
