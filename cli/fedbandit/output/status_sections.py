"""The parts of an experiment's page that only some experiments have: a period, delivery, metrics, groups, visitors."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from .summary import Numbers, between, gain_in_words, lift, plain_table

Document = dict[str, Any]
_MISHAPS = ("silent", "expired", "early")
_NUMBERS = {"mean", "difference", "rewards", "share", "values", "estimate", "decisions", "served", *_MISHAPS}


def further_sections(status: Document, arms: list[int], most: int) -> Iterator[RenderableType]:
    """`arms` are the positions of those that are shown."""
    if status.get("period"):
        yield from _period(status, arms)
    if any(any(status["delivery"][name] or ()) for name in _MISHAPS):
        yield from _delivery(status, arms)
    for name, metric in (status.get("metrics") or {}).items():
        yield from _metric(status, name, metric, arms)
    if status["groups"]:
        yield from _groups(status, most)
    if status.get("context"):
        yield from _visitors(status, most)


def moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def reward_numbers(status: Document) -> Numbers:
    return Numbers.of(status["spec"]["reward"]["kind"], status["intervals"])


def interval_title(spec: Document) -> str:
    return f"{100 * spec.get('verdict', {}).get('confidence', 0.95):g}% interval"


def comparison_table(
    spec: Document, measure: Document, comparisons: list[Document], groups: list[str] | None = None
) -> RenderableType:
    """Of the reward or a metric. With `groups`, each comparison is that group's."""
    text = Numbers.of(measure["kind"], [[each["low"], each["high"]] for each in comparisons]).difference

    def row(each: Document) -> list[str]:
        relative, low, high = each["relative"], each["low"], each["high"]
        is_clear = low is not None and (low > 0 or high < 0)
        reading = ("better" if (low > 0) == (measure["goal"] == "max") else "worse") if is_clear else ""
        lifts = f"{lift(relative['value'])} ({between(lift, relative['low'], relative['high'])})" if relative else "-"
        return [each["arm"], each["against"], text(each["difference"]), between(text, low, high), lifts, reading]

    header, rows = ["arm", "against", "difference", interval_title(spec), "lift", ""], map(row, comparisons)
    if groups is None:
        return plain_table(header, rows, _NUMBERS)
    return plain_table(["group", *header], ([name, *cells] for name, cells in zip(groups, rows, strict=True)), _NUMBERS)


def _groups(status: Document, most: int) -> Iterator[RenderableType]:
    spec, groups = status["spec"], status["groups"]
    found = [
        (f"{row['feature'] or 'site'} {row['name']}", each) for row in groups["rows"] for each in row["comparisons"]
    ]
    names, comparisons = [name for name, _ in found[:most]], [each for _, each in found[:most]]
    yield from ("", Text(f"By group. {groups['message']}"), comparison_table(spec, spec["reward"], comparisons, names))
    if len(found) > most:
        yield Text(f" and {len(found) - most:,} more; --rows shows more, and --csv --table groups all", style="dim")


def _period(status: Document, arms: list[int]) -> Iterator[RenderableType]:
    period, names, text = status["period"], status["spec"]["arms"], reward_numbers(status).mean
    span = f"From {moment(period['since']) or 'the start'} to {moment(period['until']) or 'the start'}"
    span += ", widened to the points of the history around it" * period["widened"]
    traffic = f"syncs {period['syncs']:,}, {decimal(period['bytes_up'] + period['bytes_down'])}"
    rows = (
        [names[i], text(period["means"][i]), f"{period['counts'][i]:,.0f}", f"{period['shares'][i]:.1%}"] for i in arms
    )
    yield from ("", Text(f"{span}: decisions {period['decisions']:,.0f}, {traffic}"))
    yield plain_table(["arm", "mean", "rewards", "share"], rows, _NUMBERS)


def _delivery(status: Document, arms: list[int]) -> Iterator[RenderableType]:
    columns = ["served", *_MISHAPS]
    rows = ([status["spec"]["arms"][i], *(f"{status['delivery'][name][i]:,.0f}" for name in columns)] for i in arms)
    yield from ("", Text("Delivery: decisions with no reward, rewards that came too late, and windows closed early"))
    yield plain_table(["arm", *columns], rows, _NUMBERS)


def _metric(status: Document, name: str, metric: Document, arms: list[int]) -> Iterator[RenderableType]:
    spec, names = status["spec"], status["spec"]["arms"]
    text = Numbers.of(spec["metrics"][name]["kind"], [metric["intervals"][i] for i in arms]).mean
    side, better = ("most", "lower") if metric["goal"] == "min" else ("least", "higher")
    rows = (
        [
            names[i],
            text(metric["means"][i]),
            between(text, *metric["intervals"][i]),
            f"{metric['counts'][i]:,.0f}",
            "past the limit" * (names[i] in metric["breached"]),
        ]
        for i in arms
    )
    limit = "" if metric["limit"] is None else f", at {side} {text(metric['limit'])}"
    yield from ("", Text(f"Metric {name}{limit}; {better} is better"))
    yield plain_table(["arm", "mean", "interval", "values", ""], rows, _NUMBERS)
    shown = {names[i] for i in arms}
    if comparisons := [each for each in metric["comparisons"] if each["arm"] in shown and each["low"] is not None]:
        yield from ("", comparison_table(spec, spec["metrics"][name], comparisons))


def _visitors(status: Document, most: int) -> Iterator[RenderableType]:
    places, categories = {arm: i for i, arm in enumerate(status["spec"]["arms"])}, status["context"]["categories"]
    commonest = sorted(sorted(range(len(categories)), key=lambda i: -categories[i]["decisions"])[:most])
    rows = [
        [
            each["feature"],
            each["category"] or "(any other)",
            each["best"] or "-",
            reward_numbers(status).mean(each["best"] and each["estimates"][places[each["best"]]]),
            f"{each['decisions']:,}",
        ]
        for each in map(categories.__getitem__, commonest)
    ]
    if rows:
        yield from ("", plain_table(["feature", "category", "best arm", "estimate", "decisions"], rows, _NUMBERS))
    if len(categories) > most:
        yield Text(f" and {len(categories) - most:,} more categories; --rows shows more", style="dim")
    if gain := status["context"]["gain"]:
        words = gain_in_words(gain, gain["against"], status["spec"]["reward"]["kind"])
        yield from ("", Text(f"Context has gained {words}: {gain['reading']}"))
