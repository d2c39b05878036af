"""Arms that are down at this site: their rewards here are surely worse than all sites' memories expect."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View

from ..memories import Expected, Sums
from ..site_statistic import SiteStatistic
from .growth import has_memories

_FALLS = np.array([0.25, 1.0, 4.0])
"""The sizes of fall that are looked for, in deviations of one reward."""
_SURELY_DOWN, _SURELY_BACK = 10.0, 4.0
"""In nats."""
_LEAST_DEVIANCE = 0.2**2
"""An arm is back once all sites expect of it about what it gives here: to within a fifth of a deviation."""


@dataclass(frozen=True)
class Outages(SiteStatistic):
    """Page's CUSUM test, once for each size of fall, and while an arm is down once more for its return:

    S' = max(0, S + ln(the new rewards' likelihood after the change / that before it))
    """

    name: ClassVar[str] = "outages"

    evidence: Array
    suspect_counts: Array
    suspect_totals: Array
    """For each size of fall: S, and the rewards since it was last 0, (..., falls, arms)."""
    counts: Array
    totals: Array
    """The rewards since the arm went down; none while it is up."""
    recovery: Array
    """S of the arm's return."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return has_memories(spec)

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*np.zeros((3, *rows, len(_FALLS), len(spec.arms))), *np.zeros((3, *rows, len(spec.arms))))

    @property
    def down(self) -> Array:
        return self.counts > 0

    @property
    def sums(self) -> Sums:
        return Sums(self.counts, self.totals)

    def learn(self, new: Sums, expected: Expected, sign: float, allowed: Array) -> None:
        """An arm may fall short of what is expected by `allowed`, and not be down."""
        if self.counts.any():
            self._look_for_returns(new, expected, sign)
        self._look_for_falls(new, expected.plus(-sign * allowed), sign)

    def _look_for_falls(self, new: Sums, expected: Expected, sign: float) -> None:
        falls = sign * _FALLS.reshape(-1, *[1] * new.counts.ndim) * np.sqrt(expected.noise)
        ratios = expected.deviance(new.means, expected.means) - expected.deviance(new.means, expected.means - falls)
        self.evidence[...] = np.maximum(self.evidence + np.moveaxis(new.counts * ratios / 2, 0, -2), 0.0)
        self.evidence[...] *= ~self.down[..., None, :]
        for suspect, more in zip((self.suspect_counts, self.suspect_totals), new, strict=True):
            suspect[...] = (suspect + more[..., None, :]) * (self.evidence > 0)
        if (fallen := self.evidence.max(-2) > _SURELY_DOWN).any():
            likeliest = self.evidence.argmax(-2, keepdims=True)
            for since, suspect in zip(self.sums, (self.suspect_counts, self.suspect_totals), strict=True):
                np.copyto(since, np.take_along_axis(suspect, likeliest, -2)[..., 0, :], where=fallen)

    def _look_for_returns(self, new: Sums, expected: Expected, sign: float) -> None:
        ratios = expected.deviance(new.means, self.sums.means) - expected.deviance(new.means, expected.means)
        self.recovery[...] = np.maximum(self.recovery + new.counts * ratios / 2, 0.0)
        down = self.down
        self.counts[...] += new.counts
        self.totals[...] += new.totals
        here = self.sums.means
        behind = (sign * (expected.means - here) > 0) & (expected.deviance(here, expected.means) > _LEAST_DEVIANCE)
        still_down = down & behind & (self.recovery < _SURELY_BACK)
        for values in (self.counts, self.totals, self.recovery):
            values *= still_down


def usual_shortfall(view: View) -> Array:
    """Up to three times τ, the deviation by which sites differ on any arm. An outage at one of N sites adds to τ too,
    but at most 1/√(N - 1) of its own size."""
    spreads = np.where(view["counts"] > 0, view["spreads"], np.inf).min(-1, keepdims=True)
    return np.asarray(np.nan_to_num(spreads, posinf=0.0) * min(3.0, 0.7 * max(view.agents - 1, 0) ** 0.5))
