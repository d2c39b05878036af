"""The chooser: the policy's probabilities, the floor and the ceiling, and the draw. It makes every decision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio
from fedbandit_protocol.errors import FedbanditError

from ..learning.learner import Learner
from ..loading import described
from ..policies.base import OfferRule, VisitorRule, first_of, with_floor
from ..randomness import Stream
from ..situation import Situation
from .distribution import Distribution

Pending = Sequence[int] | Array
"""For each arm, the decisions whose rewards are awaited."""
Offer = frozenset[int] | None
"""The positions of the arms that one decision is narrowed to; None for all that are allowed."""
_ROUNDING = 1e-12
_MOST_KEPT = 64
"""How many different offers have their distribution kept."""
_RENEWALS_IN_HALF_LIFE = 16


class Chooser:
    """It asks the policy for each row's probabilities, and draws from them until they are stale.

    A row's are stale at the time that the policy names, or once the row has had as many outcomes as there were
    decisions to go until then. All rows' are stale after a view or a revision, and after a part of a `half_life`.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, rows = learner, learner.rows
        self._random = Stream(learner.spec.seed, rows.trials, rows.names, "choice" + rows.salt)
        self._distributions: dict[Offer, Distribution] = {}
        self._visitor_rule: VisitorRule | None = None
        """With `[context]`, this is kept in place of distributions."""
        self._offer_rule: OfferRule | None = None
        self._row_stale_at, self._row_stale_at_outcomes = np.zeros((2, *rows.shape[:2]))
        """Each row is stale from this t, or once its tally holds this many outcomes."""
        self.first_stale_at = self._first_stale_at_learned = 0
        """The earliest of those over the rows, as a t and as a value of `Learner.learned`."""
        self._all_stale_at_second, self._learner_version = -np.inf, -1
        """All rows are stale from this second, or once `Learner.version` is another."""

    def choose(
        self,
        times: range,
        now: float,
        pending: Pending,
        offer: Offer = None,
        context: Array | None = None,
        uniforms: Array | None = None,
    ) -> tuple[Array, Distribution]:
        """Each row's arm at the first of the times, and at those after it for which the same probabilities hold.

        The arms are (times, trials, agents). `times` are the policy's, as in `Situation.t`, and `now` is in seconds.
        An offer must hold an allowed arm. `uniforms` take the place of the seeded random numbers.
        """
        t, learner = times[0], self._learner
        all_stale = learner.version != self._learner_version or now >= self._all_stale_at_second
        if all_stale or t >= self.first_stale_at or learner.learned >= self._first_stale_at_learned:
            self._renew(t, now, pending, all_stale)
        distribution = self._distributions.get(offer) or self._new_distribution(t, pending, offer, context)
        if times[-1] >= self.first_stale_at:
            times = range(t, max(self.first_stale_at, t + 1), times.step)
        return distribution.draw(self._random.at(times) if uniforms is None else uniforms), distribution

    def mark_stale(self, rows: Array) -> None:
        """For a mask of rows whose allowed arms have been changed in place."""
        self._row_stale_at[rows] = self.first_stale_at = 0

    def _renew(self, t: int, now: float, pending: Pending, all_stale: bool) -> None:
        """Drop the probabilities of the stale rows, and note how long their next ones will last."""
        learner = self._learner
        learner.advance(now)
        if all_stale:
            self._all_stale_at_second = now + (learner.spec.half_life_seconds or np.inf) / _RENEWALS_IN_HALF_LIFE
        kept, until = self._distributions.get(None), learner.policy.stale_at(learner.spec, t)
        self._distributions, self._learner_version = {}, learner.version
        self._visitor_rule = self._offer_rule = None
        if until <= t + 1:  # as for the papers' policies, which are asked at every decision
            self._row_stale_at[...] = self.first_stale_at = until
            return
        stale = self._renew_rows(t, until, all_stale)
        if kept is not None and not stale.all():  # in a simulation, where rewards reach the rows at different times
            self._distributions[None] = self._with_new_rows(kept, stale, learner.situation_at(t, pending))

    def _renew_rows(self, t: int, until: int, all_stale: bool) -> Array:
        """Give the stale rows a life up to `until`, and return the mask of them."""
        outcomes = self._learner.tally.counts.sum(-1)
        stale: Array = all_stale | (t >= self._row_stale_at) | (outcomes >= self._row_stale_at_outcomes)
        # Memories advance in all rows at once, so one row's outcomes must not set the pace. Their rows are soon stale.
        more = 2**52 if self._learner.spec.half_life == "auto" else until - t
        self._row_stale_at[stale], self._row_stale_at_outcomes[stale] = until, outcomes[stale] + more
        self.first_stale_at = int(self._row_stale_at.min())
        self._first_stale_at_learned = self._learner.learned + int((self._row_stale_at_outcomes - outcomes).min())
        return stale

    def _with_new_rows(self, kept: Distribution, stale: Array, situation: Situation) -> Distribution:
        if not stale.any():
            return kept
        weights = kept.weights.astype(float)
        if situation.state or situation.memories:  # These cannot be cut into rows.
            weights[stale] = self._weights(situation)[stale]
        else:
            weights[stale] = self._weights(situation.of_rows(stale))[:, 0]
        return Distribution(weights)

    def _new_distribution(self, t: int, pending: Pending, offer: Offer, context: Array | None) -> Distribution:
        learner = self._learner
        if features := len(learner.spec.context):
            situation = learner.situation if self._visitor_rule else learner.situation_at(t, pending)
            context = np.full((*learner.rows.shape[:2], features), np.nan) if context is None else context
            return Distribution(self._weights(situation, offer, context))
        if len(self._distributions) >= _MOST_KEPT:
            self._distributions = {}
        situation = learner.situation if offer is not None and self._offer_rule else learner.situation_at(t, pending)
        if offer is not None and not self._offer_rule:
            with self._blaming_the_policy():
                self._offer_rule = learner.policy.for_offers(situation)
        distribution = self._distributions[offer] = Distribution(self._weights(situation, offer))
        return distribution

    def _weights(self, situation: Situation, offer: Offer = None, context: Array | None = None) -> Array:
        """The weights of the arms on offer. A finished experiment serves its arm in each row that has it on offer."""
        spec, allowed = situation.spec, situation.allowed
        if offer is not None:
            offered = np.zeros(len(spec.arms), bool)
            offered[list(offer)] = True
            allowed = allowed & offered
        if spec.finished is not None:
            served = allowed & (np.arange(len(spec.arms)) == spec.arm_index[spec.finished])
            allowed = np.where(served.any(-1, keepdims=True), served, allowed)
            if served.any(-1).all():
                return allowed
        weights = self._ask_policy(situation, allowed, context)
        policy = self._learner.policy
        floor, ceiling = policy.least_probability(situation), policy.most_probability(situation)
        if np.any(floor):
            weights = with_floor(weights, allowed, floor)
        return self._with_ceiling(weights, ceiling * allowed, situation, context) if np.min(ceiling) < 1 else weights

    def _with_ceiling(self, weights: Array, ceilings: Array, situation: Situation, context: Array | None) -> Array:
        """What is above an arm's ceiling is shared out as the policy would among the arms that have room, until none
        is. Ceilings of under 1 in all are scaled up; where all are 0, they yield altogether."""
        probabilities, total = weights / over_arms(weights), over_arms(ceilings)
        ceilings = np.where(total > 0, ratio(ceilings, np.minimum(total, 1.0)), probabilities)
        while (excess := over_arms(np.maximum(probabilities - ceilings, 0.0))).max() > _ROUNDING:
            probabilities, room = np.minimum(probabilities, ceilings), probabilities < ceilings
            others = self._ask_policy(situation, first_of(room, ceilings > 0), context) * room
            probabilities = probabilities + excess * ratio(others, over_arms(others))
        return np.asarray(probabilities)

    def _ask_policy(self, situation: Situation, allowed: Array, context: Array | None) -> Array:
        policy = self._learner.policy
        with self._blaming_the_policy():
            if context is not None:
                self._visitor_rule = self._visitor_rule or policy.for_visitors(situation)
                weights = self._visitor_rule(context, allowed)
            elif allowed is situation.allowed:
                weights = policy.probabilities(situation)
            else:
                weights = (self._offer_rule or policy.for_offers(situation))(allowed)
            if (shape := np.shape(weights)) != allowed.shape and not _broadcasts(shape, allowed.shape):
                name = self._learner.spec.policy_name
                raise FedbanditError(f"the policy {name} gave the shape {shape}: not one per arm, on the last axis")
            return np.asarray(weights * allowed)

    @contextmanager
    def _blaming_the_policy(self) -> Iterator[None]:
        try:
            yield
        except FedbanditError:
            raise
        except Exception as error:  # a user's policy may raise anything
            cause = described(error, type(self._learner.policy).__module__)
            raise FedbanditError(f"the policy {self._learner.spec.policy_name} failed: {cause}") from error


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(own in (1, size) for own, size in zip(shape[::-1], to[::-1], strict=False))
