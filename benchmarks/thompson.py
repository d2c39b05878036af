"""Measure `thompson` and the winner, and print the tables of docs/thompson.md.

    python -m benchmarks.thompson [SECTION...] [--data DIR] [--trials N] [--seed S]

Rows that need a data set are left out, with a note, unless `--data` holds it.
"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from fedbandit_lab.results.result import Result, standard_error
from fedbandit_lab.simulation.trials import Plan, simulate
from fedbandit_lab.studies.instances import AGENTS, HORIZON, MODELS, partial_observation
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.statistics.verdict.intervals import NO_WINNER
from tests.support import thompson_cases as cases
from tests.support.thompson_cases import BINARY, bernoulli, gaussian, paced, plan_of, simulation_of, varied, watched
from tests.support.thompson_yardsticks import central, each_alone

MODES = ("lockstep", "live")
Table = Iterator[tuple[object, ...]]
"""A heading row, then the rows."""


@dataclass(frozen=True)
class Bench:
    seed: int
    trials: int
    data: Path | None

    def run(self, plan: Plan, trials: int | None = None) -> Result:
        return simulate(plan, range(trials or self.trials))

    def file(self, name: str) -> Path | None:
        if self.data and (self.data / name).exists():
            return self.data / name
        print(f"Left out: what needs {name}; see --data.")
        return None

    def sites_differ(self, centres: list[float], spread: float = 1.0, agents: object = AGENTS) -> Plan:
        return plan_of(gaussian(centres, spread), agents=agents, objective="sites", horizon=HORIZON, seed=self.seed)

    def paper(self, plan: Plan, mode: str) -> Result:
        keys = {"policy": {"name": "feducb-ue"}, "sync": {"mode": mode, "every": 10}, "reward": {"sigma": 1.0}}
        return self.run(varied(plan, **keys))


def final(result: Result) -> Array:
    assert result.regrets is not None
    return result.regrets[:, -1]


def summary(regrets: Array) -> str:
    """Mean ± standard error (worst trial)."""
    return f"{regrets.mean():,.0f} ± {standard_error(regrets) or 0:,.0f} ({regrets.max():,.0f})"


def beside(ours: Array, theirs: Array) -> tuple[str, str, str]:
    return summary(ours), summary(theirs), f"{ours.mean() / theirs.mean():.3f}"


def fraction(ours: Array, theirs: Array) -> str:
    return f"{ours.mean():,.0f} = 1/{theirs.mean() / ours.mean():.0f}"


def models(bench: Bench) -> Table:
    yield "Sites", "Mode", "Objective", "`thompson`", "`feducb-ue`", "Ratio", "Syncs", "One central learner"
    for name, centres in MODELS.items():
        plan = bench.sites_differ(centres)
        limit = summary(central(simulation_of(plan, range(bench.trials)).means, HORIZON, bench.seed))
        for mode in MODES:
            paper = bench.paper(plan, mode)
            for objective in ("sites", "traffic"):
                ours = bench.run(varied(plan, objective=objective, sync={"mode": mode}))
                syncs = fraction(ours.syncs, paper.syncs)
                yield name, mode, f"`{objective}`", *beside(final(ours), final(paper)), syncs, limit


def sizes(bench: Bench) -> Table:
    yield "Agents", "Arms", "Step", "Spread", "`thompson`", "`feducb-ue`", "Ratio", "Ratio, live `traffic`"
    shapes = (5, 5, 0.2, 1.0), (50, 10, 0.2, 1.0), (10, 30, 0.05, 1.0), (20, 10, 0.05, 0.2), (20, 10, 0.2, 2.0)
    for agents, arms, step, spread in (*shapes, (20, 10, 0.2, 5.0)):
        plan = bench.sites_differ([-step * arm for arm in range(arms)], spread, agents)
        paper = final(bench.paper(plan, "lockstep"))
        live = final(bench.run(varied(plan, objective="traffic", sync=cases.LIVE)))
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
    trials = max(bench.trials // 10, 2)
    for name, plan in plans.items():
        paper = bench.run(plan, trials)
        for mode in MODES:
            ours = bench.run(varied(plan, policy={}, sync={"mode": mode}), trials)
            yield name, mode, *beside(final(ours), final(paper)), fraction(ours.syncs, paper.observations)


def slow(bench: Bench) -> Table:
    yield "Sites", "Mode", "`thompson`", "`feducb-ue`", "Ratio"
    for (name, centres), mode in product(MODELS.items(), MODES):
        plan = bench.sites_differ(centres, agents=paced([1, 25] * (AGENTS // 2)))
        yield name, mode, *beside(final(bench.run(varied(plan, sync={"mode": mode}))), final(bench.paper(plan, mode)))


def personal(bench: Bench) -> Table:
    yield "Sites", "`personal`", "Alone, Beta sampler", "Ratio", "Alone, `thompson`", "Ratio"
    if path := bench.file("seattle_latency.csv"):
        keys = {"objective": "personal", "horizon": 10_000, "seed": bench.seed, "reward": BINARY}
        differ = cases.seattle(path, "fast", **keys)
        rates = simulation_of(differ, range(1)).means[0]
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
    centres, plan = np.array(MODELS["Model 2"]), bench.sites_differ(MODELS["Model 2"])
    found = []
    for name, factor, shift in (("Model 2", 1, 0), ("Times 1,000", 1000, 0), ("Plus 1,000", 1, 1000)):
        found.append(
            final(bench.run(replace(plan, source=gaussian(centres * factor + shift, factor, factor)))) / factor
        )
        yield name, summary(found[-1]), f"{np.abs(found[-1] / found[0] - 1).max():.1e}"


def ties(bench: Bench) -> Table:
    yield "Tied arms", "No floor", "`floor = 0.05`", "`floor = 0.05`, `every = 10`"
    trials = range(bench.trials * 10 // 3)
    for name, plan in cases.ties(horizon=10_000, seed=bench.seed).items():
        floored = varied(plan, policy={"floor": 0.05})
        often = varied(floored, horizon=2_000, sync={"mode": plan.spec.sync.mode, "every": 10})
        yield name, *(f"{(watched(each, trials).first != NO_WINNER).mean():.1%}" for each in (plan, floored, often))


def gaps(bench: Bench) -> Table:
    yield "Gap", "True winner", "False winner", "Median round"
    for name, plan in cases.clear_gaps(horizon=HORIZON, seed=bench.seed, policy={"floor": 0.1}).items():
        named = watched(plan, range(bench.trials))
        yield name, f"{(named.first == 0).mean():.1%}", f"{(named.first > 0).mean():.1%}", int(np.median(named.rounds))


def clicks(bench: Bench) -> Table:
    yield "Rewards", "Winner after any sync", "Message"
    if path := bench.file("obd_random_men.csv"):
        plan = cases.one_pass_of_clicks(path, bench.seed)
        result, ever = bench.run(plan, 1), watched(plan, range(1)).first[0] != NO_WINNER
        yield int(result.observations[0]), "yes" if ever else "none", result.verdicts[0]["message"]


SECTIONS = {f.__name__: f for f in (models, sizes, partial, slow, personal, latency, units, ties, gaps, clicks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"by default, all of: {', '.join(SECTIONS)}")
    parser.add_argument("--data", type=Path, help="the folder of the data sets")
    parser.add_argument("--trials", type=int, default=300, help="`partial` runs a tenth of these, and `ties` 10/3")
    parser.add_argument("--seed", type=int, default=2, help="the constants were chosen on seeds 1, 900 and 901")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)!r}; known: {', '.join(SECTIONS)}")
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    for name in options.sections or SECTIONS:
        print(f"\n## {name}\n")
        for number, row in enumerate(SECTIONS[name](Bench(options.seed, options.trials, options.data))):
            print(
                "| " + " | ".join(map(str, row)) + " |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True
            )


if __name__ == "__main__":
    main()
