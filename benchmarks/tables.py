"""What the statistical benchmarks share: their options, and sections that print as Markdown tables."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedbandit_lab.results.result import Result, standard_error
from fedbandit_lab.simulation.trials import Plan, simulate, spread_over
from fedbandit_protocol.arrays import Array

Table = Iterator[tuple[object, ...]]
"""A heading row, then the rows."""


@dataclass(frozen=True)
class Bench:
    seed: int
    trials: int
    data: Path | None

    def run(self, plan: Plan, trials: int | None = None) -> Result:
        return simulate(plan, range(trials or self.trials))

    def file(self, name: str) -> Path | None:
        if self.data and (self.data / name).exists():
            return self.data / name
        print(f"Left out: what needs {name}; see --data.")
        return None


def summary(regrets: Array) -> str:
    """Mean ± standard error (worst trial)."""
    return f"{regrets.mean():,.0f} ± {standard_error(regrets) or 0:,.0f} ({regrets.max():,.0f})"


def main(about: str | None, sections: Sequence[Callable[[Bench], Table]], trials: int, seed: int) -> None:
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"by default, all of: {', '.join(named)}")
    parser.add_argument("--data", type=Path, help="the folder of the data sets")
    parser.add_argument("--trials", type=int, default=trials)
    parser.add_argument("--seed", type=int, default=seed, help="no constant was chosen on the default")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(named):
        parser.error(f"unknown section {min(unknown)!r}; known: {', '.join(named)}")
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    with spread_over(-1):
        for name in options.sections or named:
            print(f"\n## {name}\n")
            for number, row in enumerate(named[name](Bench(options.seed, options.trials, options.data))):
                rule = "" if number else "\n" + "|---" * len(row) + "|"
                print("| " + " | ".join(map(str, row)) + " |" + rule, flush=True)
