"""Which of the reports stored under an agent's name its own tally already holds."""

from dataclasses import dataclass, field

from fedbandit_protocol.messages.report import Report

_WRITERS = 16


@dataclass
class Lineage:
    """It is saved with the tally."""

    seq: int = -1
    """Of the last report made. A report is saved before it is sent, so no seq ever stands for two tallies."""
    confirmed: int = -1
    """The highest seq that the server is known to have stored, and that the tally holds."""
    writers: dict[str, int] = field(default_factory=dict)
    """The latest writers whose reports the tally holds, each with its last such seq."""

    def holds(self, stored: Report) -> bool:
        """False means that the report has news, from another process or from after this state was copied."""
        return stored.seq < self.confirmed or stored.seq <= self.writers.get(stored.writer or "", -1)

    def made(self, writer: str, seq: int) -> None:
        self.seq = max(self.seq, seq)
        self.writers.pop(writer, None)
        self.writers[writer] = seq
        if len(self.writers) > _WRITERS:
            del self.writers[next(iter(self.writers))]

    def adopted(self, stored: Report) -> None:
        self.made(stored.writer or "", stored.seq)
        self.confirmed = stored.seq
