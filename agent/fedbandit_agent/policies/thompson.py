"""fedbandit's own policy: Thompson sampling with known probabilities, for every objective."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.noise import over_arms
from fedbandit_protocol.spec import Spec
from fedbandit_protocol.tally import Array, ratio

from .base import Policy, Situation, first_of
from .thompson_beliefs import Beliefs, beliefs
from .thompson_chances import chances

_WIDTH = 0.85
"""Deviations are this much of their statistical size."""
_SWEEP = 0.02
"""The part of a fair share that goes to an arm which only other sites have tried."""


class Thompson(Policy):
    """Choose each arm with the chance that it is the best, which is worked out and not sampled.

    `thompson_beliefs` gives each arm a mean and an effective count c. A real reward's value is taken as normal with
    deviation 0.85·scale·σ/√c. A binary one's is normal on the scale arcsin √p, where the noise does not depend on p.

    An arm that no site has tried gets a fair share, 1/K. Each weight is then divided by 1 + load/(rewards + 1), where
    the load is half the arm's pending pulls plus a sixteenth of those it is about to get, so that no arm is chosen far
    ahead of its evidence. Last, `floor` is set aside for every allowed arm, and the rest shared by weight.
    """

    name: ClassVar[str] = "thompson"
    view_fields: ClassVar[tuple[str, ...]] = ("counts", "estimates", "noise", "spreads")
    needs_variances: ClassVar[bool] = True

    floor: float = Field(0.0, ge=0, le=1)
    scale: float = Field(1.0, ge=0, le=1e6)

    def probabilities(self, s: Situation) -> Array:
        belief = beliefs(s)
        arms, local = over_arms(s.allowed * 1.0), s.allowed & s.observes
        sweep = 0.0 if s.spec.objective == "pooled" else _SWEEP
        untried = local * np.where(belief.known, sweep * (s.tally.counts == 0), 1.0) / arms
        weights = self._chances(s, belief) * np.maximum(1 - over_arms(untried), 0.0) + untried
        weights = np.where(over_arms(weights) > 0, weights, first_of(local, s.allowed) / arms)

        coming = weights * (self.valid_until(s.t, weights.shape[-1]) - s.t)
        weights = weights / (1 + (s.pending / 2 + coming / 16) / (belief.depth + 1))
        floor = np.minimum(self.floor, 1 / arms)
        found: Array = (floor + np.maximum(1 - floor * arms, 0.0) * ratio(weights, over_arms(weights))) * s.allowed
        return found

    def _chances(self, s: Situation, belief: Beliefs) -> Array:
        counts = np.maximum(belief.counts, 1e-6)
        if s.spec.reward.kind == "binary":
            rates = belief.means + (s.spec.reward.goal == "min")  # minimised means are negated: count the zeros
            rates = (rates.clip(0.0, 1.0) * counts + 0.5) / (counts + 1)
            centres, errors = np.arcsin(np.sqrt(np.ascontiguousarray(rates))), 0.5 / np.sqrt(counts + 1)
        else:
            centres, errors = belief.means, np.sqrt(belief.noise / counts)
        deviations = _WIDTH * max(self.scale, 1e-9) * errors
        # An arm that the agent does not observe teaches it nothing, and so counts at a cautious, nearly fixed value.
        centres = np.where(s.observes, centres, centres - deviations / 2)
        deviations = np.maximum(np.where(s.observes, deviations, deviations / 8), 1e-14 * np.abs(centres))
        return chances(centres, deviations, s.allowed & belief.known)

    def valid_until(self, t: int, arms: int) -> int:
        """A sixteenth more decisions, but at most 500; with many arms, long enough to spread the cost."""
        return t + max(1 + arms // 32, min(t // 16, max(500, arms)))

    def check(self, spec: Spec) -> list[str]:
        playing = set(spec.arms) - set(spec.retired)
        sizes = [len(playing.intersection(a.allowed) if a.allowed else playing) for a in spec.agents or []]
        arms = max(sizes, default=len(playing))
        if self.floor * arms > 1 + 1e-9:
            raise InputError(
                f"policy.floor: {arms} arms cannot each have a probability of {self.floor:g}; the most is 1/{arms}",
                "floor",
            )
        return []
