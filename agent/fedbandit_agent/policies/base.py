"""What a policy is: settings, and NumPy over the last axis. One agent calls it on a row, the simulator on thousands."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms
from fedbandit_protocol.experiment.policies import Settings
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import PLAIN_FIELDS

from ..situation import Situation

VisitorRule = Callable[[Array, Array], Array]
"""From each row's context and allowed arms to what `Policy.probabilities` gives."""


OfferRule = Callable[[Array], Array]
"""The same from the allowed arms alone."""


class Policy(Settings):
    """Subclass this, declare the `[policy]` settings as fields, and write `probabilities`."""

    name: ClassVar[str] = ""
    view_fields: ClassVar[tuple[str, ...]] = PLAIN_FIELDS
    """The fields of the view that it reads; no others are sent to it."""
    opening: ClassVar[bool] = False
    """Whether a lockstep agent pulls each of its arms once in round 0."""
    needs_variances: ClassVar[bool] = False
    """Whether reports carry the variances of real rewards even where `[reward] sigma` is stated."""

    @abstractmethod
    def probabilities(self, s: Situation) -> Array:
        """Each arm's chance of being chosen, up to a factor per row; a boolean mask means "one of these at random"."""

    def least_probability(self, s: Situation) -> float | Array:
        """The floor under each allowed arm's probability: one number, or one for each row and arm."""
        return 0.0

    def most_probability(self, s: Situation) -> float | Array:
        """The ceiling, likewise. What an arm cannot take goes where the policy would send it without that arm."""
        return 1.0

    def valid_until(self, t: int, arms: int) -> int:
        """The first time at which probabilities worked out at time t are stale. A new view ends them sooner."""
        return t + 1

    def stale_at(self, spec: Spec, t: int) -> int:
        """`valid_until`, for a policy whose answer depends on more than the number of arms."""
        return self.valid_until(t, len(spec.arms))

    def for_visitors(self, s: Situation) -> VisitorRule:
        """With `[context]`, the rule for each decision until `stale_at`. Override it to do the costly work once."""
        return lambda context, allowed: self.probabilities(replace(s, context=context, allowed=allowed))

    def for_offers(self, s: Situation) -> OfferRule:
        """Likewise, the rule for the decisions that are narrowed to some arms."""
        return lambda allowed: self.probabilities(replace(s, allowed=allowed))

    def extras(self, s: Situation) -> dict[str, Array]:
        """Further per-arm arrays for a report, which the server combines as `[sync] extras` says."""
        return {}


def best(scores: Array, among: Array) -> Array:
    """A mask of the arms with the highest score among those marked, so that ties break at random."""
    scores = np.where(among, scores, -np.inf)
    top: Array = among & (scores == np.maximum.reduce(scores, -1, keepdims=True))
    return top


def first_of(preferred: Array, otherwise: Array) -> Array:
    """Row by row: the first mask if it marks any arm, else the second."""
    chosen: Array = preferred | (otherwise & ~preferred.any(-1, keepdims=True))
    return chosen


def with_floor(weights: Array, allowed: Array, floor: float | Array) -> Array:
    """p = f + (1 - Σf)·w/Σw for each allowed arm, where f is its floor. Floors of over 1 in all are scaled down."""
    floors = floor * allowed
    floors = floors / np.maximum(over_arms(floors), 1.0)
    probabilities: Array = floors + np.maximum(1 - over_arms(floors), 0.0) * (weights / over_arms(weights))
    return probabilities
