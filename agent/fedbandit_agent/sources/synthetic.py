"""Made-up rewards with known means, which may change from round to round: `gaussian` and `bernoulli`."""

import math
from abc import abstractmethod
from bisect import bisect
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from fedbandit_protocol.arrays import Array, cells_of, flat
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_HORIZON
from fedbandit_protocol.experiment.parsing import Model, Name, Value
from fedbandit_protocol.experiment.sections import RewardSpec
from fedbandit_protocol.experiment.spec import Spec

from ..randomness import Stream
from ..rows import Rows
from .base import Rewards, SimulatedSource
from .visitors import MadeUpMetrics, MadeUpVisitors

_Spread = Annotated[float, Field(ge=0, le=1e12)]
_Means = Annotated[
    list[list[Value]],
    Field(min_length=1, fail_fast=True),
    BeforeValidator(
        lambda means: [means] if isinstance(means, list) and means and type(means[0]) is not list else means
    ),
]


class NewMeans(Model):
    """The means from that round on."""

    round: int = Field(ge=1, le=MAX_HORIZON)
    means: _Means


class _Synthetic(SimulatedSource):
    means: _Means
    changes: list[NewMeans] = Field(default_factory=list, fail_fast=True)
    effects: dict[Name, list[Value] | dict[Name, list[Value]]] = Field(default_factory=dict)
    metrics: dict[Name, list[Value]] = Field(default_factory=dict)

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        rewards = super().open(spec, rows)
        assert isinstance(rewards, _SyntheticRewards)
        rewards.meet(
            MadeUpVisitors(spec, rows, self.effects) if spec.context or self.effects else None,
            MadeUpMetrics(spec, rows, self.metrics) if self.metrics else None,
        )
        return rewards

    @field_validator("changes")
    @classmethod
    def _in_order(cls, changes: list[NewMeans]) -> list[NewMeans]:
        for earlier, later in pairwise(changes):
            if later.round <= earlier.round:
                raise InputError(f"list them in the order of their rounds; {later.round} follows {earlier.round}")
        return changes

    def stated(self, spec: Spec, rows: Rows) -> dict[int, Array]:
        """The stated means of these rows, shaped (1, 1 or agents, arms), by the round from which they hold."""
        later = {
            change.round: _of_rows(change.means, spec, rows, f"source.changes[{i}].means", "changes")
            for i, change in enumerate(self.changes)
        }
        return {0: _of_rows(self.means, spec, rows, "source.means", "means")} | later


def _of_rows(means: list[list[float]], spec: Spec, rows: Rows, where: str, key: str) -> Array:
    if wrong := [len(row) for row in means if len(row) != len(spec.arms)]:
        raise InputError(f"{where}: a row has {wrong[0]} entries, but there are {len(spec.arms)} arms", ("source", key))
    if len(means) == 1:
        return np.array([means])
    if rows.positions is None or len(means) != rows.fleet:
        raise InputError(
            f"{where} has {len(means)} rows: give one, or one for each of the {rows.fleet or 0} agents "
            "that the experiment lists",
            ("source", key),
        )
    return np.array([[means[i] for i in rows.positions]])


class _SyntheticRewards(Rewards):
    pulls_many = True

    def __init__(self, rows: Rows, stated: dict[int, Array]) -> None:
        self._rows, self._stated, self.change_rounds = rows, list(stated.values()), list(stated)[1:]
        self._period = -1
        self._visitors: MadeUpVisitors | None = None
        self._metrics: MadeUpMetrics | None = None
        self.go_to(0)

    def meet(self, visitors: MadeUpVisitors | None, metrics: MadeUpMetrics | None) -> None:
        self._visitors, self._metrics, self.pulls_many = visitors, metrics, not (visitors or metrics)
        self.regret = None if visitors is None else np.zeros(self._rows.shape[:2])

    def context(self, step: int) -> Array | None:
        return self._visitors.arrive(step) if self._visitors else None

    def metrics(self, arms: Array, step: int) -> Array | None:
        return self._metrics.values(arms, step) if self._metrics else None

    def go_to(self, round: int) -> None:
        if (period := bisect(self.change_rounds, round)) != self._period:
            centres, self.means = self._centres_and_means(self._stated[period])
            self._period, self._centres = period, self._rows.spread(centres)

    @abstractmethod
    def _centres_and_means(self, stated: Array) -> tuple[Array, Array]:
        """What rewards are drawn around, and their true means."""

    def _centres_of(self, arms: Array) -> Array:
        if self._visitors is not None and self.regret is not None:
            chosen, regret = self._visitors.served(self._centres, arms)
            self.regret += regret
            return chosen
        centres: Array = flat(self._centres)[arms if arms.size == 1 else cells_of(self._centres, arms)]
        return centres


class Gaussian(_Synthetic):
    spread: _Spread = 0.0
    noise: _Spread | None = None

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        reward = spec.reward
        if reward.kind == "binary":
            raise InputError('a gaussian source gives real rewards; for binary ones use kind = "bernoulli"')
        if (reward.min is not None or reward.max is not None) and not reward.clip:
            raise InputError("gaussian rewards are unbounded: with [reward] min or max, set clip = true")
        noise = reward.scale if self.noise is None else self.noise
        return GaussianRewards(spec, rows, self.stated(spec, rows), self.spread, noise)


class GaussianRewards(_SyntheticRewards):
    def __init__(self, spec: Spec, rows: Rows, stated: dict[int, Array], spread: float, noise: float) -> None:
        self._offsets = spread * Stream(spec.seed, rows.trials, rows.names, "means").normals(np.arange(len(spec.arms)))
        self._reward, self._noise = spec.reward, noise
        self._stream = Stream(spec.seed, rows.trials, rows.names, "reward", normal=True)
        super().__init__(rows, stated)

    def _centres_and_means(self, stated: Array) -> tuple[Array, Array]:
        centres = stated + self._offsets
        return centres, _clipped_means(centres, self._noise, self._reward) if self._reward.clip else centres

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        rewards: Array = self._centres_of(arms) + self._noise * self._stream.at(step)
        return rewards.clip(*self._reward.bounds) if self._reward.clip else rewards


def _clipped_means(centres: Array, noise: float, reward: RewardSpec) -> Array:
    def overshoot(distance: float) -> float:
        """The expected amount by which the noise exceeds `distance`."""
        if noise == 0:
            return max(-distance, 0.0)
        z = distance / noise
        return noise * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)

    low, high = reward.bounds
    means: Array = np.vectorize(lambda centre: centre + overshoot(centre - low) - overshoot(high - centre))(centres)
    return means


class Bernoulli(_Synthetic):
    @field_validator("means", "changes")
    @classmethod
    def _rates(cls, values: list[list[float]] | list[NewMeans]) -> object:
        rows = (row for each in values for row in (each.means if isinstance(each, NewMeans) else [each]))
        if outside := [mean for row in rows for mean in row if not 0 <= mean <= 1]:
            raise InputError(f"a bernoulli mean lies between 0 and 1, not {outside[0]}")
        return values

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        if spec.reward.bounds[0] > 0 or spec.reward.bounds[1] < 1:
            raise InputError("bernoulli rewards are 0 and 1, which [reward] min and max must admit")
        return BernoulliRewards(spec, rows, self.stated(spec, rows))


class BernoulliRewards(_SyntheticRewards):
    def __init__(self, spec: Spec, rows: Rows, stated: dict[int, Array]) -> None:
        self._stream = Stream(spec.seed, rows.trials, rows.names, "reward")
        super().__init__(rows, stated)

    def _centres_and_means(self, stated: Array) -> tuple[Array, Array]:
        return stated, stated

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        hits: Array = self._stream.at(step) < self._centres_of(arms)
        return hits.astype(float)
