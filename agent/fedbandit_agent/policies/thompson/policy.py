"""fedbandit's own policy: Thompson sampling with known probabilities, for every objective."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedbandit_protocol.arrays import Array, over_arms
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.spec import Spec

from ..base import Policy, Situation, first_of
from .beliefs import Beliefs, beliefs
from .probabilities import chances

_WIDTH = 0.85
"""Deviations are this much of their statistical size."""
_SWEEP = 0.02
"""The part of a fair share that goes to an arm which only other sites have tried."""
_SWEPT = 0.25
"""The most pulls that it may expect from one set of probabilities, as a single one is wanted."""
_MARGIN = 1.5
"""It is ruled out at √(this · ln of all decisions) errors behind. At 1, the best arm is now and then lost for long."""


class Thompson(Policy):
    """Choose each arm with the chance that it is the best, which is worked out and not sampled.

    `beliefs` gives each arm a mean and an effective count c. A real reward's value is taken as normal with
    deviation 0.85·scale·σ/√c. A binary one's is normal on the scale arcsin √p, where the noise does not depend on p.

    An arm that no site has tried gets a fair share, 1/K, and one that only others have tried a little, if it is worth a
    try. Each weight is then divided by 1 + load/(rewards + 1), where the load is half the arm's pending pulls plus a
    sixteenth of those it is about to get, so that no arm is chosen far ahead of its evidence. Last, `floor` is set
    aside for every allowed arm, and the rest shared by weight.
    """

    name: ClassVar[str] = "thompson"
    view_fields: ClassVar[tuple[str, ...]] = ("counts", "estimates", "noise", "spreads")
    needs_variances: ClassVar[bool] = True

    floor: float = Field(0.0, ge=0, le=1)
    scale: float = Field(1.0, ge=0, le=1e6)

    def probabilities(self, s: Situation) -> Array:
        belief = beliefs(s)
        centres, errors = _normal(s, belief)
        life = self.valid_until(s.t, centres.shape[-1]) - s.t
        arms, local = over_arms(s.allowed * 1.0), s.allowed & s.observes
        weights = self._chances(s, centres, errors, s.allowed & belief.known)
        if not s.tally.counts.all():
            sweep = np.minimum(_SWEEP, _SWEPT * arms / life) * _worth_a_try(s, centres, errors, belief.known)
            untried = local * np.where(belief.known, sweep, 1.0) / arms
            weights = weights * np.maximum(1 - over_arms(untried), 0.0) + untried
            weights = np.where(over_arms(weights) > 0, weights, first_of(local, s.allowed) / arms)

        weights = weights / (1 + (s.pending / 2 + weights * (life / 16)) / (belief.depth + 1))
        weights /= over_arms(weights)
        if self.floor:
            floor = np.minimum(self.floor, 1 / arms)
            weights = (floor + np.maximum(1 - floor * arms, 0.0) * weights) * s.allowed
        found: Array = weights
        return found

    def _chances(self, s: Situation, centres: Array, errors: Array, among: Array) -> Array:
        deviations = _WIDTH * max(self.scale, 1e-9) * errors
        if not s.observes.all():
            # An arm that the agent does not observe teaches it nothing, and so counts at a cautious, near fixed value.
            centres = np.where(s.observes, centres, centres - deviations / 2)
            deviations = np.where(s.observes, deviations, deviations / 8)
        return chances(centres, np.maximum(deviations, 1e-14 * np.abs(centres)), among)

    def valid_until(self, t: int, arms: int) -> int:
        """A sixteenth more decisions, but at most 2,000; with many arms, long enough to spread the cost."""
        return t + max(1 + arms // 32, min(t // 16, max(2000, arms)))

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


def _normal(s: Situation, belief: Beliefs) -> tuple[Array, Array]:
    """Each arm's centre and standard error, on the scale where its value is taken as normal."""
    counts = np.maximum(belief.counts, 1e-6)
    if s.spec.reward.kind != "binary":
        return belief.means, np.sqrt(belief.noise / counts)
    rates = belief.means + (s.spec.reward.goal == "min")  # minimised means are negated: count the zeros
    rates = (np.minimum(np.maximum(rates, 0.0), 1.0) * counts + 0.5) / (counts + 1)
    return np.arcsin(np.sqrt(np.ascontiguousarray(rates))), 0.5 / np.sqrt(counts + 1)


def _worth_a_try(s: Situation, centres: Array, errors: Array, known: Array) -> Array:
    """Of the arms that this site has not tried, those that it should, whatever their chances.

    Where sites seek one best arm, a sample of them can rule an arm out for the rest, so that a large fleet does not pay
    for every arm at every site. The margin grows with all sites' decisions, so no arm is ruled out for good. Nor is
    one that has had a reward for each site: others are choosing it, and this site's favourite may only be flattered by
    the site's level.
    """
    untried: Array = (s.tally.counts == 0) & (s.spec.objective != "pooled")
    if s.spec.objective == "personal":
        return untried
    top = np.where(known & s.allowed, centres, -np.inf).max(-1, keepdims=True)
    close = centres + errors * math.sqrt(_MARGIN * math.log(s.t * s.agents + 1)) >= top
    worth: Array = untried & (close | (s.view["counts"] >= s.agents))
    return worth
