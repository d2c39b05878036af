"""What every plot shares: one look, means with their standard errors, and names that stay text."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError, shown

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
_DASHES = ("-", "--", "-.", ":")
_MISSING_GLYPHS = "Glyph .* missing|Matplotlib currently does not support"
FORMATS = ("png", "pdf", "svg")
_formats = ContextVar[Sequence[str]]("formats", default=("png",))


class _NotebookFigure(Figure):
    """A notebook shows it although pyplot, with its global state, has never been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=100)
        return image.getvalue()


@contextmanager
def saved_as(formats: str | Sequence[str]) -> Iterator[None]:
    """Within this, each figure is saved in these formats, given as a list or as in `png,pdf`."""
    names = formats.replace(",", " ").split() if isinstance(formats, str) else formats
    wanted = [str(name).lower().lstrip(".") for name in names]
    if not wanted or not set(wanted).issubset(FORMATS):
        raise InputError(f"figures are saved as any of {','.join(FORMATS)}; not {shown(formats)}")
    token = _formats.set(wanted)
    try:
        yield
    finally:
        _formats.reset(token)


def remove(path: Path) -> None:
    """An earlier run's figure would pass for this one's, in whatever format."""
    for name in FORMATS:
        path.with_suffix(f".{name}").unlink(missing_ok=True)


def literal(text: str, limit: int = 70) -> str:
    """A user's text for a label: cut to length, and with no `$` read as mathematics."""
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


@contextmanager
def figure(path: Path | None, title: str, rows: int = 1, columns: int = 1) -> Iterator[list[Axes]]:
    """A figure's panels, row by row. On leaving, it gets one legend for all of them.

    With a `path`, it is then saved there, with the ending of each format that is wanted.
    """
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", _MISSING_GLYPHS)
        size = (7.0, 4.4) if columns == 1 else (min(4.6 * columns, 11.5), 3.2 * rows + 0.9)
        canvas = _NotebookFigure(figsize=size, layout="constrained")
        panels = list(canvas.subplots(rows, columns, squeeze=False).flat)
        canvas.suptitle(literal(title, 130))
        yield panels
        series = {line.get_gid(): line for panel in panels for line in panel.lines if line.get_gid()}
        if len(series) > 1:
            labels = [literal(str(label), 45) for label in series]
            canvas.legend(series.values(), labels, loc="outside lower center", ncols=min(len(labels), 2 + columns))
        if path is not None:
            remove(path)
            for name in _formats.get():
                canvas.savefig(path.with_suffix(f".{name}"), dpi=100)


def figure_of(panel: Axes) -> Figure:
    assert isinstance(panel.figure, Figure)
    return panel.figure


def mean_and_error(values: Array) -> tuple[Array, Array]:
    """Over trials, the first axis. One trial has an error of 0."""
    return values.mean(0), values.std(0, ddof=min(1, len(values) - 1)) / math.sqrt(len(values))


def curve(panel: Axes, x: Sequence[float] | Array, values: Array, label: str, series: int = 0) -> None:
    """The mean of (trials, points) values, in a band of one standard error."""
    mean, error = mean_and_error(values)
    marker = "os^D"[series % 4] if len(x) < 12 else None
    panel.plot(x, mean, color=colour(series), linestyle=_DASHES[series % 4], marker=marker, markersize=4, gid=label)
    panel.fill_between(np.asarray(x), mean - error, mean + error, color=colour(series), alpha=0.2, linewidth=0)


def label(panel: Axes, x: str, y: str, title: str = "", log: str = "") -> None:
    """Name the axes, once the panel is drawn. `log` names those, "x" or "y", that take a logarithmic scale."""
    panel.set(xlabel=x, ylabel=y, title=title)
    for name, axis, text, extent in (
        ("x", panel.xaxis, x, panel.dataLim.x1),
        ("y", panel.yaxis, y, panel.dataLim.y1),
    ):
        if name in log and extent > 0:
            panel.set(**{f"{name}scale": "log"})
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            axis.set_minor_formatter(NullFormatter())
        in_bytes = text.lower().startswith("bytes")
        axis.set_major_formatter(EngFormatter("B") if in_bytes else FuncFormatter(lambda value, _: f"{value:,.10g}"))
