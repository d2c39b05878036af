"""With `half_life` and real rewards: the noise of each arm's rewards, measured so that a break is not taken for it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array, cells_of, flat, ratio
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.statistics.noise import noise_variances
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.tally import Tally

from ..site_statistic import SiteStatistic

_ENOUGH_MOVES = 20
_MOST_FREEDOM = 2000.0
"""Beyond so many of an arm's rewards, the oldest fade."""


@dataclass(frozen=True)
class NeighbourNoise(SiteStatistic):
    """Each reward adds the squared distance to the nearer of its two neighbours among the arm's rewards:

        σ² ≈ the mean of min((rᵢ - rᵢ₋₁)², (rᵢ - rᵢ₊₁)²)

    That is σ² for rare outliers and for two-valued rewards, and 0.9·σ² for normal ones. A break adds next to nothing,
    as every reward has a neighbour on its own side of it. Squares about a mean grow with the break, so that an outage
    hides the arm's recovery.

    It holds only for rewards in the order of their decisions. Those that close in another order may be alike for that
    reason: requests that began together end with the fastest first. They add their squares about the arm's mean.
    """

    name: ClassVar[str] = "neighbour noise"

    freedom: Array
    squares: Array
    """How many squared distances there have been, and their sum."""
    moves: Array
    """How many of them were not 0."""
    count: Array
    mean: Array
    """Of the arm's rewards, which fade as the squares do."""
    last: Array
    """Each arm's last reward, which waits for its second neighbour."""
    last_time: Array
    """When the decision of that reward was made."""
    last_square: Array
    """The last reward's squared distance from the one before it."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return spec.half_life is not None and spec.reward.kind == "real" and not (spec.context or spec.privacy)

    def add(self, outcomes: Outcomes) -> None:
        seen = outcomes.rewards == outcomes.rewards
        cells = cells_of(self.last, outcomes.arms)[seen]
        by_arm = cells.argsort(kind="stable")
        cells, rewards = cells[by_arm], outcomes.rewards[seen][by_arm]
        times = np.broadcast_to(outcomes.times, seen.shape)[seen][by_arm]
        first, final = np.diff(cells, prepend=-1) != 0, np.diff(cells, append=-1) != 0
        follows = ~first | (flat(self.count)[cells] > 0)

        def previous(values: Array, last: Array) -> Array:
            """For each reward, that of the one before. `last` has it for an arm's first, and gets its final one."""
            found = np.where(first, flat(last)[cells], np.concatenate([values[:1], values[:-1]]))
            flat(last)[cells[final]] = values[final]
            return found

        def by_cell(terms: Array) -> Array:
            return np.bincount(cells, terms, self.last.size)

        steps = follows * (rewards - previous(rewards, self.last)) ** 2
        nearer = np.minimum(steps, previous(steps, self.last_square))
        out_of_order = by_cell(follows & (times <= previous(times, self.last_time))) > 0
        count, mean, new = flat(self.count), flat(self.mean), by_cell(np.ones(len(cells)))
        count += new
        mean += ratio(by_cell(rewards - mean[cells]), count)
        flat(self.squares)[:] += by_cell(np.where(out_of_order[cells], (rewards - mean[cells]) ** 2, nearer))
        flat(self.freedom)[:] += by_cell(follows)
        flat(self.moves)[:] += by_cell(steps > 0)
        left = _MOST_FREEDOM / np.maximum(self.freedom, _MOST_FREEDOM)
        for values in (self.freedom, self.squares, self.moves, self.count):
            values *= left

    def variances(self, spec: Spec, tally: Tally, lifetime: Array) -> Array:
        """All sites' `lifetime` noise counts until this site has seen enough of the arm's rewards differ, which with
        rare orders takes long. A last reward that lies far off is an outlier or a break. Until the next one tells, it
        is taken for noise, so that the arm is tried again soon."""
        squares = self.squares + self.last_square
        own = noise_variances(spec.reward, spec.in_play, tally.counts, tally.means, squares, self.freedom)
        return np.maximum(own, lifetime * (1 - self.moves / _ENOUGH_MOVES))
