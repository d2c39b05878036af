"""`fedbandit.compare`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rich.filesize import decimal

from fedbandit_agent.config.from_python import Given, site_file_from
from fedbandit_agent.policies import Policy
from fedbandit_lab.results.result import Result
from fedbandit_lab.simulation.comparison import Variant, standings, variants, written
from fedbandit_lab.simulation.trials import MAX_TRIALS, simulate_each
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_HORIZON

from ..output.summary import Summary, amount
from .results import Folder, Formats, Shown, at_work, data_frame, drawn, saving_figures, whole_number
from .simulation import Simulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from fedbandit_lab.results.comparisons import Compared

Contender = str | type[Policy] | Policy | Mapping[str, Any]


def compare(
    experiment: Given,
    policies: Contender | Sequence[Contender] = (),
    trials: int = 20,
    *,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    objective: str | None = None,
    delay: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    out: Folder | None = None,
    figures: Formats = "png",
) -> "Comparison":
    """Simulate several policies on the same instances, and score them under one objective.

    A policy is a name, with any settings as in `"feducb-ue,scale=0.5,every=20"`; a `Policy` class or instance; or a
    dict of `[policy]` keys. With none, it is the experiment's own. `sweep` gives values for any keys, as in
    `{"sync.every": [1, 10, 100]}`, and each policy is played at each combination of them. The rest is as in `simulate`.
    """
    trials, delay = whole_number("trials", trials, 1, MAX_TRIALS), whole_number("delay", delay, 0, MAX_HORIZON)
    contenders = [policies] if isinstance(policies, str | type | Policy | Mapping) else list(policies)
    if not contenders and not sweep:
        raise InputError("say what to compare: some policies (--policy), or values of a key (--sweep)")
    compared = variants(site_file_from(experiment), contenders, sweep or {}, objective, delay)
    notes = list(dict.fromkeys(note for variant in compared for note in variant.notes))
    with at_work(notes, jobs, scheduler, out, figures):
        results = list(simulate_each([variant.plan for variant in compared], range(trials)))
    comparison = Comparison(compared, results, list(sweep or {}), notes)
    if out is not None:
        comparison.save(out, figures)
    return comparison


class Comparison(Shown):
    """What `compare` found. `comparison["thompson"]` is that label's `Simulation`."""

    results: dict[str, Simulation]
    """By label: the policy as it was given, and then any swept keys, as in `"thompson, sync.every=10"`."""

    def __init__(self, compared: list[Variant], results: list[Result], swept: list[str], notes: list[str]) -> None:
        self._results = {variant.label: result for variant, result in zip(compared, results, strict=True)}
        self._rows, self._swept, self.notes = standings(compared, results), swept, notes
        self.results = {each.label: Simulation(self._results[each.label], list(each.notes)) for each in compared}

    def __getitem__(self, label: str) -> Simulation:
        if label not in self.results:
            raise KeyError(f"{label!r} is not among the labels {list(self.results)}")
        return self.results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return self._compared().document()

    def to_pandas(self, table: Literal["standings", "curves"] = "standings") -> "DataFrame":
        """A row for each policy and point of the sweep, as in `comparison.csv`; or all their `curves`."""
        if table == "standings":
            return data_frame(self._rows)
        if table != "curves":
            raise InputError('the tables are "standings" and "curves"')
        records = [
            {key: row[key] for key in ("policy", *self._swept)} | dict(zip(curves, values, strict=True))
            for row, curves in zip(self._rows, (result.curves for result in self.results.values()), strict=True)
            for values in zip(*curves.values(), strict=True)
        ]
        return data_frame(records)

    def plot(self, kind: Literal["regret_bytes", "regret", "sweep"] | None = None) -> "Figure":
        """A matplotlib figure. By default it is the sweep's, or without one that of regret against bytes."""
        from fedbandit_lab.results.comparisons import PLOTS  # it loads matplotlib

        return drawn(PLOTS, kind or ("sweep" if self._swept else "regret_bytes"), self._compared())

    def save(self, out: Folder, figures: Formats = "png") -> None:
        """Write what the command's `--out` writes into that folder, with figures as any of png, pdf and svg."""
        from fedbandit_lab.results.comparisons import write_comparison

        with saving_figures(out, figures):
            write_comparison(self._compared(), Path(out))

    def _compared(self) -> "Compared":
        from fedbandit_lab.results.comparisons import Compared

        return Compared(self._results, self._rows, self._swept)

    def _summary(self) -> Summary:
        rows, remarks = self._rows, []
        if any(row["policy"].startswith("thompson") and row["schedule"].startswith("every") for row in rows):
            remarks.append("thompson syncs far less on its own schedule: --policy thompson,growth=1.2")
        heading = f"{self._compared().heading}, means of {rows[0]['trials']:,} trials ± standard error"
        header = ["policy", *self._swept, "schedule", "regret", "excess", "worst", "syncs", "bytes"]
        return Summary(heading, header, [self._cells(row) for row in rows], [] if self._swept else remarks)

    def _cells(self, row: dict[str, Any]) -> list[str]:
        point = ["-" if row[key] is None else written(row[key]) for key in self._swept]
        means = [(row[key], row[f"{key}_se"]) for key in ("regret", "excess")]
        size = "-" if row["bytes_up"] is None else decimal(round(row["bytes_up"] + row["bytes_down"]))
        return [
            row["policy"],
            *point,
            row["schedule"],
            *(amount(mean) + (f" ± {amount(error)}" if error else "") for mean, error in means),
            amount(row["regret_worst"]),
            f"{row['syncs']:,.0f}",
            size,
        ]
