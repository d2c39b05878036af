"""The built-in policies' settings. The server runs no policy, but must refuse a revision that no agent could follow."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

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
    floor: float | Literal["auto"] | dict[Name, float] | None = None
    """`Spec.floor` and `Spec.floor_ends` say what it means, unless it is a table of single arms."""
    ceiling: float | dict[Name, float] | None = None
    scale: float = Field(1.0, ge=0, le=1e6)
    prior: dict[Name, Prior] = Field(default_factory=dict, max_length=MAX_ARMS)

    @field_validator("floor", "ceiling", mode="before")
    @classmethod
    def _probabilities(cls, bound: object, info: ValidationInfo) -> object:
        values: list[Any] = [*bound.values()] if isinstance(bound, dict) else [bound]
        if (bound, info.field_name) != ("auto", "floor") and not all(
            type(v) in (int, float) and 0 <= v <= 1 for v in values
        ):
            auto = '"auto", ' * (info.field_name == "floor")
            raise InputError(f"give {auto}a probability from 0 to 1, or a table of those by arm; not {shown(bound)}")
        return bound

    def floors(self, spec: Spec) -> Array | float:
        """Each arm's lasting one."""
        return _by_arm(spec, self.floor, "floor", 0.0) if isinstance(self.floor, dict) else spec.floor

    def ceilings(self, spec: Spec) -> Array | float:
        if isinstance(self.ceiling, dict):
            return _by_arm(spec, self.ceiling, "ceiling", 1.0)
        return 1.0 if self.ceiling is None else self.ceiling

    def check(self, spec: Spec) -> list[str]:
        playing = set(spec.arms) - set(spec.retired)
        sizes = [len(playing.intersection(a.allowed) if a.allowed else playing) for a in spec.agents or []]
        arms = max(sizes, default=len(playing))
        if isinstance(self.floor, float) and self.floor * arms > 1 + 1e-9:
            raise InputError(
                f"policy.floor: {arms} arms cannot each have a probability of {self.floor:g}; the most is 1/{arms}",
                "floor",
            )
        floors, ceilings = self.floors(spec), self.ceilings(spec)
        if isinstance(self.floor, dict) and (total := float(np.sum(floors * spec.in_play))) > 1 + 1e-9:
            raise InputError(f"policy.floor: the arms' floors add up to {total:g}, which is more than 1", "floor")
        if isinstance(self.floor, float | dict) and (above := (floors > ceilings) & spec.in_play).any():
            raise InputError(
                f"policy.floor is above policy.ceiling for {shown(spec.arms[int(above.argmax())])}", "floor"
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


def _by_arm(spec: Spec, table: dict[str, float], key: str, otherwise: float) -> Array:
    values = np.full(len(spec.arms), otherwise)
    values[spec.known_arms(table, f"policy.{key}")] = list(table.values())
    return values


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
