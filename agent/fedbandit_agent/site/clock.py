"""A site's clock."""

import time
from collections.abc import Callable
from typing import Any


class SiteClock:
    """Seconds that begin as the wall clock's, and from then on only pass: setting the wall clock closes no window, and
    keeps none open. They go on across a restart, and never back."""

    def __init__(self, wall: Callable[[], float] | None = None, steady: Callable[[], float] | None = None) -> None:
        self.wall, self.steady = wall or time.time, steady or wall or time.monotonic
        self.offset = self.wall() - self.steady()

    def now(self) -> float:
        return self.steady() + self.offset

    def from_wall(self, moment: float) -> float:
        """The moment at which the wall clock, as it is set now, read that."""
        return moment - self._skew()

    def to_wall(self, moment: float) -> float:
        return moment + self._skew()

    def _skew(self) -> float:
        """To the millisecond, as the two clocks are not read at the same instant."""
        return round(self.wall() - self.now(), 3)

    def saved(self) -> list[float]:
        return [self.now(), self._skew()]

    def restore(self, saved: Any) -> None:
        last, skew = saved
        self.offset = max(last, self.wall() - skew) - self.steady()
