"""Replaying a log to a policy that learns (Li, Chu, Langford and Wang, "Unbiased offline evaluation of
contextual-bandit-based news article recommendation algorithms").

At each row the site's policy chooses, and it learns the row's reward only if it chose the logged arm. Sites decide,
learn and sync as live agents do, counting only those decisions.
"""

from dataclasses import dataclass

import numpy as np

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.outcome import Outcome
from fedbandit_agent.learning.reporter import Reporter, sends_variances
from fedbandit_agent.policies import Policy
from fedbandit_agent.privacy.noise import seeded_noise
from fedbandit_agent.rows import Rows
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.parsing import parse_reply
from fedbandit_protocol.experiment.schedule import next_sync
from fedbandit_protocol.experiment.spec import Spec

from ..simulation.server import SimulatedServer
from .logged import Logged

MAX_SITES = 1000
MAX_EXPANDED = 10_000_000
"""The most rewards that the rows of a table with counts may stand for."""


@dataclass(frozen=True)
class Replayed:
    """The arrays have an entry for each single reward."""

    weights: Array
    rewards: Array
    learned: int
    """The rewards that the policy has learned from."""


def too_large(logged: Logged) -> str | None:
    if len(logged.sites) > MAX_SITES:
        return f"a replay takes at most {MAX_SITES:,} sites"
    if logged.counts.sum() > max(MAX_EXPANDED, len(logged.counts)):
        return f"a replay takes counts that add up to at most {MAX_EXPANDED:,}"
    return None


def replay(logged: Logged, policy: Policy, min_batch: int) -> Replayed:
    spec, random = _live_spec(logged), np.random.default_rng(logged.spec.seed)
    rows, rewards = _in_order(logged, random)
    everyone = Rows.of(spec, [0])
    server = SimulatedServer(spec, everyone.observes & everyone.allowed, sends_variances(spec, policy))
    sites = [_Site(spec, policy, i, server, min_batch) for i in range(len(logged.sites))]
    chances, uniforms, learned = np.zeros(len(rows)), random.random(len(rows)), 0
    for i, (place, arm) in enumerate(zip(logged.site[rows].tolist(), logged.arm[rows].tolist(), strict=True)):
        if arm >= 0:
            context = None if logged.contexts is None else logged.contexts[rows[i]][None, None]
            chances[i] = sites[place].chance_of(arm, context)
            if uniforms[i] < chances[i]:
                learned += 1
                sites[place].learn(arm, rewards[i], context, -(-learned // len(sites)))
    return Replayed(chances / logged.probabilities[rows], rewards, learned)


class _Site:
    def __init__(self, spec: Spec, policy: Policy, position: int, server: SimulatedServer, min_batch: int) -> None:
        rows = Rows.of(spec, [0], [position])
        self._learner = Learner(spec, policy, rows, seeded_noise(spec, rows))
        self._chooser, self._pending = Chooser(self._learner), np.zeros(len(spec.arms))
        self._server, self._position, self._reporter = server, np.array([position]), Reporter(self._learner, min_batch)
        self._decisions = self._due = 0
        self._probabilities: Array | None = None
        self._round = 0

    def chance_of(self, arm: int, context: Array | None) -> float:
        if self._probabilities is None or context is not None:
            if self._decisions == self._due:
                self._sync()
            t = self._decisions + 1
            _, distribution = self._chooser.choose(range(t, t + 1), self._round, self._pending, context=context)
            self._probabilities = distribution.probabilities
        return float(self._probabilities.item(arm))

    def learn(self, arm: int, reward: float, context: Array | None, round: int) -> None:
        self._learner.count_decisions(1)
        self._learner.learn(Outcome(arm, reward, round, self._probabilities, context))
        self._probabilities, self._decisions, self._round = None, self._decisions + 1, round

    def _sync(self) -> None:
        learner, sent = self._learner, self._reporter.next_arrays(self._round)
        self._server.store(self._position, sent, self._round)
        view = self._server.view(learner.view_fields).map(lambda values: values[:, None])
        learner.take_view(view, sent.tally, sent.shared)
        self._due = next_sync(learner.spec.sync, self._due)


def _live_spec(logged: Logged) -> Spec:
    """Its agents are the log's sites. Each may choose the arms that it has rows for, where the file allows any."""
    spec, agents = logged.spec, []
    has_rows = np.zeros((len(logged.sites), len(spec.arms) + 1), dtype=bool)
    has_rows[logged.site, logged.arm] = True
    for name, marks in zip(logged.sites, has_rows[:, :-1] & spec.in_play, strict=True):
        arms = [spec.arms[arm] for arm in np.flatnonzero(marks)]
        stated = (agent := spec.agent(name)) and agent.allowed
        allowed = [arm for arm in arms if not stated or arm in stated] or stated
        agents.append({"name": name or "0", "allowed": allowed})
    sync = spec.sync.model_dump(exclude={"deadline"}) | {"mode": "live"}
    # An arm may have no row at all, which only a reply's validation lets pass.
    return parse_reply(Spec, spec.document() | {"agents": agents, "sync": sync})


def _in_order(logged: Logged, random: np.random.Generator) -> tuple[Array, Array]:
    """The row and the value of each single reward, in the order of time.

    The file's order stands for that only if the arms were seen to be chosen one by one. Otherwise the rewards of one
    time are shuffled, as a policy must not be able to foresee the next row's arm.
    """
    counts = logged.counts.astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    rewards = logged.rewards[rows]
    if logged.are_hits:
        rewards = 1.0 * (np.arange(len(rows)) - (counts.cumsum() - counts)[rows] < np.rint(rewards * counts[rows]))
    by_site = np.lexsort((logged.lines, logged.site))
    pairs = (logged.site * (len(logged.spec.arms) + 1) + logged.arm)[by_site]
    sorted_by_arm = np.count_nonzero(np.diff(pairs)) < len(np.unique(pairs))
    if logged.periods is not None:
        order = np.lexsort((random.random(len(rows)), logged.periods[rows]))
    elif logged.are_stated and counts.max() == 1 and not sorted_by_arm:
        order = np.argsort(logged.lines)
    else:
        order = random.permutation(len(rows))
    return rows[order], rewards[order]
