"""The experiments on which `thompson` is measured. The tests run smaller forms of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbandit_agent.sources import Source, Table
from fedbandit_agent.sources.synthetic import Bernoulli, Gaussian
from fedbandit_lab.simulation.simulator import Simulation
from fedbandit_lab.simulation.trials import Plan
from fedbandit_protocol.experiment.spec import Spec

BINARY = {"kind": "binary"}
LIVE = {"mode": "live"}


def gaussian(means: Any, spread: float = 0.0, noise: float = 1.0) -> Source:
    return Gaussian(kind="gaussian", means=np.asarray(means, dtype=float).tolist(), spread=spread, noise=noise)


def bernoulli(means: Any, changes: dict[int, Any] | None = None, **keys: Any) -> Source:
    """`changes` has later means, by round."""
    later = [{"round": t, "means": np.asarray(row, dtype=float).tolist()} for t, row in (changes or {}).items()]
    return Bernoulli(kind="bernoulli", means=np.asarray(means, dtype=float).tolist(), changes=later, **keys)


def paced(gaps: list[int]) -> list[dict[str, int]]:
    """Agents with these gaps."""
    return [{"name": i, "gap": gap} for i, gap in enumerate(gaps)]


def plan_of(source: Any, **keys: Any) -> Plan:
    """`thompson` with its defaults and no `sigma`, unless the keys say otherwise."""
    defaults = {"name": "case", "agents": 20, "reward": BINARY if source.kind == "bernoulli" else {}}
    arms = {} if "arms" in keys else {"arms": len(source.means[0])}
    return Plan(Spec.model_validate(defaults | arms | keys), source, metered=False)


def never_forgetting(source: Any, **keys: Any) -> Plan:
    """`plan_of` for live sites whose traffic need not follow the world, which are several times as quick to play."""
    plan = plan_of(source, **keys)
    return varied(plan, reward=plan.spec.reward.model_dump() | {"half_life": "never"})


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
