"""The experiments on which `thompson` and the winner are measured. The tests run smaller forms of them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbandit_agent.sources import Source, Table
from fedbandit_agent.sources.synthetic import Bernoulli, Gaussian
from fedbandit_lab.simulation.simulator import Simulation
from fedbandit_lab.simulation.trials import Plan, batches
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.verdict.intervals import NO_WINNER, winners

BINARY = {"kind": "binary"}
LIVE = {"mode": "live"}


def gaussian(means: Any, spread: float = 0.0, noise: float = 1.0) -> Source:
    return Gaussian(kind="gaussian", means=np.asarray(means, dtype=float).tolist(), spread=spread, noise=noise)


def bernoulli(means: Any) -> Source:
    return Bernoulli(kind="bernoulli", means=np.asarray(means, dtype=float).tolist())


def paced(gaps: list[int]) -> list[dict[str, int]]:
    """Agents with these gaps."""
    return [{"name": i, "gap": gap} for i, gap in enumerate(gaps)]


def plan_of(source: Any, **keys: Any) -> Plan:
    """`thompson` with its defaults and no `sigma`, unless the keys say otherwise."""
    defaults = {"name": "case", "agents": 20, "reward": BINARY if source.kind == "bernoulli" else {}}
    arms = {} if "arms" in keys else {"arms": len(source.means[0])}
    return Plan(Spec.model_validate(defaults | arms | keys), source, metered=False)


def varied(plan: Plan, **keys: Any) -> Plan:
    """The same instances under other keys."""
    return replace(plan, spec=Spec.model_validate(plan.spec.document() | keys))


def seattle(path: Path, column: str, **keys: Any) -> Plan:
    source = Table(kind="table", path=path.name, site="src", arm="dst", reward=column)
    return plan_of(source, arms=source.prepare(path.parent).arms, **keys)


def one_pass_of_clicks(path: Path, seed: int) -> Plan:
    """The Open Bandit Dataset's sample, each row once and in order."""
    source = Table(kind="table", path=path.name, site="position", arm="item_id", reward="click", order="sequential")
    outline = source.prepare(path.parent)
    supply = outline.supply or {}
    keys = {"arms": outline.arms, "agents": list(supply), "horizon": max(supply.values()), "seed": seed}
    return replace(plan_of(source, reward=BINARY, **keys), one_pass=True)


def simulation_of(plan: Plan, trials: range) -> Simulation:
    policy: Any = plan.policy()
    observes = plan.deal(trials) if plan.deal else None
    return Simulation(
        plan.spec, policy, plan.source, trials, delay=plan.delay, one_pass=plan.one_pass, observes=observes, samples=()
    )


def uneven_sites(objective: str, gap: float = 0.0, **keys: Any) -> Plan:
    """Two arms and six sites of three speeds, which disagree by up to 3σ. On average the first arm leads by `gap`."""
    gaps = np.array([1, 1, 3, 3, 25, 25])
    leads = np.array([1.0, 0.5, -2.0, -2.5, 1.5, -1.0])
    leads += gap - np.average(leads, weights=1 / gaps if objective == "traffic" else None)
    source = gaussian(np.arange(6)[:, None] + leads[:, None] * [0.5, -0.5])
    return plan_of(source, agents=paced(gaps.tolist()), objective=objective, sync=LIVE, **keys)


def ties(**keys: Any) -> dict[str, Plan]:
    """Experiments in which no arm is better than all others."""
    five = {"agents": 5} | keys
    return {
        "Binary, 0.5, two arms": plan_of(bernoulli([0.5] * 2), **five),
        "Binary, 0.005, two arms": plan_of(bernoulli([0.005] * 2), **five),
        "Binary, 0.005, ten arms": plan_of(bernoulli([0.005] * 10), **five),
        "Real, two arms": plan_of(gaussian([3.0] * 2), **five),
        "Real, 1 with chance 0.005 and else 0": plan_of(bernoulli([0.005] * 2), reward={}, **five),
        "Sites differ, unequal traffic, live `traffic`": uneven_sites("traffic", **keys),
        "Sites differ, unequal traffic, live `sites`": uneven_sites("sites", **keys),
    }


def clear_gaps(**keys: Any) -> dict[str, Plan]:
    """Experiments in which the first arm is the best."""
    ten = {"agents": 10} | keys
    return {
        "Binary, 0.53 against four at 0.5": plan_of(bernoulli([0.53] + [0.5] * 4), **ten),
        "Binary, 0.01 against four at 0.005": plan_of(bernoulli([0.01] + [0.005] * 4), **ten),
        "Real, 0.1σ above four others": plan_of(gaussian([3.1] + [3.0] * 4), **ten),
        "Sites differ, unequal traffic, live `traffic`, 0.2σ": uneven_sites("traffic", 0.2, **keys),
        "Sites differ, unequal traffic, live `sites`, 0.5σ": uneven_sites("sites", 0.5, **keys),
    }


@dataclass(frozen=True)
class Named:
    """What someone who looks after every sync sees in each trial."""

    first: Array
    """The first winner's position, or `NO_WINNER`."""
    rounds: Array
    """The round in which it was named."""


def watched(plan: Plan, trials: range) -> Named:
    named = Named(np.full(len(trials), NO_WINNER), np.zeros(len(trials)))
    for batch in batches(plan, trials):
        rows = slice(batch.start - trials.start, batch.stop - trials.start)

        def look(simulation: Simulation, synced: bool, rows: slice = rows) -> None:
            if synced:
                waiting = named.first[rows] == NO_WINNER
                named.first[rows][waiting] = winners(plan.spec, simulation.view())[waiting]
                named.rounds[rows][waiting] = simulation.t

        simulation_of(plan, batch).run(watch=look)
    return named
