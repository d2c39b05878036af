"""An agent's decision log as a table, whose rows are its outcomes."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedbandit_protocol.errors import InputError, shown

from ...tables.cells import RowError
from ...tables.records import Record, json_records

NEWEST_FORMAT = 2
_FORMATS = {str(number): number for number in range(1, NEWEST_FORMAT + 1)}
"""A log that has been through another program may have its numbers as text."""
COLUMNS = {"site": "agent", "arm": "arm", "reward": "reward", "probability": "probability"}
"""The table's keys, with the fields that they stand for."""
CONTEXT = "context."
"""What stands before a feature's name."""
_FIELDS = (b"format", b"experiment", b"agent", b"id", b"arm", b"probability")


def is_decision_log(path: Path) -> bool:
    """By its first line, as the file may have any name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(2**16)
    return first.removeprefix(BOM_UTF8).startswith(b"{") and set(re.findall(rb'"(\w+)": ?', first)).issuperset(_FIELDS)


def goal(lines: Iterable[str]) -> str | None:
    """Lines from before release 0.3.0 have none."""
    stated = json_records(text for text in lines if '"goal"' in text and text.rstrip().endswith("}"))
    return next((record["goal"] for _, record in stated if record.get("goal") in ("max", "min")), None)


def outcomes(lines: Iterable[str], wanted: Iterable[str]) -> Iterator[Record]:
    """The lines that close a decision, which alone have a reward. The agent may be writing the last line just now."""
    whole = (text for text in lines if text.endswith("\n") or text.count("{") == text.count("}"))
    # A line leaves out the features that were missing, and all lines may.
    missing = {name.removeprefix(CONTEXT): None for name in wanted if name.startswith(CONTEXT)}
    experiment, found, newest = None, False, 1
    for line, record in json_records(whole):
        if (version := _FORMATS.get(str(record.get("format", 1)).removesuffix(".0"))) is None:
            raise RowError(line, f"a decision log of format {shown(record['format'])} needs a newer fedbandit")
        experiment, newest = experiment or record.get("experiment"), max(newest, version)
        if record.get("experiment") != experiment:
            names = f"{shown(experiment)} and {shown(record.get('experiment'))}"
            raise RowError(line, f"the log mixes the experiments {names}; give each its own `decision_log`")
        if record.get("reward") is not None:
            found = True
            context = record.get("context")
            yield line, record | {"context": missing | (context if isinstance(context, dict) else {})}
    if not found:
        why = "it is of format 1, which has only the decisions"
        raise InputError(f"this decision log holds no rewards: {why if newest == 1 else 'no decision has closed yet'}")
