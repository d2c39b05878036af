"""What `--out` gets from a comparison: its tables and its plots."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import plots
from .csvfile import write_csv
from .files import curve_rows, write_json
from .result import Result, final_regrets, over_time

COMPARISON_FORMAT = 1
"""The version of a comparison's `result.json`."""


@dataclass(frozen=True)
class Compared:
    results: dict[str, Result]
    """By label."""
    rows: list[dict[str, Any]]
    """The standings, in the same order."""
    swept: list[str]
    """The keys that vary, each of which has a column in `rows`."""

    def document(self) -> dict[str, Any]:
        spec = next(iter(self.results.values())).spec
        documents = [
            result.document() | {"label": label} | ({"sweep": {k: row[k] for k in self.swept}} if self.swept else {})
            for (label, result), row in zip(self.results.items(), self.rows, strict=True)
        ]
        head = {"format": COMPARISON_FORMAT, "experiment": spec.name, "objective": spec.objective}
        return head | {"trials": self.rows[0]["trials"], "policies": documents}

    @property
    def heading(self) -> str:
        objectives = ", ".join(dict.fromkeys(row["objective"] for row in self.rows))
        return f"{next(iter(self.results.values())).spec.name}: objective {objectives}"

    @property
    def title(self) -> str:
        return f"{self.heading} ({self.rows[0]['trials']:,} trials ± one standard error)"

    @property
    def least_regret(self) -> float | None:
        """The least final regret, if the others are so much larger that their axis should be logarithmic."""
        finals: list[float] = [row["regret"] for row in self.rows]
        return min(finals) if max(finals) > 10 * min(finals) > 0 else None


def write_comparison(compared: Compared, out: Path) -> None:
    """Write result.json, comparison.csv, curves.csv and the plots."""
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / "result.json", compared.document())
    write_csv(out / "comparison.csv", list(compared.rows[0]), (row.values() for row in compared.rows))
    curves = ((label, *row) for label, result in compared.results.items() for row in curve_rows(result))
    write_csv(out / "curves.csv", ["policy", "round", "regret", "bytes"], curves)
    for name, plot in PLOTS.items():
        plots.remove(out / name)
        plot(compared, out / name)


def _label_regrets(panel: Axes, compared: Compared, x: str, y: str, title: str = "", log: str = "") -> None:
    least = compared.least_regret
    plots.label(panel, x, y, title, log + "y" * (least is not None))
    if least is not None:
        panel.set_ylim(bottom=least / 10)


def _plot_regret(compared: Compared, path: Path | None) -> Figure | None:
    with plots.figure(path, compared.title) as (panel,):
        for series, (label, result) in enumerate(compared.results.items()):
            plots.curve(panel, *over_time(result), label, series)
        _label_regrets(panel, compared, "Round", "Regret, all agents")
    return plots.figure_of(panel)


def _plot_regret_against_bytes(compared: Compared, path: Path | None) -> Figure | None:
    """Each policy's path through a run, ending in a dot. One with no wire form is a level line at its final regret."""
    with plots.figure(path, compared.title) as (panel,):
        for series, (label, result) in enumerate(compared.results.items()):
            regrets, colour = over_time(result)[1], plots.colour(series)
            mean, error = plots.mean_and_error(regrets[:, -1])
            if result.bytes is None:
                panel.axhline(float(mean), color=colour, linestyle=":", gid=f"{label} (no wire form)")
            else:
                spent = result.bytes.sum(1).mean(0)
                plots.curve(panel, spent, regrets, label, series)
                panel.errorbar(spent[-1], mean, error, fmt="o", color=colour, capsize=3)
        metered = any(result.bytes is not None for result in compared.results.values())
        x, y = "Bytes so far, all agents, both ways (estimated)", "Regret so far, all agents"
        _label_regrets(panel, compared, x, y, "A dot marks the horizon", "x" * metered)
    return plots.figure_of(panel)


def _plot_sweep(compared: Compared, path: Path | None) -> Figure | None:
    """Final regret and bytes against the first swept key, with a line for each policy and value of any other key."""
    if not compared.swept:
        return None
    key, *others = compared.swept
    values = [row[key] for row in compared.rows if row[key] is not None]
    numeric = all(type(value) in (int, float) for value in values)
    names = list(dict.fromkeys(map(str, values)))
    places = sorted(set(values)) if numeric else list(range(len(names)))
    lines: dict[str, dict[float, Result]] = defaultdict(dict)
    for row, result in zip(compared.rows, compared.results.values(), strict=True):
        policy = "each policy" if key == "policy.name" else row["policy"]
        label = ", ".join([policy, *(f"{other}={row[other]}" for other in others if row[other] is not None)])
        # A policy that lacks the swept setting is a level line.
        own = places if row[key] is None else [row[key] if numeric else names.index(str(row[key]))]
        lines[label] |= dict.fromkeys(own, result)
    with plots.figure(path, compared.title, columns=2) as (regrets, sizes):
        for series, (label, results) in enumerate(lines.items()):
            x = sorted(results)
            plots.curve(regrets, x, np.stack([final_regrets(results[each]) for each in x], -1), label, series)
            plots.curve(sizes, x, np.array([[_final_bytes(results[each]) for each in x]]), label, series)
        log = "x" * (numeric and places[-1] >= 10 * places[0] > 0)
        _label_regrets(regrets, compared, plots.literal(key), "Regret, all agents", log=log)
        plots.label(sizes, plots.literal(key), "Bytes, all agents, both ways", log=log + "y")
        for panel in () if numeric else (regrets, sizes):
            panel.set_xticks(places, [plots.literal(name, 20) for name in names])
    return plots.figure_of(regrets)


def _final_bytes(result: Result) -> float:
    return np.nan if result.bytes is None else float(result.bytes[..., -1].sum(1).mean())


PLOTS = {"regret": _plot_regret, "regret_bytes": _plot_regret_against_bytes, "sweep": _plot_sweep}
