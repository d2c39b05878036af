"""Many agents' newest reports as arrays: the input of aggregation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, ratio
from .tally import Tally


@dataclass(frozen=True, slots=True)
class ReportArrays:
    """Per-arm arrays are C-ordered (..., agents, arms), and per-agent ones (..., agents). Every agent has reported."""

    tally: Tally
    decisions: Array
    at: Array
    """When each report came: in seconds on the server, in rounds in the simulator."""
    rates: Array
    """Each agent's decisions per unit of that time, from `decision_rate`; 0 in lockstep, where no report is stale."""
    extras: Mapping[str, Array] = field(default_factory=dict)

    def take(self, rows: Array | slice) -> "ReportArrays":
        """Some agents' reports."""
        return ReportArrays(
            Tally(*(np.ascontiguousarray(values[..., rows, :]) for values in self.tally)),
            self.decisions[..., rows],
            self.at[..., rows],
            self.rates[..., rows],
            {name: np.ascontiguousarray(values[..., rows, :]) for name, values in self.extras.items()},
        )


def decision_rate(old_decisions: Array, old_at: Array, decisions: Array, at: Array) -> Array:
    """An agent's rate between two of its reports. With its first report, the rate is 0."""
    return ratio(np.maximum(decisions - old_decisions, 0.0), at - old_at)
