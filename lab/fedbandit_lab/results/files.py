"""What `--out` gets from a run or a simulation."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

from . import plots
from .csvfile import write_csv
from .result import Result

_SHOWN_ARMS = 20


def write_results(result: Result, out: Path) -> None:
    """Write result.json, curves.csv, the plots, and decisions.csv if there is a trace."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "decisions.csv").unlink(missing_ok=True)  # An earlier run's would pass for this one's.
    write_json(out / "result.json", result.document())
    write_csv(out / "curves.csv", ["round", "regret", "bytes"], curve_rows(result))
    if result.trace is not None:
        write_csv(out / "decisions.csv", ["t", "agent", "arm", "reward"], _trace_rows(result.spec, result.trace))
    for name, plot in PLOTS.items():
        plots.remove(out / name)
        plot(result, out / name)


def write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def curve_rows(result: Result) -> Iterator[tuple[int, float | None, int | None]]:
    """Round, regret and bytes at each checkpoint, as means per trial."""
    for i, t in enumerate(result.rounds):
        regret = None if result.regrets is None else float(result.regrets[:, i].mean())
        yield t, regret, None if result.bytes is None else round(float(result.bytes[..., i].sum(1).mean()))


def _trace_rows(spec: Spec, trace: Array) -> Iterator[tuple[int, str, str, float]]:
    agents = [agent.name for agent in spec.agents or []]
    for start in range(0, len(trace), 65_536):
        for t, agent, arm, reward in trace[start : start + 65_536].tolist():
            yield t, agents[agent], spec.arms[arm], reward


def _title(result: Result) -> str:
    return f"{result.spec.name}: {result.spec.policy_name}"


def _plot_regret(result: Result, path: Path | None) -> Figure | None:
    if result.regrets is None:
        return None
    trials = len(result.decisions)
    with plots.figure(path, _title(result)) as (panel,):
        plots.curve(panel, result.rounds, result.regrets, "regret")
        note = f"Mean of {trials:,} trials ± one standard error" if trials > 1 else ""
        plots.label(panel, "Round", "Regret, all agents", note)
    return plots.figure_of(panel)


def _plot_bytes(result: Result, path: Path | None) -> Figure | None:
    if result.bytes is None:
        return None
    with plots.figure(path, _title(result)) as (panel,):
        for i, direction in enumerate(("up, to the server", "down, to the agents")):
            plots.curve(panel, result.rounds, result.bytes[:, i].mean(0, keepdims=True), direction, i)
        plots.label(panel, "Round", "Bytes, all agents", "Measured" if result.measured else "Estimated")
    return plots.figure_of(panel)


def _plot_estimates(result: Result, path: Path | None) -> Figure | None:
    spec, verdict = result.spec, result.verdicts[0]
    estimates, intervals = np.array(verdict["estimates"], dtype=float), verdict["intervals"]
    arms = [arm for arm in np.argsort(-spec.reward.sign * estimates)[:_SHOWN_ARMS] if np.isfinite(estimates[arm])]
    if not arms:
        return None
    with plots.figure(path, _title(result)) as (panel,):
        for row, arm in enumerate(arms):
            if None not in intervals[arm]:
                panel.hlines(row, *intervals[arm], color=plots.colour(0))
        panel.plot(estimates[arms], range(len(arms)), "o", color=plots.colour(0))
        which = f"The best {len(arms)} of {len(spec.arms):,} arms" if len(arms) < len(spec.arms) else "All arms"
        which += " in the first trial" if len(result.decisions) > 1 else ""
        plots.label(panel, f"Estimated reward (objective: {spec.objective}), and its interval if it has one", "", which)
        panel.set_yticks(range(len(arms)), [plots.literal(spec.arms[arm], 28) for arm in arms])
        panel.invert_yaxis()
    return plots.figure_of(panel)


PLOTS = {"regret": _plot_regret, "bytes": _plot_bytes, "estimates": _plot_estimates}
"""Each gives None where the result has nothing for it to show."""
