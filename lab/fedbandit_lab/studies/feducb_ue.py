"""The experiments of "Federated Multi-Armed Bandit via Uncoordinated Exploration" (Yan, Xiao, Chen and Tajer)."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from fedbandit_protocol.arrays import Array

from ..results.result import Result, final_regrets, over_time
from ..simulation.trials import simulate_each
from .claims import Claim, Findings, Size, Tell, below
from .conjecture import study_conjecture
from .figures import Panel, write_figure, write_regrets
from .instances import HORIZON, MODELS, sites_differ

FULL, QUICK = Size(HORIZON, 100), Size(2_000, 10)

_OURS = "feducb-ue"
_PF_UCB = {"name": "pf-ucb", "phase_length": 5}
_THEORETICAL: dict[str, dict[str, Any]] = {
    _OURS: {"name": _OURS},
    "gossip-ucb": {"name": "gossip-ucb"},
    "pf-ucb, c = 1": _PF_UCB | {"c": 1},
    "pf-ucb, c = 4": _PF_UCB | {"c": 4},
}
# c = 4 is c = 1 at twice the scale, so one search serves both.
_GRIDS = {
    _OURS: [0.25, 0.35, 0.5, 0.7, 1.0],
    "gossip-ucb": [0.01, 0.02, 0.04, 0.08, 0.16],
    "pf-ucb, c = 1": [0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0],
}
_TUNING_SHARE = 0.4
"""Trials at each point of the search, per trial of the scoring."""


def reproduce(size: Size, out: Path, tell: Tell) -> Findings:
    tuning = Size(size.horizon, max(2, math.ceil(_TUNING_SHARE * size.trials)), size.seed + 1)
    notes = [
        f"{size.trials} trials of {size.horizon:,} rounds with seed {size.seed}. Thresholds were searched on "
        f"{tuning.trials} other trials, with seed {tuning.seed}. Regret includes the opening pulls."
    ]
    tell("Figure 2: the conjecture")
    claims = study_conjecture(size, out)
    searches = []
    results: dict[tuple[str, str], Result] = {}
    for number, model in enumerate(MODELS, 3):
        tell(f"{model}: searching the thresholds")
        search = {label: _search(model, label, tuning) for label in _GRIDS}
        curves = {label: (_GRIDS[label], regrets) for label, regrets in search.items()}
        searches.append(Panel(model, "scale: the factor on the theoretical radius", "Regret", curves, "xy"))
        scales = {label: _GRIDS[label][regrets.mean(0).argmin()] for label, regrets in search.items()}
        notes.append(f"{model}, best scales: {'; '.join(_chosen(*pair) for pair in scales.items())}.")

        tell(f"Figure {number}: {model}")
        theoretical = _play(model, _THEORETICAL, size)
        tuned = _play(model, {label: _THEORETICAL[label] | {"scale": scale} for label, scale in scales.items()}, size)
        title = f"{model}: average regret ({size.trials} trials ± one standard error)"
        panels = [_panel("(a) Theoretical thresholds", theoretical), _panel("(b) Tuned thresholds", tuned)]
        write_figure(out, f"figure{number}", title, panels)
        claims += _claims(model, theoretical, tuned)
        for thresholds, found in (("theoretical", theoretical), ("tuned", tuned)):
            results |= {(f"{model}, {thresholds}", label): result for label, result in found.items()}
    write_figure(out, "tuning", f"The search for thresholds ({tuning.trials} trials ± one standard error)", searches)
    write_regrets(out, results)
    return Findings("Federated Multi-Armed Bandit via Uncoordinated Exploration", notes, claims)


def _play(model: str, policies: dict[str, dict[str, Any]], size: Size) -> dict[str, Result]:
    plans = [sites_differ(MODELS[model], policy, size.horizon, size.seed) for policy in policies.values()]
    return dict(zip(policies, simulate_each(plans, range(size.trials)), strict=True))


def _search(model: str, label: str, size: Size) -> Array:
    """Regret by trial and point of the grid."""
    results = _play(model, {str(scale): _THEORETICAL[label] | {"scale": scale} for scale in _GRIDS[label]}, size)
    return np.stack([final_regrets(result) for result in results.values()], axis=-1)


def _chosen(label: str, scale: float) -> str:
    at_edge = scale in (_GRIDS[label][0], _GRIDS[label][-1])
    return f"{scale:g} for {label}" + " (an end of its grid)" * at_edge


def _panel(title: str, results: dict[str, Result]) -> Panel:
    curves = {}
    for label, result in results.items():
        rounds, regrets = over_time(result)
        curves[label] = rounds[1:], regrets[:, 1:] / rounds[1:]
    return Panel(title, "Round t", "Regret / t, all agents", curves, "xy")


def _claims(model: str, theoretical: dict[str, Result], tuned: dict[str, Result]) -> list[Claim]:
    claims = [
        below(
            f"{model}, {thresholds}: {_OURS} has less regret than {label}",
            {"": (final_regrets(results[_OURS]), final_regrets(result))},
        )
        for thresholds, results in (("theoretical", theoretical), ("tuned", tuned))
        for label, result in results.items()
        if label != _OURS
    ]
    text = f"{model}: {_OURS}'s theoretical threshold almost matches the tuned one (at most 25% more regret)"
    return [*claims, below(text, {"": (final_regrets(theoretical[_OURS]), final_regrets(tuned[_OURS]))}, factor=1.25)]
