"""What is new since a site last looked: its own rewards, and the growth of the other sites' part of the view."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.context.linear import Linear
from fedbandit_protocol.context.regression import Regression
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import LEVELLED
from fedbandit_protocol.statistics.offsets import Offsets
from fedbandit_protocol.statistics.tally import Tally

from ..context.sums import all_sites_sums, other_sites_sums
from ..memories import Sums
from ..site_statistic import SiteStatistic
from ..situation import Situation


class News(NamedTuple):
    own: Sums
    others: Sums
    """Less their sites' offsets."""
    peers: Sums | None = None
    """Those of the site's other agents, if it has any."""


def has_memories(spec: Spec) -> bool:
    """With `[context]` and a half-life in seconds, the regression's own sums fade instead."""
    return spec.half_life is not None and not (spec.context and spec.half_life_seconds)


@dataclass(frozen=True)
class Growth(SiteStatistic):
    """The sums as they were last seen, (..., columns, arms). The columns are the count, those of `[context]` if there
    is any, and the rewards."""

    name: ClassVar[str] = "growth"
    rests_on: ClassVar[tuple[str, ...]] = ("ladder",)

    own: Array
    others: Array
    peers: Array

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*np.zeros((3, *rows, spec.context_columns + 1, len(spec.arms))))

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        return () if spec.context else (LEVELLED,)

    def take_rewards(self, s: Situation, tally: Tally) -> News:
        found = [*self._take(_count_and_sum(tally), s.per_view(_others_rewards))]
        found += [_growth(self.peers, _count_and_sum(s.peers))] if s.peers else []
        return News(*(Sums(*np.moveaxis(each, -2, 0)) for each in found))

    def take_residuals(self, s: Situation, model: Regression) -> News:
        """With `[context]`: the new rewards, less what the model makes of their visitors."""
        own, others = cast(Linear, s.shared[Linear.name]).sums, s.per_view(other_sites_sums)
        columns = self.own.shape[-2]
        found = self._take(
            *(np.broadcast_to(each, own.shape)[..., :columns].swapaxes(-1, -2) for each in (own, others))
        )
        return News(*(Sums(each[..., 0, :], model.residuals(each.swapaxes(-1, -2))) for each in found))

    def _take(self, own: Array, others: Array) -> tuple[Array, Array]:
        new_own, self.own[...] = own - self.own, own
        return new_own, _growth(self.others, others)


def _growth(seen: Array, now: Array) -> Array:
    """It brings `seen` up to date. Sums that have lost rewards, as when an agent is removed or a backup restored,
    bring no news. Nor does an arm with no new reward: its rounding error would outgrow a count that fades."""
    new, seen[...] = now - seen, now
    counts = new[..., :1, :]
    return np.asarray(new * ((counts > -1e-6).all(-1, keepdims=True) & (counts > 1e-6)))


def _count_and_sum(tally: Tally) -> Array:
    return np.stack([tally.counts, tally.counts * tally.means], axis=-2)


def _others_rewards(s: Situation) -> Array:
    """The view, less the report that it answered."""
    sign, sent, offsets = s.spec.reward.sign, s.sent, s.shared_sent.get(Offsets.name)
    if LEVELLED not in s.view.fields:  # It is from before there was a half-life.
        return np.zeros((2, len(s.spec.arms)))
    counts = s.view["counts"]
    totals = sign * (counts * np.nan_to_num(s.view[LEVELLED]) - sent.counts * sent.means)
    totals = totals + (offsets.totals if isinstance(offsets, Offsets) else 0.0)
    others = counts - sent.counts
    return np.stack([others, totals * (others > 0)], axis=-2)


def lifetime_model(s: Situation) -> Regression:
    return Regression.fit(s.spec, all_sites_sums(s))
