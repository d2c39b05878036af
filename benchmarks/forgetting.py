"""Measure `half_life`, and print tables for docs/measurements.md.

python -m benchmarks.forgetting [SECTION...] [--data DIR] [--trials N] [--seed S]
"""

import numpy as np

import fedbandit
from fedbandit_lab.results.result import final_regrets
from fedbandit_lab.simulation.trials import simulate_each
from fedbandit_lab.studies.instances import MODELS
from tests.support.changing_worlds import BESSON_KAUFMANN, FLEET_CASES, changing
from tests.support.thompson_cases import LIVE, gaussian, plan_of

from .tables import Bench, Table, main, summary


def fleets(bench: Bench) -> Table:
    yield "Case", 'Regret, "auto"', "Syncs an agent", "kB an agent", "Regret, never forgetting", "kB an agent"
    for name, means in FLEET_CASES.items():
        auto, never = bench.run(changing(means, seed=bench.seed)), bench.run(changing(means, None, seed=bench.seed))
        sizes = [f"{each.bytes[..., -1].sum(1).mean() / 20_000:,.0f}" for each in (auto, never)]
        syncs = f"{auto.syncs.mean() / 20:,.0f}"
        yield name, summary(final_regrets(auto)), syncs, sizes[0], summary(final_regrets(never)), sizes[1]


def variants(bench: Bench) -> Table:
    """Real rewards have the noise of binary ones at 0.95, and their regret is given in the same unit."""
    yield "The outage, with", "Regret"
    outage, random = (
        {t: np.array(means) for t, means in FLEET_CASES["outage"].items()},
        np.random.default_rng(bench.seed),
    )
    levels, tastes = random.normal(0, 2.0, (20, 1)), random.normal(0, 0.05, (20, 5))
    cases = {
        "real rewards": (1, outage, {}),
        "real rewards times 1,000, minimised": (1000, {t: 2 - means for t, means in outage.items()}, {"goal": "min"}),
        "sites whose levels differ by 9 deviations": (1, {t: m + levels for t, m in outage.items()}, {}),
        "sites that also differ on each arm": (
            1,
            {t: m + levels + tastes - tastes.mean(0) for t, m in outage.items()},
            {},
        ),
    }
    plans = [
        changing({t: unit * m for t, m in means.items()}, noise=0.22 * unit, reward=reward, seed=bench.seed)
        for unit, means, reward in cases.values()
    ]
    for (name, (unit, *_)), result in zip(
        cases.items(), simulate_each(plans, range(max(1, bench.trials // 2))), strict=True
    ):
        yield name, summary(final_regrets(result) / unit)


def one_agent(bench: Bench) -> Table:
    yield "Besson and Kaufmann", "Regret"
    for name, rows in BESSON_KAUFMANN.items():
        plan = changing(dict(zip(range(0, 5000, 1000), rows, strict=True)), agents=1, horizon=5000, seed=bench.seed)
        yield name, summary(final_regrets(bench.run(plan)))


def seattle(bench: Bench) -> Table:
    yield "Seattle's `fast` in time order, `personal`", "Mean reward"
    if path := bench.file("seattle_latency.csv"):
        source = {"kind": "table", "path": str(path), "site": "src", "arm": "dst", "reward": "fast", "time": "slice"}
        slices = len({line.split(",")[0] for line in path.read_text().splitlines()[1:]})
        keys = {
            "name": "seattle",
            "objective": "personal",
            "horizon": 20 * slices,
            "seed": bench.seed,
            "policy": {"floor": 0},
            "source": source,
        }
        for half_life in ("never", "auto"):
            sync, reward = {"mode": "live", "interval": 150}, {"kind": "binary", "half_life": half_life}
            played = fedbandit.simulate(keys | {"sync": sync, "reward": reward}, trials=1, trace=True)
            yield half_life, f"{played.to_pandas('decisions')['reward'].mean():.3f}"


def unlike_sites(bench: Bench) -> Table:
    """The world is still, and sites' means differ by as much as their rewards do."""
    yield "FedUCB-UE's models, live, 2,000 rounds", 'Regret, "auto"', "Never forgetting"
    for name, means in MODELS.items():
        keys = {"horizon": 2000, "sync": LIVE, "policy": {"floor": 0}, "seed": bench.seed}
        plans = (plan_of(gaussian(means, 1.0), reward={"half_life": each}, **keys) for each in ("auto", "never"))
        yield name, *(summary(final_regrets(bench.run(plan))) for plan in plans)


if __name__ == "__main__":
    main(__doc__, (fleets, variants, unlike_sites, one_agent, seattle), trials=100, seed=14)
