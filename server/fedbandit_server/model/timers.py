"""Work that is done at most so often."""

from dataclasses import dataclass


@dataclass(slots=True)
class Timer:
    started: float = 0.0
    seconds: float = 0.0

    def start(self, now: float, seconds: float) -> None:
        self.started, self.seconds = now, seconds

    def has_run_out(self, now: float) -> bool:
        """A clock that has been set back ends it too, or one wrong reading could stop the work for a day."""
        return not self.started <= now < self.started + self.seconds
