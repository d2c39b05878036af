"""How a command asks a server something."""

from pathlib import Path
from typing import Any

from .api.client import Client


def ask(server: str, token: str | None, ca: Path | None, method: str, path: str, document: object = None) -> Any:
    """One request, with no retry: someone is waiting at a terminal."""
    return Client(server, token, ca=ca).request(method, path, document)
