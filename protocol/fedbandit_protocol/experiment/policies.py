"""The built-in policies' settings. The server runs no policy, but must refuse a revision that no agent could follow."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from ..arrays import Array
from ..errors import InputError, listed, shown
from .limits import MAX_ARMS, MAX_VALUE
from .parsing import Model, Name, Value, parse
from .spec import Spec

_Weight = Annotated[float, Field(ge=0, le=MAX_VALUE)]


class Settings(Model):
    def check(self, spec: Spec) -> list[str]:
        """Warnings about running this policy in that experiment. Raise `InputError` if it cannot run at all."""
        return []


class Prior(Model):
    """As if the arm had had `weight` rewards with this mean."""

    mean: Value
    weight: _Weight


class ThompsonSettings(Settings):
    floor: float | Literal["auto"] | None = None
    """`Spec.floor` and `Spec.floor_ends` say what it means."""
    scale: float = Field(1.0, ge=0, le=1e6)
    prior: dict[Name, Prior] = Field(default_factory=dict, max_length=MAX_ARMS)

    @field_validator("floor", mode="before")
    @classmethod
    def _probability_or_auto(cls, floor: object) -> object:
        if floor != "auto" and not (isinstance(floor, int | float) and not isinstance(floor, bool) and 0 <= floor <= 1):
            raise InputError(f'give "auto", or a probability from 0 to 1, not {shown(floor)}')
        return floor

    def check(self, spec: Spec) -> list[str]:
        playing = set(spec.arms) - set(spec.retired)
        sizes = [len(playing.intersection(a.allowed) if a.allowed else playing) for a in spec.agents or []]
        arms = max(sizes, default=len(playing))
        if isinstance(self.floor, float) and self.floor * arms > 1 + 1e-9:
            raise InputError(
                f"policy.floor: {arms} arms cannot each have a probability of {self.floor:g}; the most is 1/{arms}",
                "floor",
            )
        spec.known_arms(self.prior, "policy.prior")
        low, high = spec.reward.bounds
        if outside := [arm for arm, prior in self.prior.items() if not low <= prior.mean <= high]:
            raise InputError(f"policy.prior: the mean of {listed(outside)} is outside {low:g} to {high:g}", "prior")
        return []

    def prior_of_arms(self, spec: Spec) -> tuple[Array, Array]:
        """Each arm's weight and mean."""
        priors = [self.prior.get(arm) for arm in spec.arms]
        weights, means = np.array([(p.weight, p.mean) if p else (0.0, 0.0) for p in priors]).T
        return weights, means


class FixedSettings(Settings):
    weights: list[_Weight] | dict[str, _Weight] | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _numbers(cls, weights: object) -> object:
        values = list(weights.values()) if isinstance(weights, dict) else weights
        if not isinstance(values, list) or any(type(value) not in (int, float) or value < 0 for value in values):
            raise InputError(f"give each arm a number that is not negative, as in [95, 5]; not {shown(weights)}")
        if not any(values):
            raise InputError("at least one weight must be positive")
        return weights

    def check(self, spec: Spec) -> list[str]:
        idle = spec.in_play & (self.weights_of_arms(spec) == 0)
        names = [arm for arm, marked in zip(spec.arms, idle, strict=True) if marked]
        return [f"the weight of {listed(names)} is 0, so no arm can win until that is retired"] if names else []

    def weights_of_arms(self, spec: Spec) -> Array:
        if self.weights is None:
            return np.ones(len(spec.arms))
        if len(self.weights) > len(spec.arms) or (len(self.weights) < len(spec.arms) and spec.revision == 1):
            raise InputError(
                f"policy.weights has {len(self.weights)} entries, but `arms` has {len(spec.arms)}",
                ("policy", "weights"),
            )
        given = self.weights if isinstance(self.weights, dict) else dict(zip(spec.arms, self.weights, strict=False))
        weights = np.full(len(spec.arms), min(weight for weight in given.values() if weight > 0))
        weights[spec.known_arms(given, "policy.weights")] = list(given.values())
        return weights


class RadiusSettings(Settings):
    scale: float = Field(1.0, ge=0, le=1e6)


class CooperativeSettings(RadiusSettings):
    alpha: float = Field(2.01, gt=2, le=1e6)


_SETTINGS: dict[str, type[Settings]] = {
    "thompson": ThompsonSettings,
    "fixed": FixedSettings,
    "feducb-ue": RadiusSettings,
    **dict.fromkeys(("aae-lcb", "aae-aae", "co-ucb"), CooperativeSettings),
}


def settings_of(spec: Spec) -> dict[str, object]:
    return {key: value for key, value in spec.policy.items() if key != "name"}


def check_settings(spec: Spec) -> None:
    """A user's own policy is known only to its agents."""
    if spec.policy_name in _SETTINGS:
        parse(_SETTINGS[spec.policy_name], settings_of(spec), "policy").check(spec)
