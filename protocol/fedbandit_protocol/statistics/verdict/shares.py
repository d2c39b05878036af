"""Each arm's share of the recent decisions."""

from collections.abc import Iterable

from ...arrays import Array, ratio, widened

_RECENT = 1000
"""The recent decisions are at least this many, and ten for each arm; in a young experiment, the later half."""


def recent_shares(counts: Array, earlier: Iterable[Array]) -> Array:
    """From each arm's count now, and its counts at earlier moments, the latest first. All 0 before the first."""
    enough = min(max(_RECENT, 10 * len(counts)), counts.sum() / 2)
    since = (counts - widened(then, len(counts)) for then in earlier)
    # Counts fall when a site is removed, and a moment from before that is no basis.
    recent = next((news for news in since if news.sum() >= enough and (news >= 0).all()), counts)
    return ratio(recent, recent.sum(keepdims=True))
