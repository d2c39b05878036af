"""Measure `[context]`, `sticky` and guardrails, and print tables for docs/measurements.md.

python -m benchmarks.visitors [SECTION...] [--data DIR] [--trials N] [--seed S]

Vowpal Wabbit is installed into .venv-peers, and run there.
"""

import csv
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from fedbandit import Agent
from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import in_parallel
from tests.support import traffic
from tests.support.servers import ServerProcess
from tests.support.sites import OfflineSite
from tests.support.visitors import FOREST, devices, forest, returning_visitors_name_a_winner, trips

from .peers import environment
from .tables import Bench, Table, main, summary

_DECISIONS = 30_000


def _rows(path: Path, seed: int) -> list[tuple[dict[str, object], str]]:
    with path.open() as file:
        table = list(csv.DictReader(file))
    return [
        ({name: float(row[name]) if kind == "number" else row[name] for name, kind in FOREST.items()}, row["cover"])
        for row in random.Random(seed).choices(table, k=_DECISIONS)
    ]


def _vowpal_wabbit(rows: list[tuple[dict[str, object], str]], scaled: bool) -> tuple[float, float]:
    with environment.peer("on_vowpal_wabbit.py") as process:
        return json.loads(process.communicate(json.dumps({"rows": rows, "scaled": scaled}))[0])


def _one_agent(rows: list[tuple[dict[str, object], str]]) -> tuple[float, float]:
    """Its mean reward, and the µs of CPU for a decision and its reward, syncs included."""
    keys = {"arms": [*"1234567"], "context": FOREST, "reward": {"kind": "binary"}}
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder), "--sync-rate", "0") as server:
        server.http.put("/v1/experiments/e", json=keys).raise_for_status()
        with Agent(server.url, "e", "site") as agent:
            began, hits = time.process_time(), 0
            for context, label in rows:
                decision = agent.decide(context=context)
                agent.reward(decision.id, hit := float(decision.arm == label))
                hits += hit
            agent.sync()
            return hits / len(rows), (time.process_time() - began) / len(rows) * 1e6


def covertype(bench: Bench) -> Table:
    yield "30,000 decisions", "Mean reward", "kB a sync", "Raw events take more bytes after"
    if not (path := bench.file("covertype.csv")):
        return
    environment.install()
    rows, trials = _rows(path, bench.seed), max(1, bench.trials // 20)
    event = statistics.mean(
        len(json.dumps([*context.values(), label, 1], separators=(",", ":"))) for context, label in rows
    )
    cases = {
        "20 sites": forest(path, agents=20, seed=bench.seed),
        "20 sites, growth = 2": forest(path, agents=20, seed=bench.seed, sync={"growth": 2}),
        "4 sites, one for each `area`": forest(path, {"site": "area"}, horizon=7500, seed=bench.seed),
        "Each of 20 sites alone": forest(path, agents=1, seed=bench.seed),
    }
    for name, plan in cases.items():
        result = bench.run(plan, trials if len(plan.spec.agents) > 1 else 20)
        size, growth = result.bytes[..., -1].sum() / result.syncs.sum(), plan.spec.sync.growth
        # A site's syncs grow as the logarithm of its decisions, and its events in proportion.
        syncs, even = result.syncs.mean() / len(plan.spec.agents), float(plan.spec.horizon)
        for _ in range(50):
            even = size * (syncs + np.log(even / plan.spec.horizon) / np.log(growth)) / event
        costs = (f"{size / 1000:.1f}", f"{even:,.0f} a site") if len(plan.spec.agents) > 1 else ("", "")
        yield name, f"{1 - final_regrets(result).mean() / result.decisions.mean():.3f}", *costs
    for scaled, name in ((False, "raw"), (True, "standardised")):
        yield f"Central Vowpal Wabbit, {name} numbers", f"{_vowpal_wabbit(rows, scaled)[0]:.3f}", "", ""


def cost(bench: Bench) -> Table:
    yield "µs of CPU, a decision and its reward", "fedbandit", "Vowpal Wabbit", "Ratio"
    if path := bench.file("covertype.csv"):
        environment.install()
        turns = [(_one_agent(rows := _rows(path, turn))[1], _vowpal_wabbit(rows, True)[1]) for turn in range(3)]
        ratio = statistics.median(ours / theirs for ours, theirs in turns)
        yield "covertype", *(f"{statistics.median(each):.0f}" for each in zip(*turns, strict=True)), f"{ratio:.2f}"


def noise(bench: Bench) -> Table:
    yield "Ten sites, 100,000 decisions at rates near 3%", "Regret", "With five features of noise", "Ratio"
    cases = {"The device matters": {}, "Nothing does": {"declared": False, "rates": (0.04, 0.03, 0.025)}}
    for name, keys in cases.items():
        trials = max(2, bench.trials // 3)
        plain, noisy = (final_regrets(bench.run(devices(count, seed=bench.seed, **keys), trials)) for count in (0, 5))
        yield name, summary(plain), summary(noisy), f"{noisy.mean() / plain.mean():.1f}"


def false_alarms(bench: Bench) -> Table:
    yield "Case", "Trials", "Share"
    for kind, level in (("binary", 0.05), ("binary", 0.001), ("real", 0.0)):
        tripped = trips(kind, level, level, 20 * bench.trials, 10**7, bench.seed)
        yield f"A {kind} guardrail at its limit of {level:g} trips", len(tripped), f"{tripped.mean():.1%}"
    named = [returning_visitors_name_a_winner(1000 * bench.seed + trial, 12_000) for trial in range(bench.trials)]
    yield "Identical arms with sticky keys give a winner", len(named), f"{np.mean(named):.1%}"


def guardrails(bench: Bench) -> Table:
    seeds = range(1000 * bench.seed, 1000 * bench.seed + bench.trials)
    yield "One real site, which syncs every 500 decisions", "Runs", "Found"
    paused = list(in_parallel(traffic.a_shared_outage_pauses_an_arm, [(seed,) for seed in seeds]))
    yield "Both arms fail 30% of the time for a while: one is paused", len(paused), f"{np.mean(paused):.0%}"
    got = list(in_parallel(traffic.visitors_of_a_broken_arm, [(seed,) for seed in seeds[::10]]))
    name = "The best arm fails 30% after 100,000 good decisions: its visitors among the next 20,000"
    yield name, len(got), f"{np.mean(got):,.0f}, at most {max(got):,}"


def odd_numbers(bench: Bench) -> Table:
    seeds = range(1000 * bench.seed, 1000 * bench.seed + max(1, bench.trials // 10))
    yield "A number is", "One site", "Four sites"
    for name in traffic.ODD_NUMBERS:
        parts = [list(in_parallel(traffic.part_suited, [(name, seed, sites) for seed in seeds])) for sites in (1, 4)]
        yield name, *(f"{np.mean(each):.0%} ({min(each):.0%})" for each in parts)


def keys(bench: Bench) -> Table:
    """100,000 keys for each trial."""
    yield "Sticky keys", "MB of memory", "MB on disk", "µs of CPU a key"
    with tempfile.TemporaryDirectory() as name:
        site, total, began = (
            OfflineSite(Path(name), sticky=1e9, reward={"window": 1}),
            100_000 * bench.trials,
            time.process_time(),
        )
        first = site.decide("0")
        for number in range(1, total + 1):
            site.decide(str(number))
            if number % 20_000 == 0:
                site.wait(1.5)
                site.save()
            if number in (total // 100, total // 10, total):
                disk, memory = (
                    sum(file.stat().st_size for file in Path(name).iterdir()),
                    psutil.Process().memory_info().rss,
                )
                yield (
                    f"{number:,}",
                    memory // 10**6,
                    disk // 10**6,
                    f"{(time.process_time() - began) / number * 1e6:.0f}",
                )
        site.restart()
        assert site.decide("0") == first
        site.close()


if __name__ == "__main__":
    main(__doc__, (covertype, cost, noise, odd_numbers, false_alarms, guardrails, keys), trials=100, seed=15)
