"""The short tables that close a run, a simulation, a comparison or a reproduction."""

import html
import io
import math
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from fedbandit_lab.results.result import Result

_PIPED_WIDTH = 250
"""In a file or a pipe, each row stays on one line."""


@dataclass(frozen=True)
class Summary:
    """A heading, a table and closing remarks, for a terminal or a notebook. All of it stays text in either."""

    heading: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    remarks: Sequence[str] = ()

    def show(self, console: Console | None = None) -> None:
        console = console or Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
        console.print(Text(self.heading, style="bold"), soft_wrap=True)
        console.print(plain_table(self.header, self.rows))
        for remark in self.remarks:
            console.print(Text(remark), soft_wrap=True)

    def text(self) -> str:
        self.show(Console(file=(text := io.StringIO()), width=_PIPED_WIDTH, color_system=None, force_jupyter=False))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def html(self) -> str:
        def within(tag: str, texts: Iterable[str]) -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)

        rows = "".join(f"<tr>{within('td', row)}</tr>" for row in self.rows)
        table = f"<table><thead><tr>{within('th', self.header)}</tr></thead><tbody>{rows}</tbody></table>"
        # The classes keep a notebook from reading two prices as a formula.
        whole = within("strong", [self.heading]) + table + within("p", self.remarks)
        return f'<div class="tex2jax_ignore mathjax_ignore">{whole}</div>'


def show_result(result: "Result") -> None:
    result_summary(result).show()


def result_summary(result: "Result") -> Summary:
    document = result.document()
    trials, traffic = document["trials"], document["traffic"]
    each, first = (" per trial", " (first trial)") if trials > 1 else ("", "")
    rows = [("leader", (document["leader"] or "none") + first)]
    rows.append(("winner", document["winner"] or ("none: a tie" if document["outcome"] == "tie" else "none yet")))
    if document["true_best"] is not None:
        rows.append(("true best", document["true_best"]))
    if document["gain"]:
        control = str(result.spec.verdict_rules.control)
        rows.append(("gain", gain_in_words(document["gain"], control, result.spec.reward.kind) + first))
    if trials > 1 and document["winners"]:
        rows.append(("winners", _winners(**document["winners"])))
    rows.append(("regret", _regret(document["regret"], document["regret_se"], document["regret_worst"])))
    rows.append(("decisions", f"{document['decisions']:,.0f}{each}"))
    rows.append(("syncs", f"{traffic['syncs']:,.0f}{each}"))
    if traffic["bytes_up"] is None:
        rows.append(("bytes", "none: this policy has no wire form"))
    else:
        up, down = decimal(round(traffic["bytes_up"])), decimal(round(traffic["bytes_down"]))
        rows.append(("bytes", f"{up} up, {down} down{each} ({'measured' if traffic['measured'] else 'estimated'})"))
    heading = f"{document['experiment']}: {document['policy']}, objective {document['objective']}"
    remarks = [document["message"], *(f"warning: {warning}" for warning in document["warnings"])]
    return Summary(heading + (f", {trials:,} trials" if trials > 1 else ""), [], rows, remarks)


def show_table(heading: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    Summary(heading, header, list(rows)).show()


def plain_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Container[str] = ()) -> Table:
    """A table of plain text; with no `header`, one of labels and values. The columns in `right` hold numbers."""
    columns = [
        Column(Text(name), overflow="fold", justify="right" if name in right else "left") for name in header or ("", "")
    ]
    frame = box.SIMPLE_HEAD if header else None
    table = Table(*columns, show_header=bool(header), box=frame, show_edge=False, padding=(0, 1 if header else 2, 0, 0))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def show_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        print(f"note: {note}", file=sys.stderr)


def amount(value: float) -> str:
    """A regret to three digits or more, whatever the rewards' units."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Numbers:
    """One unit and one number of decimals for all figures of a reward or a metric. A rate is in percent."""

    is_rate: bool
    form: str

    @classmethod
    def of(cls, kind: str, intervals: Iterable[Sequence[float | None]]) -> "Numbers":
        """With as many decimals as show two digits of the narrowest interval's width."""
        factor = 100 if kind == "binary" else 1
        widths = [high - low for low, high in intervals if low is not None and high is not None and high > low]
        decimals = 1 - math.floor(math.log10(factor * min(widths))) if widths else 1 if kind == "binary" else None
        return cls(
            kind == "binary", ".6g" if decimals is None or decimals > 10 else f",.{max(kind == 'binary', decimals):d}f"
        )

    def mean(self, value: float | None) -> str:
        return "-" if value is None else f"{100 * value:{self.form}}%" if self.is_rate else f"{value:{self.form}}"

    def difference(self, value: float | None) -> str:
        return "-" if value is None else f"{100 * value:+{self.form}} pt" if self.is_rate else f"{value:+{self.form}}"


def between(text: Callable[[float], str], low: float | None, high: float | None) -> str:
    return "none yet" if low is None or high is None else f"{text(low)} to {text(high)}"


def lift(value: float) -> str:
    return f"{value:+,.1%}"


def gain_in_words(gain: dict[str, Any], control: str, kind: str) -> str:
    text = Numbers.of(kind, [[gain["low"], gain["high"]]]).difference
    interval = between(text, gain["low"], gain["high"])
    return f"{text(gain['value'])} a decision over always serving {control!r} (interval: {interval})"


def _winners(right: float, wrong: float, decisions: int | None) -> str:
    when = "most name none" if decisions is None else f"half have named one by {decisions:,} decisions"
    return f"the first was the best arm at that time in {right:.1%} of trials, and another in {wrong:.1%}; {when}"


def _regret(mean: float | None, error: float | None, worst: float) -> str:
    if mean is None:
        return "unknown: the source has no true means"
    return amount(mean) if error is None else f"{amount(mean)} ± {amount(error)} (worst trial {amount(worst)})"
