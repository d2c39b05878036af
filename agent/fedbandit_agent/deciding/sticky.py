"""Sticky keys: a key is known only by its hash, which also gives it a random number that every site agrees on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Visit(NamedTuple):
    """A decision that was made for a key."""

    time: float
    id: str
    arm: int
    probability: float


class EarlierVisits(Protocol):
    """The visits that have left the ledger, by their hashed keys."""

    def add(self, key: str, visit: Visit) -> None: ...

    def of(self, key: str) -> Sequence[Visit]: ...


@dataclass(frozen=True)
class Sticky:
    """The sticky keys of one experiment."""

    experiment_id: str
    earlier_visits: EarlierVisits

    def hashed(self, key: str) -> str:
        """32 hexadecimal digits."""
        return hashlib.blake2b(f"{self.experiment_id}\0{key}".encode(), digest_size=16).hexdigest()


def uniform_of(hashed_key: str) -> float:
    return int(hashed_key[-13:], 16) / 16**13
