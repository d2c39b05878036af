"""How far a site has read its feeds, and until when each is known to have brought everything."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .base import Feed


class FeedPositions:
    """A feed keeps its name, which was its first address, when the file spells that address otherwise. The broker knows
    its session or group by that name too."""

    def __init__(self, feeds: Sequence[Feed], saved: Mapping[str, Any]) -> None:
        self.positions: dict[str, Any] = dict(saved.get("feeds", {}))
        self._addresses: dict[str, str] = dict(saved.get("feed_addresses", {}))
        self.names = self._matched(feeds)
        """In the order of the feeds."""
        self.heard_until = dict.fromkeys(self.names, -math.inf)

    def _matched(self, feeds: Sequence[Feed]) -> list[str]:
        plain = [feed.address() for feed in feeds]
        addresses = [a + f" ({n})" * (n > 1) for i, a in enumerate(plain) for n in [plain[: i + 1].count(a)]]
        fits = [
            (math.inf if known == address else feed.likeness(known), i, name)
            for i, (feed, address) in enumerate(zip(feeds, addresses, strict=True))
            for name, known in self._addresses.items()
        ]
        names: dict[int, str] = {}
        for likeness, i, name in sorted(fits, key=lambda fit: -fit[0]):
            if likeness and i not in names and name not in names.values():
                names[i] = name
        for i, address in enumerate(addresses):
            name = address
            while i not in names and name in self._addresses:
                name += "'"
            self._addresses[names.setdefault(i, name)] = address
        return [names[i] for i in range(len(feeds))]

    def address(self, name: str) -> str:
        return self._addresses[name]

    def all_heard_until(self, now: float) -> float:
        return min(now, *self.heard_until.values()) if self.heard_until else now

    def saved(self) -> dict[str, Any]:
        return {"feeds": dict(self.positions), "feed_addresses": dict(self._addresses)}
