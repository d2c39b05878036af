"""What one review of an experiment leaves for the next. A server saves it, and its replicas share it."""

from dataclasses import dataclass, field
from typing import Any, Self

from .changes import ChangeDetector
from .failures import Failing
from .guardrails import GuardrailMarks
from .recent import RecentMarks
from .trips import Trip, Trips


@dataclass
class ReviewNotes:
    """A simulation keeps only the first three."""

    changes: ChangeDetector = field(default_factory=ChangeDetector)
    guardrails: GuardrailMarks = field(default_factory=GuardrailMarks)
    """The marks by which a guardrail notices that an arm has broken lately."""
    trips: Trips = field(default_factory=Trips)
    recent: RecentMarks = field(default_factory=RecentMarks)
    """The marks that the recent estimates go by."""
    contenders: list[int] = field(default_factory=list)
    """The arms that views mark as `contending`."""
    failing: Failing = field(default_factory=dict)
    told: dict[str, float] = field(default_factory=dict)
    """The matters that an event has told of and that still hold, each with its degree."""

    def document(self) -> dict[str, Any]:
        """Of one experiment. What is empty is left out."""
        further = {
            "guardrails": self.guardrails.document(),
            "recent": self.recent.document(),
            "contenders": self.contenders,
            "trips": {arm: list(trip) for arm, trip in self.trips.by_arm.items()},
            "failing": self.failing,
            "told": self.told,
        }
        return self.changes.document() | {name: each for name, each in further.items() if each}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        return cls(
            changes=ChangeDetector.from_document(document),
            guardrails=GuardrailMarks.from_document(document.get("guardrails", [])),
            trips=Trips({arm: Trip(*trip) for arm, trip in document.get("trips", {}).items()}),
            recent=RecentMarks.from_document(document.get("recent", [])),
            contenders=document.get("contenders", []),
            failing=document.get("failing", {}),
            told=document.get("told", {}),
        )
