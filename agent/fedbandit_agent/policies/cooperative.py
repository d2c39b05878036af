"""The three policies of "Cooperative Stochastic Bandits with Asynchronous Agents and Constrained Feedback"
(Yang, Chen, Pasteris, Hajiesmaili, Lui and Towsley).

An arm has one mean everywhere. An agent may pull any arm, but sees the rewards of its local arms only.
"""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.policies import CooperativeSettings

from ..situation import Situation
from .base import Policy, best, first_of


class _Cooperative(CooperativeSettings, Policy):
    view_fields: ClassVar[tuple[str, ...]] = ("counts", "pooled_means")

    def radius(self, s: Situation, counts: Array) -> Array:
        """w = scale·σ·sqrt(2 α ln t / c), infinite at c = 0. With σ = 1/2 and δ = 1/t, that is equation 1."""
        width = self.scale * s.spec.reward.scale * math.sqrt(2 * self.alpha * math.log(s.t))
        if counts.all():
            return width / np.sqrt(counts)
        return np.where(counts > 0, width / np.sqrt(np.maximum(counts, 1e-300)), np.inf)


class _Elimination(_Cooperative):
    def probabilities(self, s: Situation) -> Array:
        counts, means = s.pooled()
        radius = self.radius(s, counts)
        lower = means - radius
        alive = (means + radius >= lower.max(-1, keepdims=True)) & s.allowed
        local = best(-(counts + s.pending), alive & s.observes)
        if local.any(-1).all():
            return local
        return first_of(local, self.second_stage(alive, best(lower, s.allowed)))

    @abstractmethod
    def second_stage(self, alive: Array, surest: Array) -> Array:
        """The choice of an agent with no alive local arm. `surest` marks the allowed arm with the largest μ - w."""


class AaeLcb(_Elimination):
    """Algorithm 1: the least observed alive local arm; with none, the arm with the largest μ - w (equation 3).

    c and μ are the pooled count and mean. An arm is alive if μ + w >= the largest μ - w of any arm, judged afresh at
    every decision. The arm with that largest μ - w is alive itself, so in the second stage it is an external one,
    unless `allowed` rules it out.

    Correction: equation 2 has its difference reversed and would drop the best arm; this follows the prose.
    Beyond the paper: pending pulls count toward "least observed", but never toward an elimination.
    """

    name: ClassVar[str] = "aae-lcb"

    def second_stage(self, alive: Array, surest: Array) -> Array:
        return surest


class AaeAae(_Elimination):
    """Section 3.3: the first stage of `aae-lcb`, then a random alive external arm.

    Beyond the paper: if `allowed` leaves no alive arm, it takes the allowed one with the largest μ - w.
    """

    name: ClassVar[str] = "aae-aae"

    def second_stage(self, alive: Array, surest: Array) -> Array:
        return first_of(alive, surest)


class CoUcb(_Cooperative):
    """Section 3.3: the arm with the largest μ + w, local or not.

    Beyond the paper: pending pulls narrow w, and an arm with pending pulls only is as good as the best.
    """

    name: ClassVar[str] = "co-ucb"

    def probabilities(self, s: Situation) -> Array:
        counts, means = s.pooled()
        if s.pending.any():
            highest = np.where(counts > 0, means, means.min(-1, keepdims=True)).max(-1, keepdims=True)
            counts, means = counts + s.pending, np.where(counts > 0, means, highest)
        return best(means + self.radius(s, counts), s.allowed)
