"""How many decisions an experiment needs to name the right winner, from a simulation of its own settings."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fedbandit_agent.policies import Policy
from fedbandit_agent.policies.thompson.policy import Thompson
from fedbandit_agent.sources.synthetic import Bernoulli, Gaussian
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.intervals import standard_errors_wide

from .simulation.simulator import Simulation

_TRIALS, _FEWEST_TRIALS, _CELLS = 400, 100, 4000
"""The most trials; and the fewest, for which trials times sites times arms may exceed the last."""
_LOOKS = 1.1
"""The verdict is looked at whenever the decisions have grown so much."""
_RENEWALS = 24
"""Probabilities last for at least the decisions so far, over this."""
_MOST_SIMULATED, _PATIENCE = 50_000, 40
"""A lift that a z-test needs more decisions for is simulated larger, and scaled back. A simulation gives up after so
many times a z-test's decisions."""
_Z_TEST = 7.85
"""(1.96 + 0.84)², for 5% false winners and a power of 80%."""


class Need(NamedTuple):
    decisions: float
    regret: float


@dataclass(frozen=True)
class World:
    """One arm is better than all others, which have the baseline."""

    baseline: float
    difference: float
    deviation: float | None
    """None for binary rewards."""

    def z_test_decisions(self, arms: int) -> float:
        """K · 2·σ²·z²/d²."""
        middle = self.baseline + self.difference / 2
        variance = middle * (1 - middle) if self.deviation is None else self.deviation**2
        return arms * 2 * variance * _Z_TEST / self.difference**2

    def source(self, spec: Spec) -> Bernoulli | Gaussian:
        best = max(arm for arm in np.flatnonzero(spec.in_play).tolist() if arm != spec.control)
        means = [[self.baseline + self.difference * (arm == best) for arm in range(len(spec.arms))]]
        if self.deviation is None:
            return Bernoulli(kind="bernoulli", means=means)
        return Gaussian(kind="gaussian", means=means, noise=self.deviation)


class _HurriedThompson(Thompson):
    """With `half_life = "auto"` it would renew its probabilities all the time, for a change that never comes here."""

    def stale_at(self, spec: Spec, t: int) -> int:
        return max(super().stale_at(spec, t), t + t // _RENEWALS)


def need_of(spec: Spec, policy: Policy, world: World, power: float) -> Need | None:
    """The decisions by which that part of the trials has named the better arm, and their regret. None if that takes
    far longer than any test should."""
    arms = int(spec.in_play.sum())
    larger = math.sqrt(max(world.z_test_decisions(arms) / max(_MOST_SIMULATED, 3000 * arms), 1.0))
    simulated = replace(world, difference=world.difference * larger)
    if (found := _simulated_need(spec, policy, simulated, power)) is None:
        return None
    # Decisions go as σ²·z²/d², and the z of an interval that is watched all the time grows a little with them.
    factor = world.z_test_decisions(arms) / simulated.z_test_decisions(arms)
    sizes = np.array([factor, 1.0]) * found.decisions * 2 / arms
    wide, narrow = standard_errors_wide(spec, sizes, 1000.0, of_pairs=True) + math.sqrt(_Z_TEST) - 1.96
    factor *= float(wide / narrow) ** 2
    return Need(found.decisions * factor, found.regret * factor / larger)


def _simulated_need(spec: Spec, policy: Policy, world: World, power: float) -> Need | None:
    spec = _playable(spec, max(_PATIENCE * world.z_test_decisions(int(spec.in_play.sum())), 20_000))
    if type(policy) is Thompson:
        policy = _HurriedThompson(**policy.model_dump(exclude_none=True))
    sites = len(spec.agents or ())
    trials = range(min(max(_CELLS // (sites * len(spec.arms)), _FEWEST_TRIALS), _TRIALS))
    simulation = Simulation(spec, policy, world.source(spec), trials, samples=())
    first = simulation.first_winners
    score = simulation.run_until(lambda: bool(first["right"].mean() >= power))
    if (share := first["right"].mean()) < power:
        return None
    # The last look has brought the share past the power. Its winners came at any time since the look before.
    last = first["decisions"][first["right"]].max()
    before = (first["right"] & (first["decisions"] < last)).mean()
    decisions = last / _LOOKS ** ((share - power) / (share - before))
    return Need(decisions, float(np.interp(decisions / sites, score.rounds, score.regrets.mean(0))))


def _playable(spec: Spec, decisions: float) -> Spec:
    """Its sites are alike, so one stands for all; but under privacy each adds noise. Features are taken to tell
    nothing, no guardrail to trip, and rewards to come at once."""
    keys, sites = spec.explicit_document(), len(spec.agents or [None]) if spec.privacy else 1
    if spec.chooses_by_context and keys["policy"].get("floor") == "auto":
        keys["policy"]["floor"] = spec.floor
    bounds = {"clip": True} if spec.privacy else {"min": None, "max": None}
    return parse(
        Spec,
        {
            key: value
            for key, value in keys.items()
            if key not in ("context", "metrics", "sticky", "finished", "removed")
        }
        | {
            "agents": sites,
            "horizon": math.ceil(decisions / sites),
            "reward": keys["reward"] | bounds | {"default": None},
        }
        | {"sync": {"mode": spec.sync.mode, "growth": _LOOKS, "interval": 1e7, "extras": spec.sync.extras}},
    )


def as_even_split(spec: Spec) -> Spec:
    keys = spec.document()
    return parse(
        Spec,
        keys
        | {
            "policy": {"name": "fixed"},
            "reward": keys["reward"] | {"half_life": None},
            "sync": keys["sync"] | {"extras": {}},
        },
    )
