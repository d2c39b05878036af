"""When syncs fall due. In lockstep the clock is the round; live, it is the agent's own count of decisions."""

import math
from collections.abc import Iterator
from itertools import islice

from .limits import MAX_HORIZON
from .sections import SyncSpec


def next_sync(sync: SyncSpec, t: int) -> int:
    """The time of the sync after one at time t."""
    if sync.growth is not None:
        # Rounded first, as 1.1 * 10 is a shade over 11 in floating point.
        return max(t + 1, math.ceil(round(sync.growth * t, 6)))
    assert sync.every is not None
    return t + sync.every


def meetings(sync: SyncSpec, horizon: int | None) -> Iterator[int]:
    """The rounds after which lockstep agents meet: 0, then by the schedule, and the horizon. `seq` numbers them."""
    t = 0
    while horizon is None or t < horizon:
        yield t
        t = next_sync(sync, t)
    yield horizon


def round_of_meeting(sync: SyncSpec, horizon: int | None, seq: int) -> int:
    if sync.every is not None:
        return min(seq * sync.every, horizon or MAX_HORIZON)
    return max(islice(meetings(sync, horizon or MAX_HORIZON), seq + 1))
