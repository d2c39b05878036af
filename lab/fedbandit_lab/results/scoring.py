"""Keeping score during a simulation: regret at the checkpoints, the trace, and the closing verdicts."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedbandit_agent.pulling.player import Pulls
from fedbandit_protocol.arrays import NO_ARM, Array, numbers, ratio
from fedbandit_protocol.experiment.parsing import natural_key
from fedbandit_protocol.verdict.comparisons import Comparer
from fedbandit_protocol.verdict.groups import group_figures
from fedbandit_protocol.verdict.judge import judge
from fedbandit_protocol.verdict.standing import standing

from .result import TRACE, checkpoints
from .truth import Truth

_RECENT = 1000
"""The recent decisions are at least this many, and ten for each arm; in a young experiment, the later half."""


class Score:
    def __init__(self, horizon: int, truth: Truth, trace: bool) -> None:
        self._truth, self._checkpoints, self._changes = truth, checkpoints(horizon), deque(truth.change_rounds)
        self._costs = truth.regret_per_pull(0)
        self._regrets_before = self._pulls_before = np.zeros(1)
        """As they stood when the true means last changed."""
        self.rounds: list[int] = []
        self._regrets: list[Array] = []
        self._pulls: list[Array] = []
        self.agent_regrets = np.empty(0)
        self._trace: list[Array] | None = [np.empty(0, TRACE)] if trace else None

    @property
    def due(self) -> int:
        """The next round after which `mark` must be called: a checkpoint, or the last before the means change."""
        checkpoint = self._checkpoints[len(self.rounds)]
        return min(checkpoint, self._changes[0] - 1) if self._changes else checkpoint

    def mark(self, t: int, pulls: Array, ended: bool = False) -> None:
        """Take the regret after round t from the pulls so far."""
        # One layout, so that the sums round alike however trials are batched.
        since = np.ascontiguousarray((pulls - self._pulls_before) * self._costs).sum(-1)
        by_visitor = self._truth.visitors_regrets()
        self.agent_regrets = self._regrets_before + since if by_visitor is None else by_visitor
        if ended or t == self._checkpoints[len(self.rounds)]:
            self.rounds.append(t)
            self._regrets.append(self.agent_regrets.sum(-1))
            self._pulls.append(pulls.sum(1))
        if self._changes and t + 1 == self._changes[0]:
            self._regrets_before, self._pulls_before = self.agent_regrets, pulls.copy()
            self._costs = self._truth.regret_per_pull(self._changes.popleft())

    @property
    def regrets(self) -> Array:
        return np.stack(self._regrets, axis=-1)

    def note(self, t: int, agents: Array, arms: Array, rewards: Array) -> None:
        """Add one decision of each of these agents to the trace, which follows the first trial."""
        if self._trace is not None:
            lines = np.empty(len(agents), TRACE)
            lines["t"], lines["agent"], lines["arm"], lines["reward"] = t, agents, arms[0], rewards[0]
            self._trace.append(lines[arms[0] != NO_ARM])

    def note_pulls(self, agents: Array, pulls: Pulls) -> None:
        for t, arms, rewards in zip(*pulls, strict=True) if self._trace is not None else ():
            self.note(t, agents, arms, rewards)

    @property
    def trace(self) -> Array | None:
        if self._trace is None:
            return None
        lines = np.concatenate(self._trace)
        return lines[np.lexsort((lines["agent"], lines["t"]))]

    def verdict(self, comparer: Comparer, trial: int, pulls: Array, is_shown: bool = False) -> dict[str, Any]:
        """One trial's entry in `Result.verdicts`. The comparer's agents are in the order of their names. Only a
        verdict that `is_shown` has `groups`."""
        own = comparer.of_trial(trial)
        sites = sorted((agent.name for agent in own.spec.agents or []), key=natural_key)
        shares = recent_shares(pulls[trial].sum(0), (earlier[trial] for earlier in reversed(self._pulls)))
        found = standing(own)
        return judge(own, found, sites).document() | {
            "groups": group_figures(own, found.leader, sites) if is_shown else None,
            "shares": numbers(shares),
            "statistics": own.reports.merged_statistics(),
        }


def recent_shares(counts: Array, earlier: Iterable[Array]) -> Array:
    """From each arm's count now, and its counts at earlier moments, the latest first. All 0 before the first."""
    enough = min(max(_RECENT, 10 * len(counts)), counts.sum() / 2)
    since = (counts - then for then in earlier)
    recent = next((news for news in since if news.sum() >= enough), counts)
    return ratio(recent, recent.sum(keepdims=True))
