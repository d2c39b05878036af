"""Rows: the trials x agents that one learner or source works on at once. A real agent is a single row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import AgentSpec, Spec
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

    @classmethod
    def of(cls, spec: Spec, trials: Sequence[int], positions: Sequence[int] | None = None) -> "Rows":
        """Some of a spec's agents; by default, all."""
        agents = spec.agents or []
        positions = range(len(agents)) if positions is None else positions
        return cls._build(spec, trials, [agents[i] for i in positions], positions, len(agents))

    @classmethod
    def briefed(cls, briefing: Briefing, name: str) -> "Rows":
        """A real agent's one row."""
        agents = briefing.spec.agents or [AgentSpec(name=name)]
        positions = None if briefing.position is None else [briefing.position]
        return cls._build(briefing.spec, [0], agents, positions, briefing.agents)

    @classmethod
    def _build(
        cls,
        spec: Spec,
        trials: Sequence[int],
        agents: list[AgentSpec],
        positions: Sequence[int] | None,
        fleet: int | None,
    ) -> "Rows":
        observes, allowed = np.zeros((2, 1, len(agents), len(spec.arms)), dtype=bool)
        for row, agent in enumerate(agents):
            for mask, arms in ((observes, agent.observes), (allowed, agent.allowed)):
                mask[0, row, slice(None) if arms is None else spec.known_arms(arms, agent.name)] = True
        allowed[..., spec.known_arms(spec.retired, "retired")] = False
        return cls(trials, [agent.name for agent in agents], positions, fleet, observes, allowed)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return len(self.trials), len(self.names), self.allowed.shape[-1]

    @cached_property
    def order(self) -> Literal["C", "F"]:
        """The memory layout of per-arm arrays. NumPy is quickest along the innermost axis, so that is the long one."""
        return "F" if self.shape[2] < min(64, self.shape[0] * self.shape[1]) else "C"

    @cached_property
    def unknown(self) -> Array:
        """NaN for every row and arm."""
        return np.broadcast_to(np.nan, self.shape)

    def spread(self, values: Array) -> Array:
        """A copy of the values with a cell for every row and arm, in this layout."""
        values = np.asarray(values)
        spread = np.empty(self.shape, values.dtype, self.order)
        spread[...] = values
        return spread

    def flat(self, values: Array) -> Array:
        """An array in this layout as one axis, which `cells` indexes. It shares the array's memory."""
        return values.ravel(order=self.order)

    def cells(self, arms: Array) -> Array:
        """Where each row's arm lies in a flat array."""
        starts, stride = self._cells
        cells: Array = arms if starts.size == 1 else starts + arms * stride
        return cells

    @cached_property
    def _cells(self) -> tuple[Array, int]:
        trials, agents, arms = self.shape
        rows = np.arange(trials * agents).reshape((trials, agents), order=self.order)
        return (rows, rows.size) if self.order == "F" else (rows * arms, 1)
