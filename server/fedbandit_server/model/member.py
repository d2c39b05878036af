"""What the server keeps about one agent of one experiment."""

import hashlib
import sys
from dataclasses import dataclass

import msgpack
from pydantic_core import from_json, to_json

from fedbandit_protocol.messages.report import Report

STORED = (
    *("version", "report", "at", "earlier_at", "earlier_decisions", "earlier_counts", "last_sync", "last_seen"),
    *("syncs", "bytes_up", "bytes_down", "folded"),
)
"""The attributes that are columns of the table `agents`."""
STRANGERS = ""
"""The name under which the traffic of agents that the experiment does not know is counted."""
FOLDED = "(folded agents)"
"""The name of the report that stands for the agents that have been folded away, unless they named a site."""

_ENVELOPE = {"fields", "id", "replaces", "surprised"}


def folded_name(site: str | None) -> str:
    return FOLDED if site is None else f"{FOLDED} {hashlib.blake2b(site.encode(), digest_size=6).hexdigest()}"


def stands_for_folded(name: str) -> bool:
    return name.startswith(FOLDED)


@dataclass(slots=True)
class Member:
    name: str
    version: int = -1
    """It marks the transaction that last wrote the row."""
    report: bytes | None = None
    """The newest report as JSON. In a large experiment it is here only during a transaction that has loaded it."""
    at: float = 0.0
    """When that report first came."""
    earlier_at: float = 0.0
    earlier_decisions: float = 0.0
    """With `earlier_at`: the report before it, from which the agent's rate follows."""
    earlier_counts: bytes | None = None
    """As JSON, its counts at two earlier reports. Its recent decisions are those since the first."""
    last_sync: float = 0.0
    last_seen: float = 0.0
    """When it last began to watch."""
    syncs: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    folded: bool = False

    seq: int = -1
    writer: str | None = None
    decisions: float = 0.0
    release: str | None = None
    revision: int | None = None
    named_site: str | None = None
    burst_refilled_at: float = 0.0
    """When the agent has its whole burst of syncs again, under this process's rate limit."""

    @property
    def has_reported(self) -> bool:
        return self.seq >= 0

    @property
    def site(self) -> str:
        return self.named_site or self.name

    @property
    def last_heard(self) -> float:
        return max(self.last_sync, self.last_seen)

    def stored(self) -> Report | None:
        return None if self.report is None else Report.model_validate_json(self.report)

    def keep(self, report: Report) -> None:
        self.report = report.__pydantic_serializer__.to_json(report, exclude=_ENVELOPE, exclude_none=True)
        self.note(report)

    def note(self, report: Report) -> None:
        """Copy the parts of the stored report that are often asked for."""
        self.seq, self.writer, self.decisions = report.seq, report.writer, report.decided
        self.release, self.named_site = report.release, report.site and sys.intern(report.site)
        self.revision = int(report.tag.partition(".")[0]) if report.tag else None

    def pack(self, arrays: bytes) -> bytes:
        """What `note` has copied, with the report's arrays: all that another replica needs of the report."""
        noted = self.seq, self.writer, self.decisions, self.release, self.revision, self.named_site
        return bytes(msgpack.packb([*noted, arrays]))

    def unpack(self, packed: bytes) -> bytes:
        """In place of `note`. It gives the arrays."""
        self.seq, self.writer, self.decisions, self.release, self.revision, site, arrays = msgpack.unpackb(packed)
        self.named_site = site and sys.intern(site)
        return bytes(arrays)

    def mark_counts(self, counts: list[float], enough: float) -> None:
        """Move `earlier_counts` on, once there are `enough` newer rewards, or half of all."""
        newer, total = from_json(self.earlier_counts)[1] if self.earlier_counts else [], sum(counts)
        if not 0 <= total - sum(newer) < max(min(enough, total / 2), 1):
            self.earlier_counts = to_json([newer if total > sum(newer) else [], counts])

    def counts_before_recent(self) -> list[float]:
        return list(from_json(self.earlier_counts)[0]) if self.earlier_counts else []
