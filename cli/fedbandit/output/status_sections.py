"""The parts of an experiment's page that only some experiments have: a period, delivery, metrics, and visitors."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from .summary import gain_in_words, number_form, plain_table, with_interval

Document = dict[str, Any]
_MISHAPS = ("silent", "expired", "early")
_NUMBERS = {"mean", "rewards", "share", "values", "estimate", "decisions", "served", *_MISHAPS}


def further_sections(status: Document, arms: list[int], most: int) -> Iterator[RenderableType]:
    """`arms` are the positions of those that are shown."""
    if status.get("period"):
        yield from _period(status, arms)
    if any(any(status["delivery"][name] or ()) for name in _MISHAPS):
        yield from _delivery(status, arms)
    for name, metric in (status.get("metrics") or {}).items():
        yield from _metric(status, name, metric, arms)
    if status.get("context"):
        yield from _visitors(status, most)


def moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def figure(value: float | None, form: str = ".4g") -> str:
    return "-" if value is None else format(value, form)


def _period(status: Document, arms: list[int]) -> Iterator[RenderableType]:
    period, names = status["period"], status["spec"]["arms"]
    span = f"From {moment(period['since']) or 'the start'} to {moment(period['until']) or 'the start'}"
    traffic = f"syncs {period['syncs']:,}, {decimal(period['bytes_up'] + period['bytes_down'])}"
    rows = (
        [names[i], figure(period["means"][i]), f"{period['counts'][i]:,.0f}", f"{period['shares'][i]:.1%}"]
        for i in arms
    )
    yield from ("", Text(f"{span}: decisions {period['decisions']:,.0f}, {traffic}"))
    yield plain_table(["arm", "mean", "rewards", "share"], rows, _NUMBERS)


def _delivery(status: Document, arms: list[int]) -> Iterator[RenderableType]:
    columns = ["served", *_MISHAPS]
    rows = ([status["spec"]["arms"][i], *(f"{status['delivery'][name][i]:,.0f}" for name in columns)] for i in arms)
    yield from ("", Text("Delivery: decisions with no reward, rewards that came too late, and windows closed early"))
    yield plain_table(["arm", *columns], rows, _NUMBERS)


def _metric(status: Document, name: str, metric: Document, arms: list[int]) -> Iterator[RenderableType]:
    names, form = status["spec"]["arms"], number_form([metric["intervals"][i] for i in arms])
    side = "most" if metric["goal"] == "min" else "least"
    rows = (
        [
            names[i],
            *with_interval(metric["means"][i], metric["intervals"][i][0], metric["intervals"][i][1], form),
            f"{metric['counts'][i]:,.0f}",
            "past the limit" * (names[i] in metric["breached"]),
        ]
        for i in arms
    )
    yield from ("", Text(f"Metric {name}" + ("" if metric["limit"] is None else f", at {side} {metric['limit']:g}")))
    yield plain_table(["arm", "mean", "interval", "values", ""], rows, _NUMBERS)


def _visitors(status: Document, most: int) -> Iterator[RenderableType]:
    places, categories = {arm: i for i, arm in enumerate(status["spec"]["arms"])}, status["context"]["categories"]
    commonest = sorted(sorted(range(len(categories)), key=lambda i: -categories[i]["decisions"])[:most])
    rows = [
        [
            each["feature"],
            each["category"] or "(any other)",
            each["best"] or "-",
            figure(each["best"] and each["estimates"][places[each["best"]]]),
            f"{each['decisions']:,}",
        ]
        for each in map(categories.__getitem__, commonest)
    ]
    if rows:
        yield from ("", plain_table(["feature", "category", "best arm", "estimate", "decisions"], rows, _NUMBERS))
    if len(categories) > most:
        yield Text(f" and {len(categories) - most:,} more categories; --rows shows more", style="dim")
    if gain := status["context"]["gain"]:
        yield from ("", Text(f"Context has gained {gain_in_words(gain, gain['against'])}"))
