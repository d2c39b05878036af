"""A paper's claims, judged by one rule from the trials of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from fedbandit_protocol.arrays import Array

from ..results.csvfile import write_csv
from ..results.result import standard_error

Verdict = Literal["holds", "fails", "unclear"]
Tell = Callable[[str], None]
"""Told of a study's progress."""

ERRORS = 3
RULE = (
    f"A claim holds if the mean difference over paired trials is more than {ERRORS} standard errors in its favour, and "
    "fails if it is that far against it. Where it covers several cases, the figures are those of its weakest."
)
HEADER = ("claim", "our figure", "verdict")


@dataclass(frozen=True)
class Size:
    horizon: int
    trials: int
    seed: int = 1


class Claim(NamedTuple):
    text: str
    figure: str
    verdict: Verdict


@dataclass(frozen=True)
class Findings:
    title: str
    notes: list[str]
    claims: list[Claim]

    def write(self, out: Path) -> None:
        write_csv(out / "claims.csv", HEADER, self.claims)
        table = [f"| {' | '.join(row)} |" for row in (map(str.capitalize, HEADER), ["---"] * 3, *self.claims)]
        text = "\n\n".join([f"# {self.title}", *self.notes, RULE, "\n".join(table)])
        (out / "claims.md").write_text(text + "\n", encoding="utf-8")


def below(text: str, cases: Mapping[str, tuple[Array, Array]], factor: float = 1.0, or_equal: bool = False) -> Claim:
    """The claim that in every case the first of two per-trial figures is on average below `factor` times the second."""

    def strength(case: str) -> float:
        """How many standard errors speak for the claim."""
        margins = factor * cases[case][1] - cases[case][0]
        mean, error = float(margins.mean()), standard_error(margins)
        if error:
            return mean / error
        return (1 if mean > 0 or (mean == 0 and or_equal) else -1) * float("inf")

    weakest = min(cases, key=strength)
    errors, (first, second) = strength(weakest), cases[weakest]
    verdict: Verdict = "holds" if errors > ERRORS else "fails" if errors < -ERRORS else "unclear"
    bound = with_error(second) if factor == 1 else f"{factor:g} × ({with_error(second)})"
    figure = f"{with_error(first)} against {bound}; margin {with_error(factor * second - first)}"
    return Claim(text, figure + (f" ({weakest})" if weakest else ""), verdict)


def with_error(values: Array) -> str:
    mean, error = float(values.mean()), standard_error(values) or 0.0
    digits = 0 if max(abs(mean), error) >= 100 or mean == error == 0 else 2
    return f"{mean:,.{digits}f} ± {error:,.{digits}f}"
