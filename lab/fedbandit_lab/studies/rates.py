"""Reading real success rates for a study's arms."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedbandit_agent.tables import delimited
from fedbandit_agent.tables.cells import Batch, RowError
from fedbandit_agent.tables.numbers import Numbers
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError

from .instances import LOCAL_ARMS

_COLUMNS = (["clicks", "impressions"], ["rate"], ["mean"])
_FORMS = "a table with a column `rate` or `mean`, or columns `clicks` and `impressions`; or one rate on each line"
_MAX_BYTES = 16 * 2**20
_FEWEST = 2 * LOCAL_ARMS
"""In the worst case, each agent takes its arms from one half of them."""


def read_rates(path: Path) -> list[float]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES // 2**20} MiB")
        return _rates(io.StringIO(data.decode("utf-8-sig"), newline=""))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except RowError as error:
        cause = re.sub(r"[;:] (see \[source|under \[source|where there is no).*", "", str(error))
        raise InputError(
            f"{path}, line {error.line}: {cause.replace('the reward', 'the value')}; give {_FORMS}"
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _rates(file: io.StringIO) -> list[float]:
    header = _header(file)
    batches = list(delimited.batches(file, header))
    lines = np.array([line for batch in batches for line in batch.lines])
    columns = np.array([_column(batches, i, header, lines) for i in range(len(header.places))])
    given = ~np.isnan(columns).all(0)
    if (partly := given & np.isnan(columns).any(0)).any():
        raise RowError(int(lines[partly][0]), "the row lacks its clicks or its impressions")
    with np.errstate(all="ignore"):
        rates = columns[0] / columns[1] if len(columns) == 2 else columns[0]
    if (wrong := given & ~((rates >= 0) & (rates <= 1))).any():
        raise RowError(int(lines[wrong][0]), f"a rate lies between 0 and 1, not {rates[wrong][0]:g}")
    if given.sum() < _FEWEST:
        raise InputError(f"the study needs at least {_FEWEST} rates, not {given.sum()}")
    if (totals := (columns > 0).all(0) & np.isclose(2 * columns, np.nansum(columns, 1, keepdims=True)).all(0)).any():
        raise InputError(f"line {lines[totals][0]} is the total of the others, and no arm; remove it")
    found: list[float] = rates[given].tolist()
    return found


def _header(file: io.StringIO) -> delimited.Header:
    for wanted in _COLUMNS:
        with suppress(InputError, RowError):
            return delimited.read_header(file, wanted, delimited.DELIMITERS)
        file.seek(0)
    return delimited.Header(0, "\t", ["rate"], [0])


def _column(batches: list[Batch], place: int, header: delimited.Header, lines: Array) -> Array:
    whole = Batch([[cell for batch in batches for cell in batch.columns[place]]], lines)
    return Numbers(None, "," if header.delimiter == ";" else ".", lambda: [whole], {0: "reward"}).read(whole, 0)
