"""Lockstep's meetings: who is there, when one closes, and the views that the latest ones closed with."""

from collections.abc import Iterator

from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.view import View

from .member import Member

KEPT = 16
"""Closed meetings whose views are kept. Only an agent that missed a deadline needs any but the last."""


class Meetings:
    def __init__(self, spec: Spec) -> None:
        removed = set(spec.removed)
        self._expected = [agent.name for agent in spec.agents or [] if agent.name not in removed]
        self.size = len(self._expected)
        self._deadline = spec.sync.deadline
        self._present: dict[str, int] = {}
        self.views: dict[int, View] = {}
        self.closed = -1
        self.opened: float | None = None
        """When the open meeting's first report came, if it has."""

    def check_in(self, member: Member) -> None:
        if member.seq > self.closed:
            self._present[member.name] = member.seq
            self.opened = member.at if self.opened is None else min(self.opened, member.at)

    def due(self, now: float) -> int | None:
        """The meeting that should close now, if any."""
        if self.opened is None:
            return None
        self.opened = min(self.opened, now)  # the clock may have been set back
        overdue = self._deadline is not None and now >= self.opened + self._deadline
        return min(self._present.values()) if overdue or len(self._present) == self.size else None

    def close(self, seq: int, view: View, members: dict[str, Member]) -> None:
        """Close every meeting up to `seq`."""
        self.closed, self.views[seq] = seq, view
        if len(self.views) > KEPT:
            del self.views[min(self.views)]
        present, self._present, self.opened = self._present, {}, None
        for name in present:
            self.check_in(members[name])

    def view(self, seq: int) -> View | None:
        """What a report is answered with, once its meeting has closed."""
        return next((view for kept, view in self.views.items() if kept >= seq), None)

    def awaited(self) -> Iterator[str]:
        """The agents for whom others are waiting."""
        return (name for name in (self._expected if self._present else ()) if name not in self._present)
