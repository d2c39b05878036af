"""The arms that guardrails have paused, and when each is tried again."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..arrays import Array
from ..experiment.spec import Spec
from ..statistics.intervals import LEAST_REWARDS
from ..statistics.tally import Tally

_LONGEST_WAIT = 86_400.0
"""The doubling ends here."""


class Trip(NamedTuple):
    metrics: list[str]
    time: float
    in_a_row: int


@dataclass
class Trips:
    """Of one experiment. An arm's last trip is kept until the arm is seen to be mended, or an operator steps in."""

    by_arm: dict[str, Trip] = field(default_factory=dict)

    def note(self, spec: Spec, pauses: dict[str, Array], now: float) -> list[str]:
        """`pauses` has, by metric, a mask of the arms that it pauses now. It gives those arms."""
        metrics: dict[str, list[str]] = {}
        for name, marked in pauses.items():
            for place in marked.nonzero()[0].tolist():
                metrics.setdefault(spec.arms[place], []).append(name)
        for arm, names in metrics.items():
            self.by_arm[arm] = Trip(names, now, self.by_arm[arm].in_a_row + 1 if arm in self.by_arm else 1)
        return list(metrics)

    def wait(self, spec: Spec, arm: str) -> float | None:
        """retry · 2^(trips in a row - 1). None if the arm is never tried again."""
        metrics, _, in_a_row = self.by_arm[arm]
        retries = [spec.metrics[name].retry or 0.0 for name in metrics]
        first = max(retries)
        return min(first * 2.0 ** min(in_a_row - 1, 64), max(first, _LONGEST_WAIT)) if all(retries) else None

    def retry_times(self, spec: Spec, paused: Iterable[str]) -> dict[str, float]:
        waits = {arm: self.wait(spec, arm) for arm in paused if arm in self.by_arm}
        return {arm: self.by_arm[arm].time + wait for arm, wait in waits.items() if wait is not None}

    def mended(self, spec: Spec, tallies: dict[str, Tally], paused: Iterable[str]) -> list[str]:
        """The arms that have kept within their limits since they were tried again."""

        def keeps_within(arm: int, name: str) -> bool:
            if name not in tallies:  # Its limit has been lifted.
                return True
            (counts, means, _), metric = tallies[name], spec.metrics[name]
            return bool(counts.item(arm) >= LEAST_REWARDS and (means.item(arm) - metric.limit) * metric.sign >= 0)

        playing = self.by_arm.keys() - set(paused)
        return [arm for arm in playing if all(keeps_within(spec.arm_index[arm], m) for m in self.by_arm[arm].metrics)]

    def forget(self, arms: Iterable[str]) -> bool:
        """Whether any of them had tripped."""
        return any([self.by_arm.pop(arm, None) for arm in arms])  # noqa: C419 (all must go)
