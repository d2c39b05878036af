"""Documents that database 0002 and export 2 may hold, in today's form. The migration and an import both use these."""

from typing import Any

from fedbandit_protocol.messages.view import View


def current_point(point: dict[str, Any]) -> dict[str, Any]:
    """A point of history. Where it has no means or shares, its estimates and the shares of all rewards stand in."""
    rewards = sum(point["counts"]) or 1
    return {"means": point["estimates"], "shares": [count / rewards for count in point["counts"]]} | point


def current_view(view: dict[str, Any]) -> dict[str, Any]:
    """A meeting's view. A field that none of its agents had asked for may be missing, and is then empty."""
    return View.empty(len(view["counts"])).document() | view
