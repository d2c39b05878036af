"""How experiments stand, from the server's documents: as a page for the terminal, and as rows for CSV."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.text import Text

from fedbandit_protocol.errors import listed

from .summary import plain_table

Document = dict[str, Any]
Rows = tuple[list[str], Iterator[list[object]]]

_TRAFFIC = ["syncs", "bytes_up", "bytes_down"]
_NUMBERS = {"estimate", "rewards", "share", "arms", "agents", "absent", "decisions", "syncs", "up", "down", "bytes"}


def list_page(document: Document) -> RenderableType:
    if not document["experiments"]:
        return Text("This server has no experiments yet. Add one with `fedbandit create FILE`.")
    header = ["experiment", "verdict", "arms", "agents", "absent", "decisions", "bytes"]
    rows = (
        [
            each["name"],
            _short_verdict(each),
            *(f"{each[key]:,.0f}" for key in ("arms", "agents", "absent", "decisions")),
            decimal(each["traffic"]["bytes_up"] + each["traffic"]["bytes_down"]),
        ]
        for each in document["experiments"]
    )
    return plain_table(header, rows, _NUMBERS)


def experiment_page(status: Document, most: int) -> RenderableType:
    """With at most `most` arms, the best first. The document lists only the agents that are to be shown."""
    spec, traffic = status["spec"], status["traffic"]
    heading = f"{spec['name']}: {spec['policy']['name']}, {spec['sync']['mode']}, objective {spec['objective']}"
    parts: list[RenderableType] = [Text(heading, style="bold"), Text(status["message"])]
    parts += [Text(f"warning: {warning}") for warning in status["warnings"]]
    parts += [Text(line) for line in _absences(status)]
    parts += ["", _arms(status, most), *_more(len(spec["arms"]) - most, "arms")]
    if status["agents"]:
        parts += ["", _agents(status), *_more(status["agent_count"] - len(status["agents"]), "agents")]
    total = (
        f"In all: decisions {status['decisions']:,.0f}, syncs {traffic['syncs']:,}, "
        f"{decimal(traffic['bytes_up'])} up, {decimal(traffic['bytes_down'])} down"
    )
    return Group(*parts, "", Text(total))


def experiment_rows(document: Document) -> Rows:
    own = ["name", "policy", "mode", "leader", "winner", "finished", "arms", "agents", "absent", "decisions"]
    rows = (
        [*(each[key] for key in own), _moment(each["last_sync"]), *(each["traffic"][key] for key in _TRAFFIC)]
        for each in document["experiments"]
    )
    return ["experiment", *own[1:], "last_sync", *_TRAFFIC], rows


def arm_rows(status: Document) -> Rows:
    view, states = status["view"], _arm_states(status)
    columns = zip(status["spec"]["arms"], view["estimates"], status["intervals"], view["counts"], strict=True)
    rows = ([arm, estimate, *interval, count, states.get(arm)] for arm, estimate, interval, count in columns)
    return ["arm", "estimate", "lower", "upper", "rewards", "state"], rows


def agent_rows(status: Document) -> Rows:
    rows = (
        [agent["name"], _agent_state(agent), _moment(agent["last_sync"]), agent["decisions"]]
        + [agent["traffic"][key] for key in _TRAFFIC]
        for agent in status["agents"]
    )
    return ["agent", "state", "last_sync", "decisions", *_TRAFFIC], rows


def _short_verdict(summary: Document) -> str:
    for key, words in (("finished", "finished on {}"), ("winner", "{} wins"), ("leader", "{} leads")):
        if summary[key] is not None:
            return words.format(summary[key])
    return "no rewards yet"


def _absences(status: Document) -> Iterator[str]:
    if count := status["absent_count"]:
        names = [agent["name"] for agent in status["agents"] if agent["absent"]][:12]
        more = f" and {count - len(names):,} more" if count > len(names) else ""
        yield f"Absent ({count:,} of {status['agent_count']:,}): {listed(names)}{more}"
    if (meeting := status["meeting"]) and (awaited := meeting["waiting_for"]):
        number = 0 if meeting["closed"] is None else meeting["closed"] + 1
        cut = len(awaited) > 12 or len(awaited) == len(status["agents"]) < status["agent_count"]
        yield f"Meeting {number:,} waits for {listed(awaited[:12])}{', perhaps among others' if cut else ''}"


def _arms(status: Document, most: int) -> RenderableType:
    spec, view, states = status["spec"], status["view"], _arm_states(status)
    estimates, counts, retired = view["estimates"], view["counts"], set(spec["retired"])
    sign, total = -1 if spec["reward"]["goal"] == "max" else 1, sum(counts)

    def rank(i: int) -> tuple[bool, bool, float]:
        return spec["arms"][i] in retired, estimates[i] is None, sign * (estimates[i] or 0)

    shown = sorted(range(len(counts)), key=rank)[:most]
    form = _number_form([status["intervals"][i] for i in shown])
    rows = []
    for i in shown:
        arm, (lower, upper) = spec["arms"][i], status["intervals"][i]
        estimate = "-" if estimates[i] is None else f"{estimates[i]:{form}}"
        interval = "none yet" if lower is None else f"{lower:{form}} to {upper:{form}}"
        share = f"{counts[i] / total:.1%}" if total else "-"
        rows.append([arm, estimate, interval, f"{counts[i]:,.0f}", share, states.get(arm, "")])
    return plain_table(["arm", "estimate", "95% interval", "rewards", "share", ""], rows, _NUMBERS)


def _number_form(intervals: list[list[float | None]]) -> str:
    """As many decimals as show two digits of the narrowest interval's width."""
    widths = [upper - lower for lower, upper in intervals if lower is not None and upper is not None and upper > lower]
    decimals = 1 - math.floor(math.log10(min(widths))) if widths else None
    return ".6g" if decimals is None or decimals > 10 else f",.{max(0, decimals)}f"


def _arm_states(status: Document) -> dict[str, str]:
    spec = status["spec"]
    marked = {status["leader"]: "leader", status["winner"]: "winner", spec.get("finished"): "served"}
    return dict.fromkeys(spec["retired"], "retired") | marked


def _agents(status: Document) -> RenderableType:
    rows = (
        [
            agent["name"],
            "never" if agent["last_sync"] is None else _ago(status["time"] - agent["last_sync"]),
            f"{agent['decisions']:,.0f}",
            f"{agent['traffic']['syncs']:,}",
            decimal(agent["traffic"]["bytes_up"]),
            decimal(agent["traffic"]["bytes_down"]),
            _agent_state(agent) or "",
        ]
        for agent in status["agents"]
    )
    return plain_table(["agent", "last sync", "decisions", "syncs", "up", "down", ""], rows, _NUMBERS)


def _agent_state(agent: Document) -> str | None:
    return next((state for state in ("removed", "absent") if agent[state]), None)


def _more(left: int, what: str) -> list[Text]:
    return [Text(f" and {left:,} more {what}; --rows shows more, and --csv all", style="dim")] if left > 0 else []


def _ago(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("d", 86_400), ("h", 3600), ("min", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{max(0, seconds) // size:.0f} {unit} ago"


def _moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
