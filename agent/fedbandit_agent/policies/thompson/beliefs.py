"""What an agent believes about each arm under the experiment's objective, from its last view and its own rewards."""

from dataclasses import dataclass, replace

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.experiment.spec import Spec

from ...situation import Situation

_TINY = 1e-30
_MOST_BINARY_NOISE = np.array(0.25)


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

    def with_prior(self, weights: Array, means: Array) -> "Beliefs":
        """As if each arm had had so many more rewards with that mean."""
        own = self.counts * self.known
        means = np.where(weights > 0, ratio(own * self.means + weights * means, own + weights), self.means)
        counts = np.where(weights > 0, own + weights, self.counts)
        return replace(self, means=means, counts=counts, known=self.known | (weights > 0), depth=self.depth + weights)


def recent_beliefs(s: Situation) -> Beliefs:
    """Those of one of the memories, which is drawn by its weight. It serves until the probabilities are stale.

    Every reward counts alike in a memory, while the lifetime beliefs weigh the sites as the objective says. So where a
    memory still holds the part f of an arm's rewards, those beliefs have the weight f, less the level of all arms.
    """
    assert s.memories
    # Under privacy they last so long that a draw would be a gamble.
    counts, means = s.memories.drawn(np.full((1, 1, 1), 0.5) if s.spec.privacy else s.uniform()[..., :1])
    lifetime, everyone, sign = beliefs(s), all_sites_counts(s), s.spec.reward.sign
    weights = ratio(counts - s.memories.prior[..., 0, :], everyone).clip(0.0, 1.0)
    surplus = lifetime.means - s.memories.means[..., -1, :] * sign
    level = ratio(over_arms(everyone * surplus), over_arms(everyone))
    return replace(
        lifetime,
        means=weights * (lifetime.means - level) + (1 - weights) * means * sign,
        counts=1 / (weights / np.maximum(lifetime.counts, _TINY) + (1 - weights) / counts),
        noise=s.memories.noise[..., 0, :],
    )


def all_sites_counts(s: Situation) -> Array:
    return np.asarray(np.maximum(s.view["counts"] - s.sent.counts, 0.0) + s.tally.counts)


def beliefs(s: Situation) -> Beliefs:
    own, sent, viewed = s.tally, s.sent, s.view["counts"]
    everyone = all_sites_counts(s)
    shared = np.where(viewed > 0, s.view["estimates"], 0.0)
    noise = s.noise(own) if _needs_noise(s) else _MOST_BINARY_NOISE
    traffic = (over_arms(own.counts) + 1) / (over_arms(everyone) + 1)
    if s.spec.objective == "pooled":
        surplus = own.counts * (own.means - shared) - sent.counts * (sent.means - shared)
        means, counts = shared + surplus / np.maximum(everyone, _TINY), everyone
    else:
        share = traffic if s.spec.objective == "traffic" else np.array(1 / s.agents)
        compared = own.counts * ((viewed > 0) & s.spec.in_play)
        level = ratio(over_arms(compared * (own.means - shared)), over_arms(compared))
        local = own.means - level
        means, counts = _over_sites(s, shared, local, everyone, share, noise)
        if s.spec.objective == "personal":
            means, counts = _at_this_site(s, means, counts, local, noise)
            means, counts = means + level, np.minimum(counts, everyone)
    return Beliefs(means, counts, noise, everyone > 0, np.maximum(own.counts, traffic * everyone))


def has_known_noise(spec: Spec) -> bool:
    """Binary rewards have it on the scale arcsin √p, unless privacy has added its own."""
    return spec.reward.kind == "binary" and not spec.privacy


def _needs_noise(s: Situation) -> bool:
    """Where it is known, the estimate matters only beside the sites' spread."""
    return not has_known_noise(s.spec) or s.spec.objective == "personal" or not s.tally.counts.all()


def _over_sites(
    s: Situation, shared: Array, local: Array, everyone: Array, share: Array, noise: Array
) -> tuple[Array, Array]:
    """The mean over sites, of which this one has the given share. `local` is its means less its level.

    The effective count is n / share, from the agent's own count n, so an agent that lags on an arm tries it more.
    """
    own, sent = s.tally, s.sent
    tried = own.counts > 0
    # This site's weight in an arm's mean. Few rewards mean few sites, each with more weight.
    weight = np.where(everyone > own.counts, np.maximum(share, 1 / np.maximum(everyone, 1.0)), 1.0) * tried
    alone = _alone(s, share) * tried
    # The view holds this site's old mean, or a stand-in for it.
    news = own.means - sent.means
    means = shared + weight * (news if sent.counts.all() else np.where(sent.counts > 0, news, local - shared))
    means = np.where(s.view["counts"] > 0, means, local)
    if alone.any():
        means, share = means + alone * (local - means), share + alone * (1 - share)
    counts = np.minimum(np.maximum(own.counts, 1.0) / share, everyone)
    if not tried.all():  # The more sites differ, the less the others' rewards say about an arm that is untried here.
        counts = np.where(tried, counts, counts / (1 + 2 * s.view["spreads"] ** 2 / noise))
    return means, np.where(s.observes, counts, everyone)


def _alone(s: Situation, share: Array) -> Array:
    """How far the agent goes by its own rewards: 0 until it has twice those of its next sync, then rising to 1."""
    sync = s.spec.sync
    due = over_arms(s.sent.counts) * (sync.growth or 1.0) + (sync.every or 1)
    late = share * np.maximum(over_arms(s.tally.counts) / (2 * due) - 1, 0.0)
    alone: Array = late / (late + 1)
    return alone


def _at_this_site(s: Situation, means: Array, counts: Array, local: Array, noise: Array) -> tuple[Array, Array]:
    """The site's own means, shrunk toward those over all sites by the factor σ²/n over τ² + σ²/n."""
    error = noise / np.maximum(s.tally.counts, _TINY)
    # A site that stands out on an arm by more than two errors has shown that sites differ on it, whatever the rest do.
    spread = np.maximum(s.view["spreads"] ** 2, (local - means) ** 2 - 4 * error)
    shrink = error / (spread + error)
    variance = shrink * spread + shrink**2 * noise / np.maximum(counts, _TINY)
    return local + shrink * (means - local), noise / variance
