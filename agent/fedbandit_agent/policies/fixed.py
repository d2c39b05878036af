"""A split that never moves: a plain A/B test, or a canary."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, field_validator

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError, listed, shown
from fedbandit_protocol.experiment.limits import MAX_HORIZON, MAX_VALUE
from fedbandit_protocol.experiment.spec import Spec

from .base import Policy, Situation

_Weight = Annotated[float, Field(ge=0, le=MAX_VALUE)]


class Fixed(Policy):
    """Choose each arm in proportion to its weight. `weights` has them in the order of the arms, or by name.

    Without it, all are equal. An arm that is added later gets the smallest positive weight. Where only arms of weight 0
    may be chosen, they are equally likely.
    """

    name: ClassVar[str] = "fixed"
    view_fields: ClassVar[tuple[str, ...]] = ()
    needs_variances: ClassVar[bool] = True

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

    def probabilities(self, s: Situation) -> Array:
        weights = self._of_arms(s.spec) * s.allowed
        return np.where(weights.any(-1, keepdims=True), weights, s.allowed)

    def valid_until(self, t: int, arms: int) -> int:
        return t + MAX_HORIZON

    def check(self, spec: Spec) -> list[str]:
        idle = [arm for arm, idle in zip(spec.arms, spec.in_play & (self._of_arms(spec) == 0), strict=True) if idle]
        return [f"the weight of {listed(idle)} is 0, so no arm can win until that is retired"] if idle else []

    def _of_arms(self, spec: Spec) -> Array:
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
