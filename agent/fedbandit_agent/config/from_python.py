"""An experiment as Python code gives it: a file's path, or a dict that may hold arrays, data frames and classes."""

import inspect
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from fedbandit_protocol.errors import InputError, shown

from ..policies import BUILT_IN, Policy
from ..tables.records import is_frame
from .site_file import SiteFile, read_site_file, site_file_of

Given = str | PathLike[str] | Mapping[str, Any]
_DICT = Path("the experiment")
"""What stands for a dict in messages. Its folder is the working directory."""
_COLUMNS = ("site", "arm", "reward", "count", "probability")


def site_file_from(given: Given) -> SiteFile:
    if isinstance(given, str | PathLike):
        return read_site_file(Path(given))
    if not isinstance(given, Mapping):
        raise InputError(f"an experiment is a file's path or a dict of its keys, not a {type(given).__name__}")
    keys, own = {"name": "experiment"} | plain(given), None
    if "policy" in keys:
        keys["policy"], own = policy_table(keys["policy"])
    if "source" in keys:
        keys["source"] = _source_table(keys["source"])
    return site_file_of(_DICT, "", keys, own)


def plain(value: Any) -> Any:
    """The value as TOML would give it: lists for tuples and arrays, text for paths, and no key whose value is None."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items() if each is not None}
    if hasattr(value, "tolist") and not is_frame(value) and not isinstance(value, type):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple | range):
        return [plain(each) for each in value]
    return fspath(value) if isinstance(value, PathLike) else value


def policy_table(policy: object) -> tuple[dict[str, Any], type[Policy] | None]:
    """`[policy]` and the user's class, from a name, a class, an instance, or a table whose `name` is any of these."""
    table = policy if isinstance(policy, dict) else {"name": policy}
    named = table.get("name")
    if isinstance(named, Policy):
        table, named = named.model_dump(exclude_unset=True) | table, type(named)
    if not isinstance(named, type):
        return table, None
    if not issubclass(named, Policy) or inspect.isabstract(named):
        raise InputError(
            f"{shown(named.__name__)} must be a subclass of fedbandit.Policy with a `probabilities` method"
        )
    if named in BUILT_IN.values():
        return table | {"name": named.name}, None
    return table | {"name": f"{named.__module__}:{named.__qualname__}"}, named


def _source_table(source: Any) -> Any:
    """A bare data frame names its columns as the keys are named."""
    if is_frame(source):
        return {"kind": "table", "data": source} | {key: key for key in _COLUMNS if key in source.columns}
    if isinstance(source, dict) and any(is_frame(source.get(key)) for key in ("data", "path")):
        return {"kind": "table"} | source
    return source
