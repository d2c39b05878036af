"""What `thompson` makes of an arm that is down at this site, and with `[context]` of one that has changed for all."""

from dataclasses import replace
from typing import cast

import numpy as np

from fedbandit_protocol.arrays import Array, over_arms, ratio

from ...forgetting.level import SiteLevel
from ...forgetting.outages import Outages
from ...memories import Sums
from ...situation import Situation
from .beliefs import Beliefs

_PROBES = 0.02
"""The part of the decisions that goes to arms which are down here but would else be chosen, to see them return."""


def with_outages(s: Situation, belief: Beliefs) -> tuple[Beliefs, Array, Array | float]:
    """The beliefs with the site's own rewards for each arm that is down here; a mask of those arms; and each arm's
    least probability."""
    if (here := _while_down(s)) is None:
        return belief, np.zeros(1, bool), 0.0
    down, means = (here.counts > 0) & s.allowed, here.means * s.spec.reward.sign
    missed = down & (belief.means >= np.where(s.allowed & ~down, belief.means, -np.inf).max(-1, keepdims=True))
    found = replace(
        belief, means=np.where(down, means, belief.means), counts=np.where(down, here.counts, belief.counts)
    )
    return found, down, ratio(missed * _PROBES, over_arms(missed * 1.0))


def changes_from_model(s: Situation) -> tuple[Array | float, Array | float]:
    """With `[context]` the memories are of the regression's residuals. One of them is drawn, and gives each arm's
    change and its variance. Of a memory's n rewards, the model's N have already made n/N of that change."""
    if s.memories is None:
        return 0.0, 0.0
    counts, changes = s.memories.drawn(s.uniform()[..., :1])
    unseen = np.maximum(1 - counts / s.memories.counts[..., -1, :], 0.0)
    if (here := _while_down(s)) is not None:
        down = here.counts > 0
        counts, changes, unseen = (
            np.where(down, here.counts, counts),
            np.where(down, here.means, changes),
            np.maximum(unseen, down),
        )
    return changes * unseen, s.memories.noise[..., 0, :] / counts * unseen


def _while_down(s: Situation) -> Sums | None:
    """The rewards of the arms that are down, less the site's level; None if no row has such an arm."""
    outages = s.at_site.get(Outages.name)
    if not isinstance(outages, Outages) or not outages.counts.any():
        return None
    return outages.sums.less(cast(SiteLevel, s.at_site[SiteLevel.name]).level)
