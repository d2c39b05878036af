"""Keeping score during a simulation: regret at the checkpoints, the trace, and the closing verdicts."""

from typing import Any

import numpy as np

from fedbandit_agent.running.pulling.player import NO_ARM
from fedbandit_protocol.arrays import Array, numbers
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.report_arrays import ReportArrays
from fedbandit_protocol.statistics.verdict.judge import judge

from .result import TRACE, checkpoints


class Score:
    """`costs` is the regret of one pull, and broadcasts to (trials, agents, arms)."""

    def __init__(self, horizon: int, costs: Array, trace: bool) -> None:
        self._costs, self._checkpoints = costs, checkpoints(horizon)
        self.rounds: list[int] = []
        self._regrets: list[Array] = []
        self.agent_regrets = np.empty(0)
        self._trace: list[Array] | None = [np.empty(0, TRACE)] if trace else None

    @property
    def due(self) -> int:
        """The next checkpoint."""
        return self._checkpoints[len(self.rounds)]

    def mark(self, t: int, pulls: Array) -> None:
        """Take the regret after round t from the pulls so far."""
        # One layout, so that the sums round alike however trials are batched.
        self.agent_regrets = np.ascontiguousarray(pulls * self._costs).sum(-1)
        self.rounds.append(t)
        self._regrets.append(self.agent_regrets.sum(-1))

    @property
    def regrets(self) -> Array:
        return np.stack(self._regrets, axis=-1)

    def note(self, t: int, agents: Array, arms: Array, rewards: Array) -> None:
        """Add one decision of each of these agents to the trace, which follows the first trial."""
        if self._trace is not None:
            lines = np.empty(len(agents), TRACE)
            lines["t"], lines["agent"], lines["arm"], lines["reward"] = t, agents, arms[0], rewards[0]
            self._trace.append(lines[arms[0] != NO_ARM])

    @property
    def trace(self) -> Array | None:
        if self._trace is None:
            return None
        lines = np.concatenate(self._trace)
        return lines[np.lexsort((lines["agent"], lines["t"]))]


def verdict_of(spec: Spec, view: View, reports: ReportArrays, trial: int) -> dict[str, Any]:
    """One trial's entry in `Result.verdicts`, from a view of (trials, arms) that has all fields."""
    view = view.map(lambda values: values[trial])
    verdict = judge(spec, view)
    bounds = zip(numbers(verdict.lower), numbers(verdict.upper), strict=True)
    return {
        "leader": verdict.leader,
        "winner": verdict.winner,
        "estimates": numbers(view["estimates"]),
        "intervals": [list(pair) for pair in bounds],
        "message": verdict.message,
        "warnings": verdict.warnings,
        "statistics": reports[trial].merged_statistics(),
    }
