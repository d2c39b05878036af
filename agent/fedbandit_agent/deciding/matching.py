"""Which of a key's decisions a reward belongs to, and whether it has been sent before."""

import hashlib

from ..rewards import Reward
from .records import Record, Records

CLOCKS_DIFFER = 10.0
"""The seconds by which a reward's `time` may lie before its own decision."""
DIGEST_BYTES = 8
_MOST_SWITCHES = 20
_RETRY_SECONDS = 10.0


def number_for_key(records: Records, key: str, time: float | None, window: float) -> int | None:
    """The decision that the key was last served, or had been by the reward's time.

    Two clocks differ, so the time may also lie just before its decision, where no earlier one's window covers it.
    """
    later = None
    for number in records.of_key(key):
        if not records[number].is_served(time):
            continue
        made = records[number].time
        if time is None or made <= time <= made + window:
            return number
        if made <= time:
            return number if later is None else later
        later = number if made < time + CLOCKS_DIFFER else None
    return later


def switch_to(records: Records, key: str, served: int, now: float) -> list[int]:
    """Note that the key has got an earlier decision again, and give the numbers of the records that this changes."""
    changed = [n for n in records.of_key(key) if n >= served and records[n].is_served(None) != (n == served)]
    for record in map(records.__getitem__, changed):
        kept = record.switches[2:] if len(record.switches) > _MOST_SWITCHES else record.switches
        record.switches = (*kept, now)
    return changed


def has_had_event(records: Records, record: Record, reward: Reward) -> bool:
    """An event that comes by its key is a repeat if any of that key's decisions has had it."""
    if reward.event is None:
        return False
    candidates = map(records.__getitem__, records.of_key(reward.key)) if reward.id is None and reward.key else [record]
    return any(event_digest(reward) in each.events for each in candidates)


def is_a_retry(records: Records, number: int, reward: Reward, now: float, window: float) -> bool:
    """A reward that names nothing but its key may be sent again just as that key comes back for a new window. It is
    then the value that the key's decision before took a moment ago."""
    if reward.key is None or reward.id is not None or reward.time is not None or reward.event is not None:
        return False
    if (before := next((n for n in records.of_key(reward.key) if n < number), None)) is None:
        return False
    earlier = records[before]
    just_now = earlier.rewarded_at is not None and now - earlier.rewarded_at < min(_RETRY_SECONDS, window)
    taken = earlier.reward if reward.metric is None else (earlier.metrics or {}).get(reward.metric)
    return just_now and taken == reward.value and records[number].time >= earlier.time + window


def event_digest(reward: Reward) -> bytes:
    return hashlib.blake2b(repr((reward.metric, reward.event)).encode(), digest_size=DIGEST_BYTES).digest()
