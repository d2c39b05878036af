"""The experiments of "Cooperative Stochastic Bandits with Asynchronous Agents and Constrained Feedback"
(Yang, Chen, Pasteris, Hajiesmaili, Lui and Towsley)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.sections import SyncSpec

from ..results.result import Result, final_regrets, over_time
from ..simulation.trials import Plan, simulate_each
from .claims import Claim, Findings, Size, Tell, below
from .figures import Panel, write_figure, write_regrets
from .instances import AGENTS, ARMS, FAST, HORIZON, partial_observation

FULL, QUICK = Size(HORIZON, 20), Size(2_000, 4)

_OURS, _AAE, _UCB = _POLICIES = ("aae-lcb", "aae-aae", "co-ucb")
_RATIOS = (5, 10, 15, 20, 25)
_LOW, _HIGH = _RATIOS[0], _RATIOS[-1]
_RATIO_LABEL = "Rate of fast agents / rate of slow agents"
_DELAYED_SYNC = SyncSpec(mode="lockstep", every=10)
"""The simulator keeps every report whose view is under way, which would be thousands at one sync a round."""

Grid = dict[str, dict[int, Result]]
"""Outcomes by policy, and then by rate ratio or delay."""
Measure = Callable[[Result], Array]


def reproduce(size: Size, out: Path, tell: Tell, rates: Sequence[float] | None = None) -> Findings:
    def plan(policy: str, ratio: int, worst: bool = False) -> Plan:
        return partial_observation(policy, ratio, size.horizon, size.seed, rates, worst)

    def play(what: str, plans: dict[int, Plan]) -> dict[int, Result]:
        tell(what)
        return dict(zip(plans, simulate_each(list(plans.values()), range(size.trials)), strict=True))

    average = {p: play(f"Figure 1: {p}", {ratio: plan(p, ratio) for ratio in _RATIOS}) for p in _POLICIES}
    worst = {p: play(f"Figure 2: {p}", {ratio: plan(p, ratio, True) for ratio in _RATIOS[::2]}) for p in (_OURS, _AAE)}
    prompt = plan(_OURS, _LOW)
    prompt = replace(prompt, spec=prompt.spec.model_copy(update={"sync": _DELAYED_SYNC}))
    delays = [0, size.horizon // 100, size.horizon // 30, size.horizon // 10]
    delayed = {_OURS: play("Regret against delay", {delay: replace(prompt, delay=delay) for delay in delays})}

    means = "uniform means" if rates is None else "given means"
    _write_figures(out, f"({means}; {size.trials} trials ± one standard error)", average, worst, delayed)
    settings = (("ratio {}", average), ("ratio {}, worst case", worst), (f"ratio {_LOW}, delay {{}}", delayed))
    write_regrets(
        out, {(name.format(x), p): result for name, grid in settings for p in grid for x, result in grid[p].items()}
    )
    data = (
        "The paper's click data is not available, so the arms' means are uniform in (0, 1); --means takes real rates."
        if rates is None
        else f"Each trial draws {min(ARMS, len(rates))} of the {len(rates):,} given rates, which lie between "
        f"{min(rates):.3g} and {max(rates):.3g}."
    )
    title = "Cooperative Stochastic Bandits with Asynchronous Agents and Constrained Feedback"
    notes = [f"{size.trials} trials of {size.horizon:,} rounds with seed {size.seed}.", data]
    return Findings(title, notes, _claims(average, worst))


def _per_agent(agents: slice, result: Result) -> Array:
    assert result.agent_regrets is not None
    regrets: Array = result.agent_regrets[:, agents].mean(-1)
    return regrets


_anyone, _fast, _slow = (partial(_per_agent, agents) for agents in (slice(AGENTS), slice(FAST), slice(FAST, AGENTS)))


def _write_figures(out: Path, note: str, average: Grid, worst: Grid, delayed: Grid) -> None:
    def across(title: str, grid: Grid, measure: Measure, unit: str, x_label: str = _RATIO_LABEL) -> Panel:
        curves = {p: (list(row), np.stack([*map(measure, row.values())], axis=-1)) for p, row in grid.items()}
        return Panel(title, x_label, f"Regret, {unit}", curves)

    def in_time(letter: str, ratio: int) -> Panel:
        curves = {policy: over_time(row[ratio]) for policy, row in average.items()}
        return Panel(f"({letter}) Over time, at ratio {ratio}", "Round", "Regret, all agents", curves)

    panels = [
        across("(a) Total", average, final_regrets, "all agents"),
        across("(b) The average agent", average, _anyone, "per agent"),
        in_time("c", _LOW),
        in_time("d", _HIGH),
        across("(e) Fast agents", average, _fast, "per agent"),
        across("(f) Slow agents", average, _slow, "per agent"),
    ]
    write_figure(out, "figure1", f"Ten fast and ten slow agents {note}", panels)
    panel = across("Fast agents observe the better half of the arms", worst, final_regrets, "all agents")
    write_figure(out, "figure2", f"The worst case {note}", [panel])
    title = f"{_OURS} at ratio {_LOW}, syncing every {_DELAYED_SYNC.every} rounds"
    panel = across(title, delayed, final_regrets, "all agents", "Delay of views, in rounds")
    write_figure(out, "delay", f"Regret against delay {note}", [panel])


def _claims(average: Grid, worst: Grid) -> list[Claim]:
    def at_every_ratio(first: str, others: Sequence[str], measure: Measure) -> dict[str, tuple[Array, Array]]:
        return {
            f"ratio {ratio}" + f", {other}" * (len(others) > 1): (measure(result), measure(average[other][ratio]))
            for other in others
            for ratio, result in average[first].items()
        }

    def ends(policy: str, measure: Measure = final_regrets) -> tuple[Array, Array]:
        return measure(average[policy][_LOW]), measure(average[policy][_HIGH])

    def lead(grid: Grid, other: str, ratio: int) -> Array:
        ahead: Array = final_regrets(grid[other][ratio]) - final_regrets(grid[_OURS][ratio])
        return ahead

    span, others = f"from ratio {_LOW} to {_HIGH}", [_AAE, _UCB]
    return [
        below(f"{_OURS} has less regret than {_UCB} at every ratio", at_every_ratio(_OURS, [_UCB], final_regrets)),
        below(f"{_OURS} has less regret than {_AAE} at every ratio", at_every_ratio(_OURS, [_AAE], final_regrets)),
        below(
            f"{_AAE} is only slightly worse than {_OURS} (at most 25% more regret)",
            at_every_ratio(_AAE, [_OURS], final_regrets),
            factor=1.25,
        ),
        below(
            f"{_OURS} holds up as slow agents slow down (at most 25% more regret at ratio {_HIGH} than at {_LOW})",
            {"": ends(_OURS)[::-1]},
            factor=1.25,
        ),
        below(f"{_UCB}'s regret grows {span}", {"": ends(_UCB)}),
        below(
            f"{_OURS}'s lead over {_UCB} grows {span}", {"": (lead(average, _UCB, _LOW), lead(average, _UCB, _HIGH))}
        ),
        below(f"Slow agents hurt {_UCB}'s fast agents, whose regret grows {span}", {"": ends(_UCB, _fast)}),
        below(f"Fast agents have least regret under {_OURS} at every ratio", at_every_ratio(_OURS, others, _fast)),
        below(f"Slow agents have least regret under {_OURS} at every ratio", at_every_ratio(_OURS, others, _slow)),
        below(
            f"Worst case: {_OURS} has less regret than {_AAE} at ratio {_HIGH}",
            {"": (final_regrets(worst[_OURS][_HIGH]), final_regrets(worst[_AAE][_HIGH]))},
        ),
        below(f"Worst case: that lead grows {span}", {"": (lead(worst, _AAE, _LOW), lead(worst, _AAE, _HIGH))}),
    ]
