"""What an agent believes about each arm under the experiment's objective, from its last view and its own rewards."""

from dataclasses import dataclass

import numpy as np

from fedbandit_protocol.noise import noise_variances, over_arms
from fedbandit_protocol.tally import Array, ratio

from .base import Situation

_OVERDUE = 2.0
_OWN = 4.0
_TAU = 1.0


@dataclass(frozen=True, slots=True)
class Beliefs:
    """An arm's value is as uncertain as the mean of `counts` rewards with the variance `noise`."""

    means: Array
    counts: Array
    noise: Array
    known: Array
    """Whether any site has a reward for the arm. The rest means nothing where none has."""
    depth: Array
    """The rewards behind the belief, on the scale of this agent's traffic."""


def beliefs(s: Situation) -> Beliefs:
    own, sent, viewed = s.tally, s.sent, s.view["counts"]
    counts = np.maximum(viewed - sent.counts, 0.0) + own.counts
    known = counts > 0
    shared = np.where(viewed > 0, s.view["estimates"], 0.0)
    noise = _noise(s, counts)
    traffic = ratio(over_arms(own.counts) + 1, over_arms(counts) + 1)
    depth = np.maximum(own.counts, traffic * counts)
    if s.spec.objective == "pooled":
        surplus = own.counts * (own.means - shared) - sent.counts * (sent.means - shared)
        return Beliefs(shared + ratio(surplus, counts), counts, noise, known, depth)

    share = traffic if s.spec.objective == "traffic" else 1 / s.agents
    compared = own.counts * (viewed > 0)
    level = ratio(over_arms(compared * (own.means - shared)), over_arms(compared))
    local = own.means - level
    # The view holds this site's old mean, or a stand-in for it. Few rewards mean few sites, each with more weight.
    weight = np.where(counts > own.counts, np.maximum(share, 1 / np.maximum(counts, 1.0)), 1.0) * (own.counts > 0)
    means = shared + weight * np.where(sent.counts > 0, own.means - sent.means, local - shared)
    means = np.where(viewed > 0, means, local)
    alone = _alone(s, share) * (own.counts > 0)
    means += alone * (local - means)
    effective = np.minimum(np.maximum(own.counts, 1.0) / (share + alone * (1 - share)), counts)
    effective = np.where(s.observes, effective, counts)
    if s.spec.objective == "personal":
        # A site that stands out on an arm by more than noise has shown that sites differ on it.
        error = noise / np.maximum(own.counts, 1e-30)
        spread = np.maximum(_TAU * s.view["spreads"] ** 2, (local - means) ** 2 - _OWN * error)
        trust = spread / (spread + error)
        variance = (1 - trust) * spread + (1 - trust) ** 2 * noise / np.maximum(effective, 1e-30)
        variance = np.maximum(variance, noise / np.maximum(counts, 1e-30))
        means, effective = level + means + trust * (local - means), noise / variance
    return Beliefs(means, effective, noise, known, depth)


def _noise(s: Situation, counts: Array) -> Array:
    """σ² as the view has it, giving way to the agent's own estimate as its unreported rewards outgrow the view."""
    own, viewed = s.tally, s.view["counts"]
    freedom = np.maximum(own.counts - 1, 0.0)
    local = noise_variances(s.spec.reward, own.counts, own.means, own.counts * own.variances, freedom)
    shared = s.view["noise"] ** 2
    shared = np.where(viewed > 0, shared, shared.max(-1, keepdims=True))
    part = np.minimum(ratio(over_arms(viewed), over_arms(counts)), 1.0)
    noise: Array = np.maximum(part * shared + (1 - part) * local, 1e-60)
    return noise


def _alone(s: Situation, share: Array | float) -> Array:
    """How far the agent goes by its own rewards: 0 until its sync is long overdue, then rising to 1."""
    sync = s.spec.sync
    due = _OVERDUE * (over_arms(s.sent.counts) * (sync.growth or 1.0) + (sync.every or 1))
    late = share * np.maximum(over_arms(s.tally.counts) / due - 1, 0.0)
    alone: Array = late / (late + 1)
    return alone
