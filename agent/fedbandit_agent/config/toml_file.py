"""Reading a TOML file, and finding the line of a key in it."""

import io
import json
import re
import tomllib
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedbandit_protocol.errors import InputError, Location, shown
from fedbandit_protocol.experiment.limits import MAX_SPEC_BYTES

_HEADER = r"(?P<header>\[++[ \t]*+(?P<table>[A-Za-z_][\w.-]*+)[ \t]*+\]++)"
_KEY = r"""(?P<key>(?:[\w-]++\.)*+["']?(?P<name>[\w-]++)["']?)[ \t]*+="""
_STATEMENT = re.compile(rf"(?m)^[ \t]*+(?:{_HEADER}|{_KEY})")
_HEADER_OFFSET = "header offset"


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    """The file's text, and its keys."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
        if len(data) > MAX_SPEC_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_SPEC_BYTES // 2**20} MiB")
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} cannot be read as TOML: {error}{_syntax_hint(str(error), text)}") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def setting_of(pair: str) -> tuple[str, Any]:
    """From KEY=VALUE on a command line. The value is as in a file, but text needs no quotation marks; None if empty."""
    key, equals, text = map(str.strip, pair.partition("="))
    if not equals:
        raise InputError(f"a setting is written KEY=VALUE, not {shown(pair)}")
    try:
        return key, json.loads(json.dumps(tomllib.loads(f"value = {text}")["value"], allow_nan=False))
    except (ValueError, TypeError, RecursionError):
        return key, text or None


def _syntax_hint(complaint: str, text: str) -> str:
    """What people most often did, when TOML's own complaint does not say."""
    if not (place := re.search(r"line ([0-9]+), column ([0-9]+)", complaint)):
        return ""
    line, column = text.split("\n", int(place[1]))[int(place[1]) - 1], int(place[2]) - 1
    found, before = line[column : column + 1], line[:column]
    if not found.isascii() and not found.isalpha():
        return f"; there is a {unicodedata.name(found, 'special character').lower()} there: type a plain one"
    if "\\" in before:
        return "; write a path with / or put it in single quotation marks"
    if found == "," and before[-1:].isdigit():
        return "; a number has a decimal point, and no commas"
    if complaint.startswith("Invalid value") and found.isalpha():
        return "; text needs quotation marks, and true and false are lower case"
    return ""


def line_of(error: InputError, text: str) -> int | None:
    """The line of the error's location. A bare key's name has one only if the file has that key once."""
    if error.location:
        offset = _offset_of(error.location, text)
    else:
        found = [match.start() for match in _STATEMENT.finditer(text) if error.key == (match["name"] or match["table"])]
        offset = found[0] if len(found) == 1 else None
    return None if offset is None else text.count("\n", 0, offset) + 1


def _offset_of(location: Location, text: str) -> int | None:
    """Where the key is written, or else the nearest table or key that holds it.

    tomllib keeps no positions. So it is given an outline of the file, in which each key's value is its offset.
    """
    outline = []
    for match in _STATEMENT.finditer(text):
        if match["header"]:
            outline += [match["header"], f"'{_HEADER_OFFSET}' = {match.start()}"]
        elif match["name"] in location:
            outline += [f"{match['key']} = {match.start()}"]
    offset: int | None = None
    with suppress(LookupError, TypeError, tomllib.TOMLDecodeError):
        value: Any = tomllib.loads("\n".join(outline))
        for step in location:
            value = value[step]
            if not isinstance(value, list):
                offset = value.get(_HEADER_OFFSET, offset) if isinstance(value, dict) else value
    return offset
