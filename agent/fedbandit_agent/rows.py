"""Rows: the trials x agents that one learner or source works on at once. A real agent is a single row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.sections import AgentSpec
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing


@dataclass(frozen=True)
class Rows:
    trials: Sequence[int]
    names: Sequence[str]
    positions: Sequence[int] | None
    """Each agent's place among the experiment's `fleet` agents; None where anyone may join."""
    fleet: int | None
    observes: Array
    """Boolean, (1 or trials, agents, arms); so is `allowed`, which leaves out retired arms."""
    allowed: Array
    salt: str = ""
    """It sets their random choices apart from those of another experiment with the same seed and names."""

    @classmethod
    def of(cls, spec: Spec, trials: Sequence[int], positions: Sequence[int] | None = None) -> "Rows":
        """Some of a spec's agents; by default, all."""
        agents = spec.agents or []
        positions = range(len(agents)) if positions is None else positions
        own = [agents[i] for i in positions]
        return cls(trials, [agent.name for agent in own], positions, len(agents), *_masks(spec, own))

    @classmethod
    def briefed(cls, briefing: Briefing, name: str, salt: str = "") -> "Rows":
        """A real agent's one row."""
        own = briefing.spec.agents or [AgentSpec(name=name)]
        positions = None if briefing.position is None else [briefing.position]
        return cls([0], [name], positions, briefing.agents, *_masks(briefing.spec, own), salt)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return len(self.trials), len(self.names), self.allowed.shape[-1]

    @cached_property
    def order(self) -> Literal["C", "F"]:
        """The memory layout of per-arm arrays. NumPy is quickest along the innermost axis, so that is the long one."""
        return "F" if self.shape[2] < min(64, self.shape[0] * self.shape[1]) else "C"

    @cached_property
    def unknown_probabilities(self) -> Array:
        """`Outcomes.probabilities` where no statistic needs them."""
        return np.broadcast_to(np.nan, (1, *self.shape))

    def spread(self, values: Array) -> Array:
        """A copy of the values with a cell for every row and arm, in this layout."""
        values = np.asarray(values)
        spread = np.empty(self.shape, values.dtype, self.order)
        spread[...] = values
        return spread


def _masks(spec: Spec, agents: list[AgentSpec]) -> tuple[Array, Array]:
    observes, allowed = spec.masks(agents)
    return observes[None], allowed[None]
