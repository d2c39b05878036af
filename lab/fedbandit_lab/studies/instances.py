"""The papers' experiments, as plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbandit_agent.randomness import Stream
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import Rewards, Source
from fedbandit_agent.sources.synthetic import BernoulliRewards, Gaussian
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

from ..simulation.trials import Plan

HORIZON = 30_000
AGENTS = 20
MODELS = {"Model 1": [(20 - m) / 5 for m in range(1, 11)], "Model 2": [(20 - m) / 20 for m in range(1, 11)]}
"""The centres around which the FedUCB-UE paper draws each site's means."""
FAST = AGENTS // 2
"""In the AAE-LCB paper, the first agents act in every round."""
ARMS = 100
LOCAL_ARMS = 12


def sites_differ(centres: list[float], policy: dict[str, Any], horizon: int, seed: int, every: int = 10) -> Plan:
    """The FedUCB-UE paper's setting: each site's means are normal around the centres, anew in each trial."""
    keys = {"name": "sites-differ", "arms": len(centres), "agents": AGENTS, "horizon": horizon, "seed": seed}
    spec = Spec.model_validate(keys | {"policy": policy, "sync": {"every": every}, "reward": {"sigma": 1.0}})
    return Plan(spec, Gaussian(kind="gaussian", means=[centres], spread=1.0), metered=False)


def partial_observation(
    policy: str, gap: int, horizon: int, seed: int, rates: Sequence[float] | None = None, worst: bool = False
) -> Plan:
    """The AAE-LCB paper's setting: Bernoulli arms, dealt anew in each trial to fast agents and slow ones."""
    source = DrawnRates(kind="bernoulli", seed=seed, pool=None if rates is None else list(rates))
    agents = [{"name": i, "gap": 1 if i < FAST else gap} for i in range(AGENTS)]
    keys = {"name": "partial-observation", "arms": source.arms, "agents": agents, "horizon": horizon, "seed": seed}
    spec = Spec.model_validate(keys | {"objective": "pooled", "policy": {"name": policy}, "reward": {"kind": "binary"}})
    return Plan(spec, source, deal=Deal(source, worst), metered=False)


class DrawnRates(Source):
    """Arms with one rate everywhere, anew in each trial: uniform in (0, 1), or different ones of `pool`."""

    seed: int
    pool: list[float] | None

    @property
    def arms(self) -> int:
        return ARMS if self.pool is None else min(ARMS, len(self.pool))

    def rates(self, trials: Sequence[int]) -> Array:
        """Shaped (trials, 1, arms), in random order."""
        uniforms = Stream(self.seed, trials, [""], "rates").uniforms(np.arange(len(self.pool or range(ARMS))))
        return uniforms if self.pool is None else np.array(self.pool)[uniforms.argsort(-1)[..., :ARMS]]

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        return BernoulliRewards(spec, rows, {0: self.rates(rows.trials)})


@dataclass(frozen=True)
class Deal:
    """Who observes what. The shuffled arms are dealt evenly, and each agent is then filled to 12 arms at random.

    In the `worst` case the fast agents get the better half of the arms only, and the slow agents the rest.
    """

    source: DrawnRates
    worst: bool

    def __call__(self, trials: Sequence[int]) -> Array:
        arms = np.arange(self.source.arms)
        draws = Stream(self.source.seed, trials, [str(agent) for agent in range(AGENTS)], "deal").uniforms(arms)
        observes = np.zeros(draws.shape, dtype=bool)
        for seen, priorities, rates in zip(observes, draws, self.source.rates(trials)[:, 0], strict=True):
            better = np.isin(arms, np.argsort(-rates, kind="stable")[: len(arms) // 2])
            halves = (range(FAST), arms[better]), (range(FAST, AGENTS), arms[~better])
            for agents, pile in halves if self.worst else [(range(AGENTS), arms)]:
                for turn, agent in enumerate(agents):
                    priorities[agent, pile[turn :: len(agents)]] = -1
                    seen[agent, pile[priorities[agent, pile].argsort()[:LOCAL_ARMS]]] = True
        return observes
