"""Measure the verdict, and print tables for docs/measurements.md.

python -m benchmarks.verdict [SECTION...] [--data DIR] [--trials N] [--seed S]
"""

import tempfile
from pathlib import Path

import numpy as np

from fedbandit_lab.simulation.trials import in_parallel
from tests.support import traffic
from tests.support import verdict_cases as cases
from tests.support import verdict_measures as measures
from tests.support.moving_world import WORLDS, names_a_winner
from tests.support.servers import ServerProcess
from tests.support.thompson_cases import one_pass_of_clicks

from .tables import Bench, Table, main


def ties(bench: Bench) -> Table:
    yield "Arms that tie", "False winners", "With no setting"
    tied = cases.moving_ties(seed=bench.seed) | cases.uneven_ties(seed=bench.seed)
    if path := bench.file("flights_daily.csv"):
        tied["Three arms at the daily rates of three airports"] = cases.flights(path, seed=bench.seed)
    calls = [(each, range(bench.trials)) for case in tied.values() for each in (case, case.with_no_setting())]
    found = (f"{np.isfinite(first['decisions']).mean():.1%}" for first in in_parallel(cases.Case.first_winners, calls))
    for name in tied:
        yield name, next(found), next(found)


def misleading(bench: Bench) -> Table:
    yield "Rewards that mislead", "False winners", "True winners", "Median decisions"
    found = cases.rare_orders(horizon=50_000, seed=bench.seed) | cases.bad_deliveries(seed=bench.seed)
    calls = [(case, range(max(1, bench.trials * 3 // 10))) for case in found.values()]
    for name, first in zip(found, in_parallel(cases.Case.first_winners, calls), strict=True):
        wrong, median = np.isfinite(first["decisions"]) & ~first["right"], np.median(first["decisions"])
        yield name, f"{wrong.mean():.1%}", f"{first['right'].mean():.1%}", f"{median:,.0f}" if median < np.inf else ""


def healthy(bench: Bench) -> Table:
    yield "Delivery that does no harm", "A winner is ever held up", "A winner in the end"
    found = cases.healthy_deliveries(horizon=5000, seed=bench.seed)
    calls = [(case, range(max(1, bench.trials * 3 // 10))) for case in found.values()]
    for name, seen in zip(found, in_parallel(measures.held_up, calls), strict=True):
        yield name, *(f"{each:.1%}" for each in seen.mean(1))


def _slow_buyers_lose(seed: int, how: str) -> bool:
    return any(status["winner"] == "a" for status in traffic.with_slow_buyers(seed, how))


def real_sites(bench: Bench) -> Table:
    seeds = range(1000 * bench.seed, 1000 * bench.seed + max(1, bench.trials // 10))
    yield "Real sites", f"False winners in {len(seeds)} runs"
    found = {
        "Equal arms; `sticky` of a day, and 200 regulars on 28 days": (traffic.regulars_name_a_winner,),
        "Equal arms; each sticky key is seen at 8 agents": (traffic.a_balancer_names_a_winner,),
        "The better arm's buyers mostly come three windows late, by key": (_slow_buyers_lose, "key"),
        "The same, after `max_open` has closed their windows": (_slow_buyers_lose, "max_open"),
    }
    for name, (function, *arguments) in found.items():
        yield name, sum(in_parallel(function, [(seed, *arguments) for seed in seeds]))


def estimates(bench: Bench) -> Table:
    yield "Rewards", "Estimates", "A metric's"
    found = cases.served_to_all(seed=bench.seed)
    calls = [(case, range(max(1, bench.trials // 2))) for case in found.values()]
    for (name, case), seen in zip(found.items(), in_parallel(measures.estimates_coverage, calls), strict=True):
        yield name.strip(), f"{seen[0].mean():.1%}", f"{seen[1].mean():.1%}" if case.plan.spec.metrics else ""


def agents(bench: Bench) -> Table:
    runs = max(1, bench.trials // 80)
    yield "A real server and three `Agent`s, 130,000 decisions", f"False winners in {runs} runs"
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder), "--sync-rate", "0") as server:
        for world in WORLDS:
            seeds = range(1000 * bench.seed, 1000 * bench.seed + runs)
            yield world, sum(names_a_winner(server, f"{world} {seed}", world, seed, 130_000) for seed in seeds)


def gaps(bench: Bench) -> Table:
    yield "Gap", "True winner", "False winner", "Median decisions"
    clear = cases.clear_gaps(horizon=20_000, seed=bench.seed)
    calls = [(case, range(max(1, bench.trials * 3 // 10))) for case in clear.values()]
    for name, first in zip(clear, in_parallel(cases.Case.first_winners, calls), strict=True):
        wrong = np.isfinite(first["decisions"]) & ~first["right"]
        yield name, f"{first['right'].mean():.1%}", f"{wrong.mean():.1%}", f"{np.median(first['decisions']):,.0f}"


def coverage(bench: Bench) -> Table:
    yield "Rewards", "Comparisons", "Gain"
    steady = cases.steady_gaps(horizon=4000, seed=bench.seed)
    calls = [(case, range(bench.trials)) for case in steady.values()]
    for name, covered in zip(steady, in_parallel(measures.coverage, calls), strict=True):
        yield name, *(f"{each:.1%}" for each in covered.mean(1))


def clicks(bench: Bench) -> Table:
    yield "Rewards", "Winner after any sync", "Message"
    if path := bench.file("obd_random_men.csv"):
        result = bench.run(one_pass_of_clicks(path, bench.seed), 1)
        ever = np.isfinite(result.first_winners["decisions"][0])
        yield int(result.observations[0]), "yes" if ever else "none", result.verdicts[0]["message"]


if __name__ == "__main__":
    main(
        __doc__,
        (ties, misleading, healthy, real_sites, agents, gaps, coverage, estimates, clicks),
        trials=1000,
        seed=12,
    )
