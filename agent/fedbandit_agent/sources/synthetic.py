"""Made-up rewards with known means: `gaussian` and `bernoulli`."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from fedbandit_protocol.arrays import Array, cells_of, flat
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import Value
from fedbandit_protocol.experiment.spec import RewardSpec, Spec

from ..learning.randomness import Stream
from ..learning.rows import Rows
from .base import Rewards, SimulatedSource

_Spread = Annotated[float, Field(ge=0, le=1e12)]


class _Synthetic(SimulatedSource):
    means: Annotated[list[list[Value]], Field(min_length=1, fail_fast=True)]

    @field_validator("means", mode="before")
    @classmethod
    def _one_row(cls, means: object) -> object:
        return [means] if isinstance(means, list) and means and not isinstance(means[0], list) else means

    def centres(self, spec: Spec, rows: Rows) -> Array:
        """The stated means of these rows, shaped (1, 1 or agents, arms)."""
        if wrong := [len(row) for row in self.means if len(row) != len(spec.arms)]:
            raise InputError(
                f"source.means: a row has {wrong[0]} entries, but there are {len(spec.arms)} arms", "means"
            )
        if len(self.means) == 1:
            return np.array([self.means])
        if rows.positions is None or len(self.means) != rows.fleet:
            raise InputError(
                f"source.means has {len(self.means)} rows: give one, or one for each of the {rows.fleet or 0} agents "
                "that the experiment lists",
                "means",
            )
        return np.array([[self.means[i] for i in rows.positions]])


class Gaussian(_Synthetic):
    spread: _Spread = 0.0
    noise: _Spread | None = None

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        reward = spec.reward
        if reward.kind == "binary":
            raise InputError('a gaussian source gives real rewards; for binary ones use kind = "bernoulli"')
        if (reward.min is not None or reward.max is not None) and not reward.clip:
            raise InputError("gaussian rewards are unbounded: with [reward] min or max, set clip = true")
        offsets = Stream(spec.seed, rows.trials, rows.names, "means").normals(np.arange(len(spec.arms)))
        noise = reward.scale if self.noise is None else self.noise
        return GaussianRewards(spec, rows, self.centres(spec, rows) + self.spread * offsets, noise)


class GaussianRewards(Rewards):
    def __init__(self, spec: Spec, rows: Rows, centres: Array, noise: float) -> None:
        self._centres, self._bounds = rows.spread(centres), spec.reward.bounds if spec.reward.clip else None
        self._noise, self._stream = noise, Stream(spec.seed, rows.trials, rows.names, "reward", normal=True)
        self.means = _clipped_means(centres, noise, spec.reward) if spec.reward.clip else centres

    def pull(self, arms: Array, step: int, counts: Array | None) -> Array:
        rewards: Array = flat(self._centres)[cells_of(self._centres, arms)] + self._noise * self._stream.at(step)
        return rewards.clip(*self._bounds) if self._bounds else rewards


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
    @field_validator("means")
    @classmethod
    def _rates(cls, means: list[list[float]]) -> list[list[float]]:
        if outside := [mean for row in means for mean in row if not 0 <= mean <= 1]:
            raise InputError(f"a bernoulli mean lies between 0 and 1, not {outside[0]}")
        return means

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        if spec.reward.bounds[0] > 0 or spec.reward.bounds[1] < 1:
            raise InputError("bernoulli rewards are 0 and 1, which [reward] min and max must admit")
        return BernoulliRewards(spec, rows, self.centres(spec, rows))


class BernoulliRewards(Rewards):
    def __init__(self, spec: Spec, rows: Rows, means: Array) -> None:
        self.means, self._rates = means, rows.spread(means)
        self._stream = Stream(spec.seed, rows.trials, rows.names, "reward")

    def pull(self, arms: Array, step: int, counts: Array | None) -> Array:
        hits: Array = self._stream.at(step) < flat(self._rates)[cells_of(self._rates, arms)]
        return hits.astype(float)
