"""Each arm's share of a simulation's recent decisions."""

from collections.abc import Iterable

from fedbandit_protocol.arrays import Array, ratio

_RECENT = 1000
"""The recent decisions are at least this many, and ten for each arm; in a young experiment, the later half."""


def recent_shares(counts: Array, earlier: Iterable[Array]) -> Array:
    """From each arm's count now, and its counts at earlier moments, the latest first. All 0 before the first."""
    enough = min(max(_RECENT, 10 * len(counts)), counts.sum() / 2)
    since = (counts - then for then in earlier)
    recent = next((news for news in since if news.sum() >= enough), counts)
    return ratio(recent, recent.sum(keepdims=True))
