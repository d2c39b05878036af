"""The papers' six policies against regrets that other implementations gave. It exits with 1 if any is missed.

python -m benchmarks.reference_regrets [--means upworthy_100_rates.csv] [--only TEXT] [--jobs 2]

A regret is met if ours lies within three combined standard errors of it, and one without noise if within 0.01.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fedbandit_agent.sources.synthetic import Gaussian
from fedbandit_lab.results.result import Result, standard_error
from fedbandit_lab.simulation.trials import Plan, simulate_each, spread_over
from fedbandit_lab.studies.instances import AGENTS, FAST, HORIZON, MODELS, partial_observation, sites_differ
from fedbandit_lab.studies.rates import read_rates
from fedbandit_protocol.experiment.sections import AgentSpec
from fedbandit_protocol.experiment.spec import Spec

SEED = 1
PERSONAL_MEANS = [
    [1, 0, 0, 0, 0.9, 0.4, 0.35, 0.35, 0.5],
    [0, 1, 0, 0, 0.3, 0.9, 0.35, 0.3, 0.5],
    [0, 0, 1, 0, 0.35, 0.35, 0.9, 0.3, 0.5],
    [0, 0, 0, 1, 0.4, 0.3, 0.35, 0.9, 0.5],
]


class Reference(NamedTuple):
    label: str
    plan: Plan
    trials: int
    regret: float
    error: float | None
    """Where none is known, it is taken to be the same as ours."""
    opening: bool = True
    """Whether it counts the pulls of round 0."""


def sites_that_differ() -> Iterator[Reference]:
    """From independent prototypes; each pair is for Models 1 and 2."""

    def both(label: str, policy: dict[str, Any], horizon: int, *figures: tuple[float, float | None]) -> list[Reference]:
        return [
            Reference(f"{label}, {model}", sites_differ(centres, policy, horizon, SEED), 100, *figure)
            for (model, centres), figure in zip(MODELS.items(), figures, strict=True)
        ]

    ours, phased = {"name": "feducb-ue"}, {"name": "pf-ucb", "phase_length": 5}
    yield from both("feducb-ue", ours, HORIZON, (1586, 31), (2171, 55))
    yield from both("feducb-ue, scale 0.5", ours | {"scale": 0.5}, HORIZON, (649, 98), (866, 66))
    uneven = [AgentSpec(name=str(i), gap=1 if i < FAST else 25) for i in range(AGENTS)]
    for found in both("feducb-ue, ten agents at gap 25", ours, HORIZON, (1230, 48), (1476, 79)):
        yield found._replace(plan=replace(found.plan, spec=found.plan.spec.model_copy(update={"agents": uneven})))
    for label, policy, first, second in (
        ("feducb-ue", ours, 1212, 1638),
        ("gossip-ucb", {"name": "gossip-ucb"}, 42049, 42082),
        ("pf-ucb, c = 4", phased | {"c": 4}, 2915, 4937),
        ("pf-ucb, c = 1", phased | {"c": 1}, 1343, 1585),
    ):
        for found in both(f"{label}, 10,000 rounds", policy, 10_000, (first, None), (second, None)):
            yield found._replace(opening=False)


def partial_observations(rates: Sequence[float] | None) -> Iterator[Reference]:
    """From an independent prototype, with 20 trials."""
    table = [
        ("uniform, gap 5", 5, None, False, [(11995, 616), (15718, 524), (33593, 752)]),
        ("uniform, gap 25", 25, None, False, [(11018, 603), (16751, 619), (58507, 2079)]),
        ("uniform, gap 25, worst", 25, None, True, [(12096, 286), (13069, 284), (95095, 975)]),
    ]
    if rates is not None:
        table.append(("Upworthy, gap 5", 5, rates, False, [(22021, 19), (22021, 19), (21473, 110)]))
    for label, gap, pool, worst, figures in table:
        for policy, figure in zip(("aae-lcb", "aae-aae", "co-ucb"), figures, strict=True):
            plan = partial_observation(policy, gap, HORIZON, SEED, pool, worst)
            yield Reference(f"{policy}, {label}", plan, 20, *figure)


def personalised() -> Iterator[Reference]:
    """From the code of PF-UCB's authors (ShenGroup/PF_MAB): one run with no noise, or ten with it."""
    for noise, a, regret, error in (
        (0, 0, 20760.3, 0),
        (0, 0.2, 13568.88, 0),
        (0, 0.5, 29159.48125, 0),
        (0, 1, 7415.5, 0),
        (1, 0.2, 14248, 845),
        (1, 1, 7378, 179),
    ):
        keys = {"name": "personalised", "arms": 9, "agents": 4, "horizon": 10**6, "seed": SEED}
        spec = Spec.model_validate(keys | {"policy": {"name": "pf-ucb", "personalization": a}})
        plan = Plan(spec, Gaussian(kind="gaussian", means=PERSONAL_MEANS, noise=noise), metered=False)
        yield Reference(f"pf-ucb, personalization {a}, noise {noise}", plan, 40 if noise else 1, regret, error)


def judge(reference: Reference, result: Result) -> bool:
    regrets = result.regrets[:, -1] - (0 if reference.opening else result.regrets[:, 0])
    mean, error = regrets.mean(), standard_error(regrets)
    if error is None:
        met = abs(mean - reference.regret) <= 0.01
        cells = f"{mean:,.3f}", f"{reference.regret:,.3f}", f"{abs(mean - reference.regret):.3f}"
    else:
        errors = (mean - reference.regret) / math.hypot(error, reference.error or error)
        met = abs(errors) <= 3
        stated = f"{reference.regret:,}" + (f" ± {reference.error:,}" if reference.error else "")
        cells = f"{mean:,.0f} ± {error:,.0f}", stated, f"{errors:+.1f} errors"
    print(
        f"{reference.label:<42} {cells[0]:>16} {cells[1]:>16} {cells[2]:>12}  {'met' if met else 'MISSED'}", flush=True
    )
    return bool(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--means", type=Path, help="the 100 Upworthy click rates; without them, those rows are left out"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="just the rows whose label holds this")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    rates = None if options.means is None else read_rates(options.means)
    references = [*personalised(), *sites_that_differ(), *partial_observations(rates)]
    if not (references := [reference for reference in references if options.only in reference.label]):
        parser.error(f"no label holds {options.only!r}")
    print(f"{'':<42} {'ours':>16} {'reference':>16} {'off by':>12}")
    with spread_over(options.jobs):
        met = [judge(reference, *simulate_each([reference.plan], range(reference.trials))) for reference in references]
    print(f"{sum(met)} of {len(met)} met")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
