"""Which of the reports stored under an agent's name its own statistics already hold."""

from dataclasses import dataclass, field

from fedbandit_protocol.messages.report import Report

_WRITERS = 16


@dataclass
class KnownReports:
    """It is saved with the statistics."""

    seq: int = -1
    """Of the last report made. A report is saved before it is sent, so no seq ever stands for two reports."""
    confirmed: int = -1
    """The highest seq that the server is known to have stored, and that the statistics hold."""
    writers: dict[str, int] = field(default_factory=dict)
    """The latest writers whose reports the statistics hold, each with its last such seq."""

    def holds(self, stored: Report) -> bool:
        """False means that the report has news, from another process or from after this state was copied."""
        return stored.seq < self.confirmed or stored.seq <= self.writers.get(stored.writer or "", -1)

    def add(self, writer: str, seq: int) -> None:
        self.seq = max(self.seq, seq)
        self.writers.pop(writer, None)
        self.writers[writer] = seq
        if len(self.writers) > _WRITERS:
            del self.writers[next(iter(self.writers))]
