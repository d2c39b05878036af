"""One policy's estimate from its weights, and whether the log can tell anything about it."""

from dataclasses import dataclass

import numpy as np

from fedbandit_protocol.arrays import Array

from .intervals import interval
from .logged import Logged

_FEWEST_ROWS = 100
_LEAST_COVER = 0.7


@dataclass(frozen=True)
class Estimate:
    """What a policy would have earned per decision. A row's weight w is its probability over the logged one."""

    name: str
    ips: float | None
    """Σ w·reward / rows: unbiased, but noisy. None, like `snips`, if no row has any weight."""
    snips: float | None
    """Σ w·reward / Σ w: usually the better guess."""
    effective_rows: float
    """(Σ w)² / Σ w²: as many unweighted rows would tell about as much."""
    low: float | None
    high: float | None
    """The interval's ends; None where the rewards' bounds are not known."""
    warning: str | None
    """Why the log cannot tell, if so."""


def estimate(
    name: str, logged: Logged, weights: Array, rewards: Array, counts: Array, heaviest: float | None
) -> Estimate:
    """The log's rewards that are not given here have no weight. For `heaviest`, see `interval`."""
    total = logged.total
    mass, earned = float(weights @ counts), float((weights * counts) @ rewards)
    if mass == 0:
        low, high = logged.bounds or (None, None)
        return Estimate(name, None, None, 0.0, low, high, "the log cannot tell: no row shows its choices")
    snips, effective = earned / mass, 1 / float((weights / mass) ** 2 @ counts)
    low = high = warning = None
    if logged.bounds is not None:
        low, high = _interval(logged, weights, rewards, counts, heaviest)
        low, high = min(low, high, snips), max(low, high, snips)
    # The weights' mean is 1 if the log gave a chance to all that the policy would do.
    if mass < _LEAST_COVER * total:
        warning = f"the log cannot tell much: it shows only about {mass / total:.0%} of these choices"
    elif effective < _FEWEST_ROWS:
        warning = "the log cannot tell much: too few effective rows"
    return Estimate(name, earned / total, snips, effective, low, high, warning)


def _interval(
    logged: Logged, weights: Array, rewards: Array, counts: Array, heaviest: float | None
) -> tuple[float, float]:
    assert logged.bounds is not None
    low, high = logged.bounds
    scaled = (rewards - low) / (high - low)
    if counts.max() > 1:  # A row of several rewards is taken at its most spread: all at one bound or the other.
        weights, counts = np.tile(weights, 2), np.concatenate([counts * scaled, counts * (1 - scaled)])
        scaled = np.repeat([1.0, 0.0], len(scaled))
    rest = max(logged.total - counts.sum(), 0.0)
    confidence = logged.spec.verdict_rules.confidence
    ends = interval(np.append(weights, 0), np.append(scaled, 0), np.append(counts, rest), confidence, heaviest)
    return low + ends[0] * (high - low), low + ends[1] * (high - low)
