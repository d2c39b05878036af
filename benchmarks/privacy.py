"""Measure and audit `[privacy]`, print tables for docs/measurements.md, and draw its plot.

python -m benchmarks.privacy [SECTION...] [--trials N] [--seed S]
"""

from pathlib import Path

import numpy as np

from fedbandit_lab.results import plots
from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import in_parallel
from tests.support import audit as auditing
from tests.support.privacy_cases import like_sites_draw_a_warning, private

from .tables import Bench, Table, main, summary

_PLOT = Path(__file__).parents[1] / "docs" / "images" / "regret-epsilon.png"


def audit(bench: Bench) -> Table:
    runs = 10 * bench.trials
    yield f"ε is at least, where it is {auditing.EPSILON:g}; {runs:,} runs of each sequence", *auditing.FORMS
    faults = [None, *auditing.FAULTS]
    found = in_parallel(auditing.epsilon_at_least, [(runs, fault, form) for fault in faults for form in auditing.FORMS])
    for fault in faults:
        yield fault or "the agent as it is", *(f"{next(found):.2f}" for _ in auditing.FORMS)


def regret(bench: Bench) -> Table:
    yield "ε", "Regret"
    epsilons, regrets = (None, 4, 2, 1, 0.5, 0.25), []
    for epsilon in epsilons:
        regrets.append(final_regrets(bench.run(private(np.linspace(0.02, 0.11, 10), epsilon, seed=bench.seed))))
        yield epsilon or "no privacy", summary(regrets[-1])
    with plots.figure(_PLOT, "Twenty sites, ten arms from 2% to 11%, 30,000 rounds") as (panel,):
        plots.curve(panel, epsilons[1:], np.array(regrets[1:]).T, "private")
        panel.axhline(regrets[0].mean(), color=plots.colour(1), linestyle=":", gid="no privacy")
        plots.label(panel, "ε (smaller is more private)", "Regret, all agents", f"{bench.trials} trials", "x")
        panel.set_xticks(epsilons[1:], map(str, epsilons[1:]))


def verdict(bench: Bench) -> Table:
    yield "Ten sites, five arms, floor 0.1", "ε", "True winner", "False winner", "Median decisions"
    for name, rates, trials in (
        ("all 0.05", [0.05] * 5, 5),
        ("all 0.5", [0.5] * 5, 5),
        ("0.55 against 0.5", [0.55, *[0.5] * 4], 1),
    ):
        for epsilon in (1, 0.5) if trials > 1 else (None, 1, 0.5):
            plan = private(rates, epsilon, agents=10, horizon=20_000, policy={"floor": 0.1}, seed=bench.seed)
            right, wrong, when = bench.run(plan, trials * bench.trials).document()["winners"].values()
            yield name, epsilon or "none", f"{right:.1%}", f"{wrong:.1%}", f"{when:,}" if when else ""


def like_sites(bench: Bench) -> Table:
    seeds = range(10**6 * bench.seed, 10**6 * bench.seed + 20 * bench.trials)
    yield "Runs", "With a warning that a site is out of line"
    yield len(seeds), f"{np.mean([*map(like_sites_draw_a_warning, seeds)]):.2%}"


if __name__ == "__main__":
    main(__doc__, (audit, regret, verdict, like_sites), trials=100, seed=16)
