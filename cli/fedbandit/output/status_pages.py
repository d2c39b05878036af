"""How experiments stand, from the server's documents: as a page for the terminal, and as rows for CSV."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.text import Text

from fedbandit_protocol.errors import listed

from .status_sections import comparison_table, further_sections, interval_title, moment, reward_numbers
from .summary import between, gain_in_words, plain_table

Document = dict[str, Any]
Rows = tuple[list[str], Iterator[list[object]]]

_TRAFFIC = ["syncs", "bytes_up", "bytes_down"]
_LIFTS = ["lift", "lift_low", "lift_high"]
_NUMBERS = {
    "estimate",
    "recent",
    "revision",
    "rewards",
    "recent share",
    "arms",
    "agents",
    "absent",
    "decisions",
    "syncs",
}
_NUMBERS |= {"up", "down", "bytes"}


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
    heading += f", private with ε = {spec['privacy']['epsilon']:g}" if "privacy" in spec else ""
    if status["first_report"]:
        heading += f"; from {moment(status['first_report'])} to {moment(status['last_report'])}"
    shown = _shown_arms(status, most)
    parts: list[RenderableType] = [Text(heading, style="bold"), Text(status["message"])]
    parts += [Text(f"warning: {warning}") for warning in status["warnings"]]
    parts += [Text(line) for line in _absences(status)]
    parts += ["", _arms(status, shown), *_more(len(spec["arms"]) - most, "arms")]
    parts += [Text(note, style="dim")] if (note := status["estimates_note"]) else []
    if comparisons := status["comparisons"]:
        best = sorted(comparisons, key=lambda each: _best_first(spec, each["difference"]))[:most]
        parts += ["", comparison_table(spec, spec["reward"], best), *_more(len(comparisons) - most, "arms")]
    if status["gain"]:
        parts += [
            "",
            Text(f"Gain: {gain_in_words(status['gain'], spec['verdict']['control'], spec['reward']['kind'])}"),
        ]
    parts += further_sections(status, shown, most)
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
        [*map(each.get, own), moment(each["last_sync"]), *map(each["traffic"].get, _TRAFFIC), each["outcome"]]
        for each in document["experiments"]
    )
    return ["experiment", *own[1:], "last_sync", *_TRAFFIC, "outcome"], rows


def arm_rows(status: Document) -> Rows:
    view, states, keys = status["view"], _arm_states(status), ["against", "difference", "low", "high"]
    compared = {each["arm"]: [each[key] for key in keys] for each in status["comparisons"]}
    columns = status["spec"]["arms"], status["estimates"], status["intervals"], view["counts"], status["shares"]
    further = {"recent": status["recent"]["estimates"]} if status.get("recent") else {}
    if period := status.get("period"):
        further |= {
            "period_mean": period["means"],
            "period_rewards": period["counts"],
            "period_share": period["shares"],
        }
    further |= {f"metric_{name}": metric["means"] for name, metric in (status.get("metrics") or {}).items()}
    further |= _by_arm(status, status["comparisons"], "")
    further["beats_control"] = [arm in status["beat_control"] or None for arm in status["spec"]["arms"]]
    for name, metric in (status["metrics"] or {}).items():
        further |= _by_arm(status, metric["comparisons"], f"metric_{name}_", "difference", "low", "high")
    rows = (
        [arm, estimate, *interval, count, states.get(arm), share, *compared.get(arm, [None] * len(keys)), *rest]
        for arm, estimate, interval, count, share, *rest in zip(*columns, *further.values(), strict=True)
    )
    return ["arm", "estimate", "lower", "upper", "rewards", "state", "share", *keys, *further], rows


def _lift_columns(comparison: Document) -> Document:
    relative = comparison["relative"] or {}
    return {"lift": relative.get("value"), "lift_low": relative.get("low"), "lift_high": relative.get("high")}


def _by_arm(status: Document, comparisons: list[Document], prefix: str, *keys: str) -> dict[str, list[object]]:
    """Columns for those keys of the comparisons, and for their lifts."""
    found = {each["arm"]: each | _lift_columns(each) for each in comparisons}
    return {prefix + key: [found.get(arm, {}).get(key) for arm in status["spec"]["arms"]] for key in (*keys, *_LIFTS)}


def group_rows(status: Document) -> Rows:
    keys = ["arm", "against", "difference", "low", "high", *_LIFTS]
    rows = (
        [group["feature"] or "site", group["name"], group["rewards"], *map((each | _lift_columns(each)).get, keys)]
        for group in (status["groups"] or {"rows": []})["rows"]
        for each in group["comparisons"]
    )
    return ["by", "group", "rewards", *keys], rows


def agent_rows(status: Document) -> Rows:
    rows = (
        [
            *(agent["name"], _agent_state(agent), moment(agent["last_sync"]), agent["decisions"]),
            *(agent["traffic"][key] for key in _TRAFFIC),
            *(agent.get("version"), agent.get("revision"), agent["site"]),
        ]
        for agent in status["agents"]
    )
    return ["agent", "state", "last_sync", "decisions", *_TRAFFIC, "version", "revision", "site"], rows


def _short_verdict(summary: Document) -> str:
    ahead = {"tie": "{} ties", "changed": "changed: {} leads"}.get(summary["outcome"], "{} leads")
    for key, words in (("finished", "finished on {}"), ("winner", "{} wins"), ("leader", ahead)):
        if summary[key] is not None:
            return words.format(summary[key])
    return "no leader yet" if summary["decisions"] else "no rewards yet"


def _absences(status: Document) -> Iterator[str]:
    if count := status["absent_count"]:
        names = [agent["name"] for agent in status["agents"] if agent["absent"]][:12]
        more = f" and {count - len(names):,} more" if count > len(names) else ""
        yield f"Absent ({count:,} of {status['agent_count']:,}): {listed(names)}{more}"
    if (meeting := status["meeting"]) and (awaited := meeting["waiting_for"]):
        number = 0 if meeting["closed"] is None else meeting["closed"] + 1
        cut = len(awaited) > 12 or len(awaited) == len(status["agents"]) < status["agent_count"]
        yield f"Meeting {number:,} waits for {listed(awaited[:12])}{', perhaps among others' if cut else ''}"


def _shown_arms(status: Document, most: int) -> list[int]:
    """Their positions: the leader, then the other arms in play, the best first."""
    spec, estimates = status["spec"], (status.get("recent") or status)["estimates"]
    out = {*spec["retired"], *spec.get("paused", ())}

    def rank(i: int) -> tuple[object, ...]:
        return spec["arms"][i] != status["leader"], spec["arms"][i] in out, *_best_first(spec, estimates[i])

    return sorted(range(len(estimates)), key=rank)[:most]


def _arms(status: Document, shown: list[int]) -> RenderableType:
    spec, view, states, recent = status["spec"], status["view"], _arm_states(status), status.get("recent")
    if recent and all(lately >= ever - 0.01 for lately, ever in zip(recent["counts"], view["counts"], strict=True)):
        recent = None  # It covers all rewards, and so says nothing new.
    text, counts, rows = reward_numbers(status).mean, view["counts"], []
    for i in shown:
        arm, share = spec["arms"][i], f"{status['shares'][i]:.1%}" if any(counts) else "-"
        figures = [text(status["estimates"][i]), between(text, *status["intervals"][i])]
        figures += [text(recent["estimates"][i])] if recent else []
        rows.append([arm, *figures, f"{counts[i]:,.0f}", share, states.get(arm, "")])
    header = ["arm", "estimate", interval_title(spec), *["recent"] * bool(recent), "rewards", "recent share", ""]
    return plain_table(header, rows, _NUMBERS)


def _best_first(spec: Document, value: float | None) -> tuple[bool, float]:
    return value is None, (value or 0) * (-1 if spec["reward"]["goal"] == "max" else 1)


def _arm_states(status: Document) -> dict[str, str]:
    spec = status["spec"]
    marked = {status["leader"]: "leader", status["winner"]: "winner", spec.get("finished"): "served"}
    return dict.fromkeys(spec["retired"], "retired") | dict.fromkeys(spec.get("paused", ()), "paused") | marked


def _agents(status: Document) -> RenderableType:
    """A site of several agents has a row, with its agents beneath it."""
    sites, by_site = {site["name"]: site for site in status["sites"]}, defaultdict(list)
    for agent in status["agents"]:
        by_site[agent["site"]].append(agent)

    def figures(each: Document) -> list[str]:
        traffic, last = (
            each["traffic"],
            "never" if each["last_sync"] is None else _ago(status["time"] - each["last_sync"]),
        )
        return [
            last,
            f"{each['decisions']:,.0f}",
            f"{traffic['syncs']:,}",
            *map(decimal, map(traffic.get, _TRAFFIC[1:])),
        ]

    rows = []
    for name, agents in by_site.items():
        if site := sites.get(name):
            rows.append(
                [f"{name} ({site['agent_count'] - site['absent_count']:,} present)", *figures(site), "", "", ""]
            )
        for agent in agents:
            release = agent["version"] or "-", str(agent["revision"] or "-")
            rows.append(["  " * bool(site) + agent["name"], *figures(agent), *release, _agent_state(agent) or ""])
    header = ["site" if sites else "agent", "last sync", "decisions", "syncs", "up", "down", "version", "revision", ""]
    return plain_table(header, rows, _NUMBERS)


def _agent_state(agent: Document) -> str | None:
    return next((state for state in ("removed", "absent") if agent[state]), None)


def _more(left: int, what: str) -> list[Text]:
    return [Text(f" and {left:,} more {what}; --rows shows more, and --csv all", style="dim")] if left > 0 else []


def _ago(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("d", 86_400), ("h", 3600), ("min", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{max(0, seconds) // size:.0f} {unit} ago"
