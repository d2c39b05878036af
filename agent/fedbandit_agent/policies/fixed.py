"""A split that never moves: a plain A/B test, or a canary."""

from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.limits import MAX_HORIZON
from fedbandit_protocol.experiment.policies import FixedSettings

from ..situation import Situation
from .base import Policy


class Fixed(FixedSettings, Policy):
    """Choose each arm in proportion to its weight. `weights` has them in the order of the arms, or by name.

    Without it, all are equal. An arm that is added later gets the smallest positive weight. Where only arms of weight 0
    may be chosen, they are equally likely.
    """

    name: ClassVar[str] = "fixed"
    view_fields: ClassVar[tuple[str, ...]] = ()
    needs_variances: ClassVar[bool] = True

    def probabilities(self, s: Situation) -> Array:
        weights = self.weights_of_arms(s.spec) * s.allowed
        return np.where(weights.any(-1, keepdims=True), weights, s.allowed)

    def valid_until(self, t: int, arms: int) -> int:
        return t + MAX_HORIZON
