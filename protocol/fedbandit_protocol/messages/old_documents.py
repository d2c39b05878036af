"""Documents that release 0.2.0 or earlier stored, in today's form, for the migrations and for an import."""

from typing import Any

from .view import LEVELLED, View


def current_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """It keeps the settings that it ran with."""
    is_live_thompson = spec.get("policy", {}).get("name") == "thompson" and spec.get("sync", {}).get("mode") == "live"
    return spec | {"old_defaults": True} if is_live_thompson else spec


def current_report(report: dict[str, Any]) -> dict[str, Any]:
    """Without the faded copy of its tally, and without clocks."""
    if not (statistics := report.get("statistics")):
        return report
    statistics = {name: arrays for name, arrays in statistics.items() if name != "recent"}
    if "linear" in statistics:
        statistics["linear"] = {name: values for name, values in statistics["linear"].items() if name != "aged"}
    return report | {"statistics": statistics}


def current_point(point: dict[str, Any]) -> dict[str, Any]:
    """A point of history. Where it has no means or shares, its estimates and the shares of all rewards stand in."""
    rewards = sum(point["counts"]) or 1
    stand_ins = {"means": point["estimates"], "shares": [count / rewards for count in point["counts"]]}
    return point | {name: values for name, values in stand_ins.items() if name not in point}


def current_view(view: dict[str, Any]) -> dict[str, Any]:
    """A meeting's view. A field that none of its agents had asked for may be missing, and is then empty."""
    if "pooled_means" in view:
        view = {LEVELLED: view["pooled_means"]} | view
    if "statistics" in view:
        view = view | {"statistics": {name: each for name, each in view["statistics"].items() if name != "recent"}}
    return view | {name: each for name, each in View.empty(len(view["counts"])).document().items() if name not in view}
