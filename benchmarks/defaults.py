"""Measure what a live experiment does with no setting, and print tables for docs/defaults.md and measurements.md.

python -m benchmarks.defaults [SECTION...] [--trials N] [--seed S]
"""

import random
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

import fedbandit
from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import in_parallel
from tests.support import default_cases as cases
from tests.support.changing_worlds import FLEET_CASES, changing
from tests.support.servers import ServerProcess

from .tables import Bench, Table, main, summary

_SPLITS = {"no setting": {}, "even split": cases.EVEN_SPLIT, "no floor": cases.OF_RELEASE_2}


def _winners(bench: Bench, worlds: dict[str, tuple[object, int]], trials: int) -> Table:
    yield "Rates", "Decisions", "Traffic", "Right winner", "Wrong winner", "Median decisions to it", "Regret"
    for name, (rates, decisions) in worlds.items():
        for split, keys in _SPLITS.items():
            result = bench.run(cases.with_no_setting(rates, decisions, seed=bench.seed, **keys), trials)
            first = result.first_winners
            wrong, median = np.isfinite(first["decisions"]) & ~first["right"], np.median(first["decisions"])
            found = f"{first['right'].mean():.0%}", f"{wrong.mean():.0%}", f"{median:,.0f}" if median < np.inf else ""
            yield name, f"{decisions:,}", split, *found, summary(final_regrets(result))


def winners(bench: Bench) -> Table:
    worlds = {"5%, 6%": ([0.05, 0.06], 300_000), "Ten from 2% to 11%": (np.linspace(0.02, 0.11, 10), 600_000)}
    return _winners(bench, worlds, bench.trials)


def many_arms(bench: Bench) -> Table:
    worlds = {
        f"One at 15%, {arms - 1} from 2% to 10%": ([0.15, *np.linspace(0.02, 0.1, arms - 1)], decisions)
        for arms, decisions in ((100, 600_000), (1000, 2_000_000))
    }
    return _winners(bench, worlds, max(1, bench.trials // 25))


def outage(bench: Bench) -> Table:
    yield "The outage", "Regret", "Syncs an agent", "Bytes a sync"
    for name, half_life in (("no setting", "auto"), ("never forgetting", None)):
        plan = changing(FLEET_CASES["outage"], half_life, policy={}, seed=bench.seed)
        result = bench.run(replace(plan, metered=True), max(1, bench.trials // 2))
        size = result.bytes[..., -1].sum(1).mean() / result.syncs.mean()
        yield name, summary(final_regrets(result)), f"{result.syncs.mean() / 20:,.0f}", f"{size:,.0f}"


def breaks(bench: Bench) -> Table:
    yield "A winner breaks", "It had won", "Median decisions until it is withdrawn", "Most"
    worlds = {"99% falls to 80%, beside 97%": ([0.99, 0.97], 0.8), "6% falls to 3%, beside 5%": ([0.06, 0.05], 0.03)}
    plans = [
        cases.with_no_setting(rates, 200_000, {15_001: [broken, rates[1]]}, seed=bench.seed)
        for rates, broken in worlds.values()
    ]
    found = in_parallel(cases.withdrawals, [(plan, range(max(1, bench.trials // 2)), 15_000) for plan in plans])
    for name, (had_won, decisions) in zip(worlds, found, strict=True):
        yield name, f"{had_won.mean():.0%}", f"{np.median(decisions[had_won]):,.0f}", f"{decisions[had_won].max():,.0f}"


def one_site(bench: Bench) -> Table:
    yield (
        "The best arm is dead at one site of ten",
        "Objective",
        "Its traffic while dead",
        "In the 5,000 decisions after",
    )
    worlds = [
        (
            f"{rates[0]:.0%} beside {rates[1]:.0%}, {'from the start' if not start else 'for 10,000 decisions'}",
            o,
            rates,
            start,
        )
        for rates in ([0.99, 0.97, 0.95], [0.1, 0.08, 0.05])
        for o, start in (("traffic", 0), *((each, 5000) for each in ("traffic", "sites", "pooled", "personal")))
    ]
    calls = [
        (
            cases.dead_at_one_site(rates, start, 15_000, 20_000, objective=objective, seed=bench.seed),
            range(max(1, bench.trials // 10)),
            start,
            15_000,
            20_000,
        )
        for _, objective, rates, start in worlds
    ]
    for (name, objective, *_), pulls in zip(worlds, in_parallel(cases.pulls_between, calls), strict=True):
        dead, back = pulls[:, :, 0, 0] / pulls[:, :, 0].sum(-1)
        yield name, objective, f"{dead.mean():.1%} (at most {dead.max():.1%})", f"{back.mean():.0%}"


def context(bench: Bench) -> Table:
    yield "With `[context]`, an arm breaks after 100,000 decisions", "Of the next 20,000, to that arm"
    worlds = {
        "50% falls to 10%, beside 40%": ([0.5, 0.4, 0.3], 0.1),
        "10% falls to 1%, beside 8%": ([0.1, 0.08, 0.05], 0.01),
    }
    calls = [
        (
            cases.broken_with_context(*world, 10_001, 12_000, seed=bench.seed),
            range(max(1, bench.trials // 10)),
            10_000,
            12_000,
        )
        for world in worlds.values()
    ]
    for name, pulls in zip(worlds, in_parallel(cases.pulls_between, calls), strict=True):
        yield name, summary(pulls[0, ..., 0].sum(-1))


def agents(bench: Bench) -> Table:
    """Three real agents, held to 3,000 decisions a second. A fourth joins late."""
    yield "Rates", "Agents", "Decisions", "To the first arm", "The last agent's part of those", "Outcome", "Winner"
    periods = [(0.99, 3, 15_000), (0.99, 3, 45_000), (0.8, 3, 20_000), (0.8, 4, 20_000), (0.99, 4, 60_000)]
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server, ExitStack() as running:
        client, luck, sites = fedbandit.Client(server.url), random.Random(bench.seed), []
        client.create({"name": "e", "arms": ["a", "b", "c"], "reward": {"kind": "binary"}})
        for first, count, decisions in periods:
            sites += [running.enter_context(fedbandit.Agent(server.url, "e", n)) for n in range(len(sites), count)]
            rates, chosen, began = {"a": first, "b": 0.97, "c": 0.95}, np.zeros(count, int), time.monotonic()
            for number in range(decisions):
                decision = (agent := sites[number % count]).decide()
                agent.reward(decision.id, luck.random() < rates[decision.arm])
                chosen[number % count] += decision.arm == "a"
                if (early := began + number / 3000 - time.monotonic()) > 0.002:
                    time.sleep(early)
            status = client.status("e") if all(agent.sync() for agent in sites) else {}
            found = f"{chosen.sum():,}", f"{chosen[-1]:,}", status["outcome"], status["winner"] or ""
            yield list(rates.values()), count, f"{decisions:,}", *found


def idle(bench: Bench) -> Table:
    """A real agent's syncs with nothing new are counted, and taken at one a minute."""
    yield "An idle agent, five arms", "Bytes a sync", "kB a day"
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        fedbandit.Client(server.url).create({"name": "e", "arms": 5, "reward": {"kind": "binary"}})
        with fedbandit.Agent(server.url, "e", "berlin") as agent:
            for number in range(1000):
                agent.reward(agent.decide().id, number % 2)
            totals = []
            for _ in range(13):
                agent.sync()
                totals.append(sum(agent.status()["traffic"][way] for way in ("bytes_up", "bytes_down")))
    yield "no setting", f"{(size := (totals[-1] - totals[2]) / 10):,.0f}", f"{size * 1.44:,.0f}"


if __name__ == "__main__":
    main(__doc__, (winners, many_arms, outage, breaks, one_site, context, agents, idle), trials=200, seed=25)
