"""What is new since a site last looked: its own rewards, and the growth of the other sites' part of the view."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms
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

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*np.zeros((2, *rows, spec.context_columns + 1, len(spec.arms))))

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        return () if spec.context else (LEVELLED,)

    def take_rewards(self, s: Situation, tally: Tally) -> News:
        own = np.stack([tally.counts, tally.counts * tally.means], axis=-2)
        return News(*(Sums(*np.moveaxis(each, -2, 0)) for each in self._take(own, s.per_view(_others_rewards))))

    def take_residuals(self, s: Situation, model: Regression) -> News:
        """With `[context]`: the new rewards, less what the model makes of their visitors."""
        own, others = cast(Linear, s.shared[Linear.name]).sums, s.per_view(other_sites_sums)
        columns = self.own.shape[-2]
        found = self._take(
            *(np.broadcast_to(each, own.shape)[..., :columns].swapaxes(-1, -2) for each in (own, others))
        )
        return News(*(Sums(each[..., 0, :], model.residuals(each.swapaxes(-1, -2))) for each in found))

    def _take(self, own: Array, others: Array) -> tuple[Array, Array]:
        """A view that has lost rewards, as when an agent is removed or a backup restored, brings no news."""
        new_own, new_others = own - self.own, others - self.others
        self.own[...], self.others[...] = own, others
        counts = new_others[..., :1, :]
        has_grown = (counts > -1e-6).all(-1, keepdims=True) & (over_arms(counts) > 1e-6)
        return new_own, new_others * has_grown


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
