"""Loading code that is not ours: a user's own, which the server may never name, and the libraries of an extra."""

import pkgutil
import sys
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb

from fedbandit_protocol.errors import InputError


def load_object(name: str, folder: Path | None = None) -> object:
    """The module may be installed, lie in `folder` (the experiment file's), or lie in the working directory."""
    for place in (folder, Path.cwd()):
        if place is not None and str(place.resolve()) not in sys.path:
            sys.path.append(str(place.resolve()))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise InputError(f"cannot load {name!r}: {described(error, name.partition(':')[0])}") from error


def described(error: Exception, module: str) -> str:
    """The error, after the file and line at which it left the user's module, or the package that holds that."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    package = module.partition(".")[0]
    places = [
        f"{frame.f_code.co_filename}, line {line}: "
        for frame, line in walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return f"{''.join(places[-1:])}{type(error).__name__}: {error}"


def need_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f'{purpose} needs the extra "{extra}": in a clone of fedbandit, pip install ".[{extra}]"')
