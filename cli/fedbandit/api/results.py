"""What `simulate`, `compare` and `evaluate` share: how they start their work, and how their results show."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fedbandit_agent.loading import need_extra
from fedbandit_lab.simulation.trials import spread_over
from fedbandit_protocol.errors import InputError, shown, suggestion

from ..output.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Folder = str | PathLike[str]
Formats = str | Sequence[str]
_T = TypeVar("_T")
log = logging.getLogger("fedbandit")


class Shown(ABC):
    """A result that prints as its command's table, and shows as that table in a notebook."""

    notes: list[str]
    """What the command would have noted along the way, such as rows that were skipped."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    def _with_notes(self) -> Summary:
        summary = self._summary()
        return replace(summary, remarks=[*summary.remarks, *(f"note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return self._with_notes().text()

    def _repr_html_(self) -> str:
        return self._with_notes().html()


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"`{name}` is a whole number from {least:,} to {most:,}, not {shown(value)}")
    return int(value)


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        log.warning("%s", note)


@contextmanager
def at_work(
    notes: Iterable[str], jobs: int, scheduler: str | None, out: Folder | None, figures: Formats
) -> Iterator[None]:
    """Spread the work within. `out` is made first, so that no work is lost to a bad path."""
    tell(notes)
    with saving_figures(out, figures), spread_over(jobs, scheduler):
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
        yield


def saving_figures(out: Folder | None, figures: Formats) -> AbstractContextManager[None]:
    if out is None:
        if figures != "png":
            raise InputError("--figures needs --out, the folder for them")
        return nullcontext()
    from fedbandit_lab.results.plots import saved_as  # it loads matplotlib

    return saved_as(figures)


def data_frame(data: Any) -> "DataFrame":
    need_extra("pandas", "pandas", "to_pandas()")
    from pandas import DataFrame

    return DataFrame(data)


def drawn(plots: "Mapping[str, Callable[[_T, None], Figure | None]]", kind: str, what: _T) -> "Figure":
    if kind not in plots:
        raise InputError(f"there is no plot {shown(kind)}{suggestion(kind, plots)}")
    if (figure := plots[kind](what, None)) is None:
        raise InputError(f"this result has nothing for a plot of {shown(kind)}")
    return figure
