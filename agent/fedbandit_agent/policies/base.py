"""What a policy is: settings, and NumPy over the last axis. One agent calls it on a row, the simulator on thousands."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, TypeVar, cast

import numpy as np

from fedbandit_protocol.arrays import Array, every
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.experiment.policies import Settings
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.forgetting.memories import Memories
from fedbandit_protocol.messages.view import PLAIN_FIELDS, View
from fedbandit_protocol.statistics.statistic import Statistic
from fedbandit_protocol.statistics.tally import Tally

_T = TypeVar("_T")
VisitorRule = Callable[[Array, Array], Array]
"""From each row's context and allowed arms to what `Policy.probabilities` gives."""
_DRAWS, _NUMBERS_IN_DRAW = 16, 2**14


class RandomNumbers(Protocol):
    def uniforms(self, pulls: Array) -> Array: ...

    def normals(self, pulls: Array) -> Array: ...


@dataclass(slots=True)
class Situation:
    """All that a policy may know. Arrays broadcast to (trials, agents, arms), and rows must not affect each other.

    Larger is always better here: under `goal = "min"`, means and views have had their sign changed.
    """

    spec: Spec
    t: int
    """The round in lockstep; live, the agent's own decisions plus one."""
    tally: Tally
    """The agent's own counts, means and variances."""
    sent: Tally
    """Its tally as it stood in the report that `view` answered."""
    view: View
    pending: Array
    """Pulls whose rewards are still awaited."""
    decisions: Array
    """The agent's decisions so far, shaped (trials, agents)."""
    observes: Array
    allowed: Array
    """The arms that may be chosen; every row has at least one."""
    state: dict[str, Array]
    """The policy's own memory, if it needs one: arrays that it may set and change. They are saved with the agent."""
    _derived: dict[object, tuple[View, Tally, Any]] = field(default_factory=dict, repr=False)
    context: Array | None = None
    """With `[context]`, the visitor's features in the order of their names, (trials, agents, features): a number as it
    is, a category as its place in its list (any other comes last), and NaN for a missing value."""
    memories: Memories | None = None
    """With `half_life`, what recent rewards say, in the user's own sign."""
    shared: Mapping[str, Statistic] = field(default_factory=dict, repr=False)
    shared_sent: Mapping[str, Statistic] = field(default_factory=dict, repr=False)
    """The agent's own part of the statistics that views hold: now, and in the report that `view` answered."""
    _random: RandomNumbers | None = field(default=None, repr=False)

    def uniform(self, draw: int = 0) -> Array:
        """A random number in [0, 1) for each row and arm. It depends on the seed, trial, agent, `t` and `draw` alone,
        so a run repeats. Each `draw`, from 0 to 15, gives other numbers."""
        assert self._random
        return self._random.uniforms(2 * self._places(draw) + 2**62)

    def normal(self, draw: int = 0) -> Array:
        """As `uniform`, from the standard normal distribution."""
        assert self._random
        return self._random.normals(self._places(draw))

    def _places(self, draw: int) -> Array:
        if not 0 <= draw < _DRAWS:
            raise ValueError(f"`draw` is from 0 to {_DRAWS - 1}")
        return (self.t * _DRAWS + draw) * _NUMBERS_IN_DRAW + np.arange(len(self.spec.arms))

    @property
    def agents(self) -> int:
        """N: the agents in the last view."""
        return max(self.view.agents, 1)

    def per_view(self, derive: "Callable[[Situation], _T]") -> _T:
        """What a module-level function makes of `view`, `sent` and `spec` alone, worked out once per view."""
        kept = self._derived.get(derive)
        if kept is None or kept[0] is not self.view or kept[1] is not self.sent:
            kept = self._derived[derive] = self.view, self.sent, derive(self)
        found: _T = kept[2]
        return found

    def pooled(self) -> tuple[Array, Array]:
        """All agents' count and mean of each arm: the last view plus own rewards since. The mean is 0 at count 0."""
        known = np.where(self.view["counts"] > 0, self.view["pooled_means"], 0.0)
        if (self.tally.counts == self.sent.counts).all() and (self.tally.means == self.sent.means).all():
            return self.view["counts"], known
        news = self.tally.counts - self.sent.counts
        counts = self.view["counts"] + news
        surplus = self.tally.counts * self.tally.means - self.sent.counts * self.sent.means - news * known
        return counts, known + surplus / np.maximum(counts, 1e-300)


def context_sums(s: Situation) -> Array:
    """With `[context]`, all agents' sums about zero: the last view's, plus this one's since."""
    own, others = cast(Linear, s.shared[Linear.name]), s.per_view(_other_agents_sums)
    return own.sums if others is None else own.with_others(s.spec, others)


def _other_agents_sums(s: Situation) -> Linear | None:
    sent, shared = cast(Linear | None, s.shared_sent.get(Linear.name)), s.view.statistics.get(Linear.name)
    return None if sent is None or shared is None else sent.others(s.spec, shared)


class Policy(Settings):
    """Subclass this, declare the `[policy]` settings as fields, and write `probabilities`."""

    name: ClassVar[str] = ""
    view_fields: ClassVar[tuple[str, ...]] = PLAIN_FIELDS
    """The fields of the view that it reads; no others are sent to it."""
    opening: ClassVar[bool] = False
    """Whether a lockstep agent pulls each of its arms once in round 0."""
    needs_variances: ClassVar[bool] = False
    """Whether reports carry the variances of real rewards even where `[reward] sigma` is stated."""

    @abstractmethod
    def probabilities(self, s: Situation) -> Array:
        """Each arm's chance of being chosen, up to a factor per row; a boolean mask means "one of these at random"."""

    def valid_until(self, t: int, arms: int) -> int:
        """The first time at which probabilities worked out at time t are stale. A new view ends them sooner."""
        return t + 1

    def stale_at(self, spec: Spec, t: int) -> int:
        """`valid_until`, for a policy whose answer depends on more than the number of arms."""
        return self.valid_until(t, len(spec.arms))

    def for_visitors(self, s: Situation) -> VisitorRule:
        """With `[context]`, the rule for each decision until `stale_at`. Override it to do the costly work once."""
        return lambda context, allowed: self.probabilities(replace(s, context=context, allowed=allowed))

    def extras(self, s: Situation) -> dict[str, Array]:
        """Further per-arm arrays for a report, which the server combines as `[sync] extras` says."""
        return {}


class RuleWithLists(ABC):
    """A `VisitorRule` that also gives one visitor's weights in plain lists. With arrays, NumPy's fixed costs would
    double the time of a decision and its reward (benchmarks.visitors)."""

    @abstractmethod
    def __call__(self, context: Array, allowed: Array) -> Array: ...

    @abstractmethod
    def for_one(self, context: list[float], allowed: list[int]) -> list[float]:
        """The same weights, for the arms at those positions alone. They are finite, and not all 0."""


def best(scores: Array, among: Array) -> Array:
    """A mask of the arms with the highest score among those marked, so that ties break at random."""
    scores = scores if every(among) else np.where(among, scores, -np.inf)
    top: Array = among & (scores == np.maximum.reduce(scores, -1, keepdims=True))
    return top


def first_of(preferred: Array, otherwise: Array) -> Array:
    """Row by row: the first mask if it marks any arm, else the second."""
    chosen: Array = preferred | (otherwise & ~preferred.any(-1, keepdims=True))
    return chosen
