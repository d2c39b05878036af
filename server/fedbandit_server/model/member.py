"""What the server keeps about one agent of one experiment."""

from dataclasses import dataclass

from fedbandit_protocol.messages.report import Report

STORED = ("report", "at", "earlier_at", "earlier_decisions", "last_sync", "syncs", "bytes_up", "bytes_down")
"""The attributes that are columns of the table `agents`."""
STRANGERS = ""
"""The name under which the traffic of agents that the experiment does not know is counted."""

_ENVELOPE = {"fields", "id", "replaces"}


@dataclass(slots=True)
class Member:
    name: str
    report: bytes | None = None
    """The newest report as JSON, which takes a fraction of the memory of its objects."""
    at: float = 0.0
    """When that report first came."""
    earlier_at: float = 0.0
    earlier_decisions: float = 0.0
    """With `earlier_at`: the report before it, from which the agent's rate follows."""
    last_sync: float = 0.0
    syncs: int = 0
    bytes_up: int = 0
    bytes_down: int = 0

    seq: int = -1
    writer: str | None = None
    decisions: float = 0.0
    burst_refilled_at: float = 0.0
    """When the agent has its whole burst of syncs again, under this process's rate limit."""

    def stored(self) -> Report | None:
        return None if self.report is None else Report.model_validate_json(self.report)

    def keep(self, report: Report) -> None:
        self.report = report.__pydantic_serializer__.to_json(report, exclude=_ENVELOPE, exclude_none=True)
        self.note(report)

    def note(self, report: Report) -> None:
        """Copy the parts of the stored report that are often asked for."""
        self.seq, self.writer, self.decisions = report.seq, report.writer, report.decided
