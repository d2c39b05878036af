"""fedbandit's own policy: Thompson sampling with known probabilities, for every objective."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.noise import over_arms
from fedbandit_protocol.spec import Spec
from fedbandit_protocol.tally import Array, ratio

from .base import Policy, Situation, first_of
from .thompson_beliefs import beliefs
from .thompson_chances import chances

_WIDTH = 0.85
_PRIOR = 0.5
_SWEEP = 4.0
_EXT = 1.0
_LIFE = 16
_BWIDTH = 0.85


class Thompson(Policy):
    """Choose each arm with the chance that it is the best."""

    name: ClassVar[str] = "thompson"
    view_fields: ClassVar[tuple[str, ...]] = ("counts", "estimates", "noise", "spreads")
    needs_variances: ClassVar[bool] = True

    floor: float = Field(0.0, ge=0, le=1)
    scale: float = Field(1.0, ge=1e-3, le=1e3)

    def probabilities(self, s: Situation) -> Array:
        belief = beliefs(s)
        counts = np.where(belief.known, np.maximum(belief.counts, 1e-6), 1.0)
        if s.spec.reward.kind == "binary":
            rates = ((belief.means + (s.spec.reward.goal == "min")).clip(0.0, 1.0) * counts + _PRIOR) / (
                counts + 2 * _PRIOR
            )
            centres = np.arcsin(np.sqrt(np.ascontiguousarray(rates)))
            deviations = _BWIDTH * self.scale * 0.5 / np.sqrt(counts + 2 * _PRIOR)
        else:
            centres, deviations = belief.means, _WIDTH * self.scale * np.sqrt(belief.noise / counts)
        centres = np.where(s.observes, centres, centres - _EXT * deviations)
        deviations = np.maximum(np.where(s.observes, deviations, deviations / 8), 1e-14 * np.abs(centres))
        weights = chances(centres, deviations, s.allowed & belief.known)

        arms, local = over_arms(s.allowed * 1.0), s.allowed & s.observes
        untried = (local & ~belief.known) / arms
        if s.spec.objective != "pooled":
            sweep = np.minimum(s.decisions[..., None] / (_SWEEP * arms), 1.0) ** 2
            untried = untried + (local & belief.known & (s.tally.counts == 0)) * sweep / arms
        weights = weights * np.maximum(1 - over_arms(untried), 0.0) + untried
        weights = np.where(over_arms(weights) > 0, weights, first_of(local, s.allowed))

        life = self.valid_until(s.t, weights.shape[-1]) - s.t
        weights = weights / (1 + (s.pending / 2 + weights * life / 16) / (belief.depth + 1))
        floor = np.minimum(self.floor, 1 / arms)
        probabilities: Array = (
            floor + np.maximum(1 - floor * arms, 0.0) * ratio(weights, over_arms(weights))
        ) * s.allowed
        return probabilities

    def valid_until(self, t: int, arms: int) -> int:
        return t + max(1 + arms // 32, min(t // _LIFE, max(500, arms)))

    def check(self, spec: Spec) -> list[str]:
        in_play = set(spec.arms) - set(spec.retired)
        arms = (
            max(len(in_play.intersection(a.allowed) if a.allowed else in_play) for a in spec.agents)
            if spec.agents
            else len(in_play)
        )
        if self.floor * arms > 1 + 1e-9:
            raise InputError(
                f"policy.floor: {arms} arms cannot each have a probability of {self.floor:g}; the most is 1/{arms}"
            )
        return []
