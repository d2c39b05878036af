"""The metrics: a tally of each, which is watched and not optimised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, of_arm, ratio
from ..errors import InputError
from ..experiment.limits import MAX_VALUE
from ..experiment.spec import Spec
from ..messages.view import SUSPECTED, View
from .outcomes import Outcomes
from .statistic import Batching, Encoded, Statistic, are_finite, gathered
from .tally import Tally


@dataclass(frozen=True)
class Metrics(Statistic):
    """An arm that is resumed starts anew, or the breach that paused it would pause it again."""

    name: ClassVar[str] = "metrics"
    shown: ClassVar[bool] = False

    counts: Array
    means: Array
    variances: Array
    """These three are (..., metrics, arms), in the order of the metrics' names."""
    resumed: Array
    """How often each arm has started anew, (..., 1, arms)."""

    @classmethod
    def needed(cls, spec: Spec) -> bool:
        return bool(spec.metrics)

    @classmethod
    def view_fields(cls, spec: Spec) -> tuple[str, ...]:
        return (SUSPECTED,) if spec.has_guardrails and spec.sync.mode == "live" else ()

    @classmethod
    def start(cls, spec: Spec, rows: tuple[int, ...], order: object = None) -> Self:
        return cls(*(np.zeros((*rows, size, len(spec.arms))) for size in (*[len(spec.metrics)] * 3, 1)))

    def tally(self, resumed: Array) -> Tally:
        """With nothing for an arm that has not been resumed so often. A site may know of more, after a backup
        has been restored on the server."""
        return Tally(*(values * (self.resumed >= resumed) for values in (self.counts, self.means, self.variances)))

    def _take(self, tally: Tally) -> None:
        self.counts[...], self.means[...], self.variances[...] = tally

    def follow(self, spec: Spec, view: View) -> None:
        self._take(self.tally(resumptions(spec)))
        self.resumed[...] = np.maximum(self.resumed, resumptions(spec))

    def add(self, outcomes: Outcomes) -> None:
        if outcomes.metrics is None:
            return
        size, arms, seen = self.counts.size, self.counts.shape[-1], outcomes.metrics == outcomes.metrics
        if outcomes.before_resuming is not None:
            seen &= ~of_arm(outcomes.before_resuming, outcomes.arms)
        cells = (np.arange(0, size, arms).reshape(self.counts.shape[:-1]) + outcomes.arms[..., None])[seen]
        values, counts = outcomes.metrics[seen], np.bincount(cells, minlength=size) * 1.0
        means = ratio(np.bincount(cells, values, size), counts)
        new = Tally(counts, means, ratio(np.bincount(cells, (values - means[cells]) ** 2, size), counts))
        self._take(self.tally(self.resumed).merged(new.map(lambda flat: flat.reshape(self.counts.shape))))

    def merged(self, other: Self) -> Self:
        resumed = np.maximum(self.resumed, other.resumed)
        counts, means, variances = self.tally(resumed).merged(other.tally(resumed))
        return type(self)(counts, means, variances, resumed)

    def withheld(self, earlier: Self, batching: Batching) -> Self:
        """A metric's values come apart from the rewards, so each of its arms waits for a batch of its own."""
        before = earlier.tally(self.resumed)
        counts, means, variances = self.tally(self.resumed).map(np.array)
        for kept, old in zip((counts, means, variances), before, strict=True):
            np.copyto(kept, old, where=self.counts - before.counts < batching.least)
        return replace(self, counts=counts, means=means, variances=variances)

    @classmethod
    def check(cls, spec: Spec, encoded: Encoded, arms: int) -> None:
        sizes = dict.fromkeys(("counts", "means", "variances"), len(spec.metrics) * arms) | {"resumed": arms}
        if encoded.keys() == sizes.keys() and all(are_finite(encoded[name], size) for name, size in sizes.items()):
            counts, means, variances = (np.reshape(encoded[name], (-1, arms)) for name in cls.__match_args__[:3])
            low, high = np.array([spec.metrics[name].bounds for name in sorted(spec.metrics)]).T[..., None]
            inside = np.abs(means - means.clip(low, high)) <= 1e-9 * (1 + np.abs(means))
            if ((counts >= 0) & (counts <= MAX_VALUE) & (variances >= 0) & (inside | (counts == 0))).all():
                return
        raise InputError(
            "statistics.metrics takes `counts`, `means` and `variances`, for each metric and arm and within that "
            "metric's bounds; and `resumed`, for each arm"
        )

    @classmethod
    def decoded(cls, spec: Spec, encoded: Sequence[Encoded], arms: int) -> Self:
        return cls(*(gathered(encoded, name).reshape(len(encoded), -1, arms) for name in cls.__match_args__))


def resumptions(spec: Spec) -> Array:
    return np.array([spec.resumed.get(arm, 0) for arm in spec.arms], float)
