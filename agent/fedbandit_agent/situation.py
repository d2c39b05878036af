"""What a policy is shown when it is asked for probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View
from fedbandit_protocol.statistics.noise import noise_variances
from fedbandit_protocol.statistics.statistic import Statistic
from fedbandit_protocol.statistics.tally import Tally

from .memories import Memories
from .randomness import Stream

_T = TypeVar("_T")
_DRAWS, _NUMBERS_IN_DRAW = 16, 2**14


@dataclass(slots=True)
class Situation:
    """All that a policy may know. Arrays broadcast to (trials, agents, arms), and rows must not affect each other.

    Larger is always better here: under `goal = "min"`, means and views have had their sign changed.
    """

    spec: Spec
    t: int
    """The round in lockstep; live, the agent's own decisions plus one."""
    tally: Tally
    """The agent's own counts, means and variances, with those of any other agents of its site."""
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
    random: Stream = field(repr=False)
    """The numbers behind `uniform` and `normal`."""
    derived: dict[object, tuple[View, Tally, Any]] = field(default_factory=dict, repr=False)
    """What `per_view` has worked out."""
    context: Array | None = None
    """With `[context]`, the visitor's features in the order of their names, (trials, agents, features): a number as it
    is, a category as its place in its list (any other comes last), and NaN for a missing value."""
    memories: Memories | None = None
    """With `half_life`, what recent rewards say, in the user's own sign."""
    peers: Tally | None = field(default=None, repr=False)
    """The part of `tally` and `sent` that is from the site's other agents, in the user's own sign."""
    shared: Mapping[str, Statistic] = field(default_factory=dict, repr=False)
    shared_sent: Mapping[str, Statistic] = field(default_factory=dict, repr=False)
    """The agent's own part of the statistics that views hold: now, and in the report that `view` answered."""
    at_site: Mapping[str, Statistic] = field(default_factory=dict, repr=False)
    """The statistics that never leave the site."""

    def uniform(self, draw: int = 0) -> Array:
        """A random number in [0, 1) for each row and arm. It depends on the seed, trial, agent, `t` and `draw` alone,
        so a run repeats. Each `draw`, from 0 to 15, gives other numbers."""
        return self.random.uniforms(2 * self._places(draw) + 2**62)

    def normal(self, draw: int = 0) -> Array:
        """As `uniform`, from the standard normal distribution."""
        return self.random.normals(self._places(draw))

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
        kept = self.derived.get(derive)
        if kept is None or kept[0] is not self.view or kept[1] is not self.sent:
            kept = self.derived[derive] = self.view, self.sent, derive(self)
        found: _T = kept[2]
        return found

    def noise(self, own: Tally) -> Array:
        """σ² as the view has it, giving way to the estimate from the site's own tally as that outgrows the view."""
        spec, viewed = self.spec, self.view["counts"]
        freedom = np.maximum(own.counts - 1, 0.0)
        local = noise_variances(spec.reward, spec.in_play, own.counts, own.means, own.counts * own.variances, freedom)
        shared = self.view["noise"] ** 2
        shared = np.where(viewed > 0, shared, (shared * spec.in_play).max(-1, keepdims=True))
        total = over_arms(np.maximum(viewed - self.sent.counts, 0.0) + own.counts)
        part = ratio(np.minimum(over_arms(viewed), total), total)
        noise: Array = np.maximum(part * shared + (1 - part) * local, 1e-60)
        return noise

    def pooled(self) -> tuple[Array, Array]:
        """All agents' count and mean of each arm: the last view plus own rewards since. The mean is 0 at count 0."""
        known = np.where(self.view["counts"] > 0, self.view["pooled_means"], 0.0)
        if (self.tally.counts == self.sent.counts).all() and (self.tally.means == self.sent.means).all():
            return self.view["counts"], known
        news = self.tally.counts - self.sent.counts
        counts = self.view["counts"] + news
        surplus = self.tally.counts * self.tally.means - self.sent.counts * self.sent.means - news * known
        return counts, known + surplus / np.maximum(counts, 1e-300)

    def of_rows(self, marked: Array) -> "Situation":
        """The situation of the marked rows alone, each as a trial with one agent. It has no `state` or `memories`."""

        def cut(values: Array) -> Array:
            rows: Array = np.broadcast_to(values, self.allowed.shape)[marked][:, None]
            return rows

        return Situation(
            spec=self.spec,
            t=self.t,
            tally=self.tally.map(cut),
            sent=self.sent.map(cut),
            view=self.view.map(cut),
            pending=cut(self.pending),
            decisions=self.decisions[marked][:, None],
            observes=cut(self.observes),
            allowed=cut(self.allowed),
            state={},
            random=self.random.of_rows(marked),
        )
