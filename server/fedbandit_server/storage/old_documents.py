"""Documents that database 0002 and export 2 may hold, in today's form. The migration and an import both use these."""

from typing import Any

from fedbandit_protocol.messages.view import View


def current_point(point: dict[str, Any]) -> dict[str, Any]:
    """A point of history. Where it has no means or shares, its estimates and the shares of all rewards stand in."""
    rewards = sum(point["counts"]) or 1
    stand_ins = {"means": point["estimates"], "shares": [count / rewards for count in point["counts"]]}
    return point | {name: values for name, values in stand_ins.items() if name not in point}


def current_view(view: dict[str, Any]) -> dict[str, Any]:
    """A meeting's view. A field that none of its agents had asked for may be missing, and is then empty."""
    return view | {name: each for name, each in View.empty(len(view["counts"])).document().items() if name not in view}
