"""Sticky keys: a key is known only by its hash, which also gives it a random number that every site agrees on."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fedbandit_protocol.statistics.shared_keys import BUCKETS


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


class Draw(NamedTuple):
    uniform: float
    bucket: int
    """As in `Outcomes.key_buckets`."""


def draw_of(hashed_key: str, now: float, seconds: float) -> Draw:
    """Time is cut into periods of `sticky` seconds, which begin at another moment for each key. So a key that returns
    after its time has run out gets a new draw, and sites that see it at about the same time agree."""
    period = math.floor(now / seconds + int(hashed_key[:8], 16) / 16**8)
    bits = int.from_bytes(hashlib.blake2b(f"{hashed_key} {period}".encode(), digest_size=8).digest())
    sign, bucket = divmod(bits % (2 * BUCKETS), BUCKETS)
    return Draw((bits >> 12) / 2**52, (bucket + 1) * (2 * sign - 1))
