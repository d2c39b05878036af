"""A study's figures, each with the numbers behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedbandit_protocol.arrays import Array

from ..results import plots
from ..results.csvfile import write_csv
from ..results.result import Result, final_regrets, standard_error


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, tuple[Sequence[float], Array]]
    """Each series' x, and its (trials, points) values."""
    log: str = ""


def write_figure(out: Path, name: str, title: str, panels: Sequence[Panel]) -> None:
    """Write NAME.png, and NAME.csv with every point of it. A series has one look in all panels."""
    series = list(dict.fromkeys(label for panel in panels for label in panel.curves))
    columns = min(len(panels), 2) if len(panels) != 3 else 3
    rows = []
    with plots.figure(out / f"{name}.png", title, len(panels) // columns, columns) as axes:
        for panel, drawn in zip(panels, axes, strict=True):
            for label, (x, values) in panel.curves.items():
                plots.curve(drawn, x, values, label, series.index(label))
                points = zip(x, *plots.mean_and_error(values), strict=True)
                rows += [(panel.title, label, *point) for point in points]
            plots.label(drawn, panel.x_label, panel.y_label, panel.title, panel.log)
            if "y" not in panel.log:
                drawn.set_ylim(0, 1.05 * drawn.dataLim.y1 or 1)
    write_csv(out / f"{name}.csv", ["panel", "series", "x", "mean", "standard_error"], rows)


def write_regrets(out: Path, results: Mapping[tuple[str, str], Result]) -> None:
    """Write regrets.csv: the end of each simulation, by setting and policy."""
    rows = []
    for key, result in results.items():
        regrets, talk = final_regrets(result), (result.syncs.mean(), result.observations.mean())
        rows.append([*key, len(regrets), regrets.mean(), standard_error(regrets), regrets.max(), *talk])
    header = ["setting", "policy", "trials", "regret", "regret_se", "regret_worst", "syncs", "observations"]
    write_csv(out / "regrets.csv", header, rows)
