"""fedbandit's own policy: Thompson sampling with known probabilities, for every objective."""

import math
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.context.regression import Regression
from fedbandit_protocol.experiment.policies import ThompsonSettings
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import LEADING, SUSPECTED
from fedbandit_protocol.privacy import epoch_length

from ...context.numbers import Numbers
from ...context.rule import RegressionRule
from ...context.sums import FadingSums, all_sites_sums
from ...situation import Situation
from ..base import OfferRule, Policy, VisitorRule, first_of, with_floor
from .beliefs import Beliefs, beliefs, has_known_noise, recent_beliefs
from .changes import changes_from_model, with_outages
from .floor import ending_floor
from .probabilities import chances

_WIDTH = 0.85
"""Deviations are this much of their statistical size. At 1, a best arm that starts badly is lost less often, and the
mean regret is higher."""
_RECENT_WIDTH, _CONTEXT_WIDTH = 0.65, 0.55
"""The width where rewards are forgotten, and where there is context. Both bring exploration of their own."""
_WATCHFUL, _WATCHFUL_WITH_CONTEXT = 32, 200
"""With `half_life = "auto"`, the most decisions that share their probabilities. A busy site takes up to four times
as many, as renewing them is most of what a decision costs."""
_SWEEP = 0.02
"""The part of a fair share that goes to an arm which only other sites have tried."""
_SWEPT = 0.25
"""The most pulls that it may expect from one set of probabilities, as a single one is wanted."""
_SPREAD_WHILE_SUSPECTED = 0.5
"""The part of the decisions that is spread over all arms while one is past a guardrail."""
_MARGIN = 1.5
"""It is ruled out at √(this · ln of all decisions) errors behind. At 1, the best arm is now and then lost for long."""


class Thompson(ThompsonSettings, Policy):
    """Choose each arm with the chance that it is the best, which is worked out and not sampled.

    `beliefs` gives each arm a mean and an effective count c. A real reward's value is taken as normal with
    deviation 0.85·scale·σ/√c. A binary one's is normal on the scale arcsin √p, where the noise does not depend on p.

    An arm that no site has tried gets a fair share, 1/K, and one that only others have tried a little, if it is worth a
    try. Each weight is then divided by 1 + load/(rewards + 1), where the load is half the arm's pending pulls plus a
    sixteenth of those it is about to get, so that no arm is chosen far ahead of its evidence. Last, each
    arm's floor is set aside, and the rest is shared by weight: here for a floor that ends, and else by the chooser.

    With `half_life` the means and counts are those of a memory, and with `[context]` those of a regression. `prior`
    adds to any of them, and to nothing that is reported.
    """

    name: ClassVar[str] = "thompson"
    view_fields: ClassVar[tuple[str, ...]] = ("counts", "estimates", "noise", "spreads")
    needs_variances: ClassVar[bool] = True

    def probabilities(self, s: Situation) -> Array:
        return self._weights(s, self._beliefs(s))

    def for_offers(self, s: Situation) -> OfferRule:
        belief = self._beliefs(s)
        return lambda allowed: self._weights(replace(s, allowed=allowed), belief)

    def _beliefs(self, s: Situation) -> Beliefs:
        belief = beliefs(s) if s.memories is None else recent_beliefs(s)
        return belief.with_prior(*self._prior_left(s, belief)) if self.prior else belief

    def _weights(self, s: Situation, belief: Beliefs) -> Array:
        belief, down, probes = with_outages(s, belief)
        centres, errors = _normal(s, belief)
        life = self.stale_at(s.spec, s.t) - s.t
        arms, local = over_arms(s.allowed * 1.0), s.allowed & s.observes
        weights = self._chances(s, centres, errors, s.allowed & belief.known)
        if not s.tally.counts.all():
            sweep = np.minimum(_SWEEP, _SWEPT * arms / life) * _worth_a_try(s, centres, errors, belief.known)
            untried = local * np.where(belief.known, sweep, 1.0) / arms
            weights = weights * np.maximum(1 - over_arms(untried), 0.0) + untried
            weights = np.where(over_arms(weights) > 0, weights, first_of(local, s.allowed) / arms)

        damped: Array = weights / (1 + (s.pending / 2 + weights * (life / 16)) / (belief.depth + 1))
        floors = np.maximum(ending_floor(s, centres, errors, belief.known, down), probes)
        return with_floor(damped, s.allowed, floors) if floors.any() else damped

    def least_probability(self, s: Situation) -> float | Array:
        """While an arm is past a guardrail, the others need traffic to show whether they do better. Among many
        arms, reports compare the others with the leader, so that gets half of it."""
        if SUSPECTED not in s.view.fields or not s.view[SUSPECTED].any():
            return self.floors(s.spec)
        suspected = (s.view[SUSPECTED] * s.allowed).any(-1, keepdims=True)
        even = 1 / s.spec.in_play.sum()
        shares = (even + s.view[LEADING]) / 2 if LEADING in s.view.fields else even
        return np.asarray(np.maximum(self.floors(s.spec), suspected * _SPREAD_WHILE_SUSPECTED * shares))

    def most_probability(self, s: Situation) -> float | Array:
        return self.ceilings(s.spec)

    def for_visitors(self, s: Situation) -> VisitorRule:
        fading = cast(FadingSums | None, s.at_site.get(FadingSums.name))
        sums, rounding = (fading.sums, fading.rounding) if fading else (all_sites_sums(s), 1.0)
        model = Regression.fit(s.spec, sums, self.prior_of_arms(s.spec) if self.prior else None, rounding)
        damping = 1 / (1 + s.pending / 2 / (np.abs(sums[..., 0]) + 1))
        return RegressionRule(
            model,
            cast(Numbers, s.at_site[Numbers.name]),
            s.spec.reward.sign,
            _CONTEXT_WIDTH * max(self.scale, 1e-9),
            damping,
            changes_from_model(s),
        )

    def _prior_left(self, s: Situation, belief: Beliefs) -> tuple[Array, Array]:
        """A memory has as much of the prior left as it has of all rewards."""
        weights, means = self.prior_of_arms(s.spec)
        if s.memories is not None:
            rewards = over_arms(np.maximum(s.view["counts"], s.tally.counts))
            weights = weights * np.minimum(ratio(over_arms(belief.counts), rewards, 1.0), 1.0)
        return weights, means * s.spec.reward.sign

    def _chances(self, s: Situation, centres: Array, errors: Array, among: Array) -> Array:
        deviations = (_WIDTH if s.memories is None else _RECENT_WIDTH) * max(self.scale, 1e-9) * errors
        if not s.observes.all():
            # An arm that the agent does not observe teaches it nothing, and so counts at a cautious, near fixed value.
            centres = np.where(s.observes, centres, centres - deviations / 2)
            deviations = np.where(s.observes, deviations, deviations / 8)
        return chances(centres, np.maximum(deviations, 1e-14 * np.abs(centres)), among)

    def valid_until(self, t: int, arms: int) -> int:
        """A sixteenth more decisions, but at most 2,000; with many arms, long enough to spread the cost."""
        return t + max(1 + arms // 32, min(t // 16, max(2000, arms)))

    def stale_at(self, spec: Spec, t: int) -> int:
        """Under privacy they last an epoch. A regression costs more to fit, and a change must be noticed sooner."""
        if spec.privacy:
            return t + int(epoch_length(spec, np.array(t - 1)))
        if spec.context:
            return t + max(1, min(t // 4, _WATCHFUL_WITH_CONTEXT if spec.half_life == "auto" else 1000))
        until = self.valid_until(t, len(spec.arms))
        watchful = min(_WATCHFUL + t // 2000, 4 * _WATCHFUL) + len(spec.arms) // 8
        return min(until, t + watchful) if spec.half_life == "auto" else until


def _normal(s: Situation, belief: Beliefs) -> tuple[Array, Array]:
    """Each arm's centre and standard error, on the scale where its value is taken as normal."""
    counts = np.maximum(belief.counts, 1e-6)
    if not has_known_noise(s.spec):
        return belief.means, np.sqrt(belief.noise / counts)
    rates = belief.means + (s.spec.reward.goal == "min")  # minimised means are negated: count the zeros
    if s.memories is not None:  # They have a prior already.
        return np.arcsin(np.sqrt(rates.clip(0.0, 1.0))), 0.5 / np.sqrt(counts)
    rates = (np.minimum(np.maximum(rates, 0.0), 1.0) * counts + 0.5) / (counts + 1)
    return np.arcsin(np.sqrt(rates)), 0.5 / np.sqrt(counts + 1)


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
