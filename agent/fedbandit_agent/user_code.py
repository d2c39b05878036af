"""Loading a user's own code, named as `module:attribute` by a local file or flag and never by the server."""

import pkgutil
import sys
from pathlib import Path

from fedbandit_protocol.errors import InputError


def load_object(name: str, folder: Path | None = None) -> object:
    """The module may be installed, lie in `folder` (the experiment file's), or lie in the working directory."""
    for place in (folder, Path.cwd()):
        if place is not None and str(place.resolve()) not in sys.path:
            sys.path.append(str(place.resolve()))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise InputError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error
