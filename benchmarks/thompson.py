"""Measure `thompson`, and print tables for docs/measurements.md.

    python -m benchmarks.thompson [SECTION...] [--data DIR] [--trials N] [--seed S]

Rows that need a data set are left out, with a note, unless `--data` holds it.
"""

import csv
from dataclasses import replace
from itertools import product

import numpy as np

from fedbandit_lab.results.result import Result
from fedbandit_lab.simulation.trials import Plan
from fedbandit_lab.studies.instances import AGENTS, HORIZON, MODELS, partial_observation
from fedbandit_protocol.arrays import Array
from tests.support import thompson_cases as cases
from tests.support.thompson_cases import BINARY, bernoulli, gaussian, paced, plan_of, simulation_of, varied
from tests.support.thompson_yardsticks import central, each_alone

from .tables import Bench, Table, main, summary

MODES = ("lockstep", "live")


def sites_differ(bench: Bench, centres: list[float], spread: float = 1.0, agents: object = AGENTS) -> Plan:
    return plan_of(gaussian(centres, spread), agents=agents, objective="sites", horizon=HORIZON, seed=bench.seed)


def as_in_the_paper(bench: Bench, plan: Plan, mode: str) -> Result:
    keys = {"policy": {"name": "feducb-ue"}, "sync": {"mode": mode, "every": 10}, "reward": {"sigma": 1.0}}
    return bench.run(varied(plan, **keys))


def for_regret_alone(plan: Plan, mode: str, **keys: object) -> Plan:
    """`thompson` as lockstep has it: it seeks no verdict, and watches for no change."""
    reward = plan.spec.document()["reward"] | {"half_life": "never"}
    return varied(plan, policy={"floor": 0}, reward=reward, sync={"mode": mode}, **keys)


def final(result: Result) -> Array:
    assert result.regrets is not None
    return result.regrets[:, -1]


def beside(ours: Array, theirs: Array) -> tuple[str, str, str]:
    return summary(ours), summary(theirs), f"{ours.mean() / theirs.mean():.3f}"


def fraction(ours: Array, theirs: Array) -> str:
    return f"{ours.mean():,.0f} = 1/{theirs.mean() / ours.mean():.0f}"


def models(bench: Bench) -> Table:
    """`feducb-ue` takes far longer, and has no long tail, so it plays a tenth of the trials."""
    yield "Sites", "Mode", "`thompson`", "`feducb-ue`", "Ratio", "Syncs", "One central learner"
    for name, centres in MODELS.items():
        plan, trials = sites_differ(bench, centres), 10 * bench.trials
        limit = summary(central(simulation_of(plan, range(trials)).truth.means(0), HORIZON, bench.seed))
        for mode in MODES:
            ours, paper = bench.run(for_regret_alone(plan, mode), trials), as_in_the_paper(bench, plan, mode)
            yield name, mode, *beside(final(ours), final(paper)), fraction(ours.syncs, paper.syncs), limit
        ours = bench.run(varied(plan, sync=cases.LIVE))
        yield name, "live, no setting", *beside(final(ours), final(paper)), fraction(ours.syncs, paper.syncs), limit


def sizes(bench: Bench) -> Table:
    yield "Agents", "Arms", "Step", "Spread", "`thompson`", "`feducb-ue`", "Ratio", "Ratio, live `traffic`"
    shapes = (5, 5, 0.2, 1.0), (50, 10, 0.2, 1.0), (10, 30, 0.05, 1.0), (20, 10, 0.05, 0.2), (20, 10, 0.2, 2.0)
    for agents, arms, step, spread in (*shapes, (20, 10, 0.2, 5.0)):
        plan = sites_differ(bench, [-step * arm for arm in range(arms)], spread, agents)
        paper = final(as_in_the_paper(bench, plan, "lockstep"))
        live = final(bench.run(for_regret_alone(plan, "live", objective="traffic")))
        yield agents, arms, step, spread, *beside(final(bench.run(plan)), paper), beside(live, paper)[-1]


def partial(bench: Bench) -> Table:
    yield "Rates, slow gap", "Mode", "`thompson`", "`aae-lcb`", "Ratio", "Syncs, against broadcasts"
    plans = {
        "Uniform, 5": partial_observation("aae-lcb", 5, HORIZON, bench.seed),
        "Uniform, 25": partial_observation("aae-lcb", 25, HORIZON, bench.seed),
        "Uniform, 25, worst": partial_observation("aae-lcb", 25, HORIZON, bench.seed, worst=True),
    }
    if path := bench.file("upworthy_100_rates.csv"):
        rates = [int(row["clicks"]) / int(row["impressions"]) for row in csv.DictReader(path.read_text().splitlines())]
        plans["Upworthy, 5"] = partial_observation("aae-lcb", 5, HORIZON, bench.seed, rates)
    trials = max(bench.trials // 5, 2)
    for name, plan in plans.items():
        paper = bench.run(plan, trials)
        for mode in MODES:
            ours = bench.run(for_regret_alone(plan, mode), trials)
            yield name, mode, *beside(final(ours), final(paper)), fraction(ours.syncs, paper.observations)


def slow(bench: Bench) -> Table:
    yield "Sites", "Mode", "`thompson`", "`feducb-ue`", "Ratio"
    for (name, centres), mode in product(MODELS.items(), MODES):
        plan = sites_differ(bench, centres, agents=paced([1, 25] * (AGENTS // 2)))
        yield (
            name,
            mode,
            *beside(final(bench.run(for_regret_alone(plan, mode))), final(as_in_the_paper(bench, plan, mode))),
        )


def personal(bench: Bench) -> Table:
    yield "Sites", "`personal`", "Alone, Beta sampler", "Ratio", "Alone, `thompson`", "Ratio"
    if path := bench.file("seattle_latency.csv"):
        keys = {"objective": "personal", "horizon": 10_000, "seed": bench.seed, "reward": BINARY}
        differ = cases.seattle(path, "fast", **keys)
        rates = simulation_of(differ, range(1)).truth.means(0)[0]
        same = np.broadcast_to(rates.mean(0), rates.shape)
        for name, plan, means in (("As measured", differ, rates), ("Alike", plan_of(bernoulli(same), **keys), same)):
            ours, cut_off = final(bench.run(plan)), final(bench.run(replace(plan, delay=10_000)))
            yield name, *beside(ours, each_alone(means, bench.trials, 10_000, bench.seed)), *beside(ours, cut_off)[1:]


def latency(bench: Bench) -> Table:
    yield "Mode", "Arm `26` leads", "Regret"
    if path := bench.file("seattle_latency.csv"):
        for mode in MODES:
            keys = {"horizon": HORIZON, "seed": bench.seed, "reward": {"goal": "min"}, "sync": {"mode": mode}}
            result = bench.run(cases.seattle(path, "rtt", **keys))
            leads = sum(verdict["leader"] == "26" for verdict in result.verdicts)
            yield mode, f"{leads} of {bench.trials}", summary(final(result))


def units(bench: Bench) -> Table:
    yield "Rewards", "Regret, in the first row's units", "Largest change in a trial"
    centres, plan = np.array(MODELS["Model 2"]), sites_differ(bench, MODELS["Model 2"])
    found = []
    for name, factor, shift in (("Model 2", 1, 0), ("Times 1,000", 1000, 0), ("Plus 1,000", 1, 1000)):
        found.append(
            final(bench.run(replace(plan, source=gaussian(centres * factor + shift, factor, factor)))) / factor
        )
        yield name, summary(found[-1]), f"{np.abs(found[-1] / found[0] - 1).max():.1e}"


if __name__ == "__main__":
    main(__doc__, (models, sizes, partial, slow, personal, latency, units), trials=100, seed=18)
