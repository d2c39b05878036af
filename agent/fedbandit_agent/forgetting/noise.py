"""With `half_life` and real rewards: the noise of each arm's rewards, measured so that a break is not taken for it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedbandit_protocol.arrays import Array, cells_of, flat
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.forgetting.recent import FadingSums, Recent
from fedbandit_protocol.statistics.outcomes import Outcomes

from ..site_statistic import SiteStatistic


@dataclass(frozen=True)
class NeighbourNoise(SiteStatistic):
    """Each reward adds the squared distance to the nearer of its two neighbours among the arm's rewards:

        σ² ≈ the mean of min((rᵢ - rᵢ₋₁)², (rᵢ - rᵢ₊₁)²)

    That is σ² for rare outliers and for two-valued rewards, and 0.9·σ² for normal ones. A break adds next to nothing,
    as every reward has a neighbour on its own side of it. Squares about a mean grow with the break, so that an outage
    hides the arm's recovery.

    It holds only for rewards in the order of their decisions. Those that close in another order may be alike for that
    reason: requests that began together end with the fastest first.
    """

    name: ClassVar[str] = "neighbour noise"
    blank: ClassVar[float] = np.nan

    last: Array
    """Each arm's last reward, which waits for its second neighbour."""
    last_time: Array
    """When the decision of that reward was made."""
    last_square: Array
    """The last reward's squared distance from the one before it."""
    freedom: Array
    """How many squared distances there have been since the last `take`."""
    squares: Array
    """The sum of those squared distances."""
    in_order: Array
    """How many of the rewards since the last `take` had a later decision than the reward before."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return Recent.needed(spec) and spec.reward.kind == "real"

    def add(self, outcomes: Outcomes) -> None:
        seen = outcomes.rewards == outcomes.rewards
        cells = cells_of(self.last, outcomes.arms)[seen]
        by_arm = cells.argsort(kind="stable")
        cells, rewards = cells[by_arm], outcomes.rewards[seen][by_arm]
        times = np.broadcast_to(outcomes.times, seen.shape)[seen][by_arm]
        first, final = np.diff(cells, prepend=-1) != 0, np.diff(cells, append=-1) != 0

        def previous(values: Array, last: Array) -> Array:
            """For each reward, that of the one before. `last` has it for an arm's first, and gets its final one."""
            found = np.where(first, flat(last)[cells], np.concatenate([values[:1], values[:-1]]))
            flat(last)[cells[final]] = values[final]
            return found

        steps = (rewards - previous(rewards, self.last)) ** 2
        for sums, terms in (
            (self.freedom, steps == steps),
            (self.squares, np.nan_to_num(np.fmin(steps, previous(steps, self.last_square)))),
            (self.in_order, ~(times <= previous(times, self.last_time))),
        ):
            flat(sums)[:] = np.nan_to_num(flat(sums)) + np.bincount(cells, terms, sums.size)

    def take(self, counts: Array, freedom: Array, squares: Array) -> tuple[Array, Array]:
        """The sums since the last call. An arm keeps the given ones unless all its `counts` rewards came in order."""
        valid = self.in_order == counts
        taken = np.where(valid, self.freedom, freedom), np.where(valid, self.squares, squares)
        self.last_square[~valid] = np.nan
        self.freedom[...] = self.squares[...] = self.in_order[...] = 0.0
        return taken

    def with_last_rewards(self, sums: FadingSums) -> FadingSums:
        """A last reward that lies far off is an outlier or a break. Until the next one tells, this site takes it for
        noise, and so tries the arm again soon."""
        return sums._replace(squares=sums.squares + np.nan_to_num(self.last_square)[..., None, :])
