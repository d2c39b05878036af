"""`fedbandit.evaluate`."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbandit_agent.config.from_python import Given, site_file_from
from fedbandit_agent.sources.table.decisions import is_decision_log
from fedbandit_agent.tables.file import TABLE_ENDINGS
from fedbandit_agent.tables.records import is_frame
from fedbandit_lab.evaluation.estimates import Estimate
from fedbandit_lab.evaluation.report import Report, evaluate_log
from fedbandit_protocol.errors import InputError

from ..output.summary import Numbers, Summary, between
from .results import Shown, data_frame, tell

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def evaluate(experiment: "Given | DataFrame") -> "Evaluation":
    """Estimate from a log what other policies would have earned per decision.

    They are `uniform`, `always:ARM` for each arm, and the experiment's own policy, by replay. `experiment` is as in
    `simulate`, with a table as its source or else a `decision_log`. It may also be the log alone: an agent's decision
    log by its path, or a data frame with the columns `arm` and `reward`, and any of `probability`, `site` and `count`.
    """
    log = _bare_log(experiment)
    given: Any = experiment if log is None else {"source": log}
    report = evaluate_log(site_file_from(given), with_replay=log is None)
    tell(report.notes)
    return Evaluation(report)


def _bare_log(given: object) -> object:
    """The source, if a log is given with no experiment around it."""
    if not isinstance(given, str | PathLike):
        return given if is_frame(given) else None
    path = Path(given)
    if is_decision_log(path):
        return {"kind": "table", "path": path}
    if path.suffix.lower() in TABLE_ENDINGS and path.is_file():
        raise InputError(
            f"{path} is not an agent's decision log with any decisions in it. To evaluate another table, give an "
            'experiment file whose [source] has kind = "table", and names the table and its columns'
        )
    return None


class Evaluation(Shown):
    """What `evaluate` found. `evaluation["uniform"]` is that policy's estimate."""

    rows: int
    """How many rewards the log holds."""
    logged: float
    """Their mean: what the logged choices earned."""
    policies: list[Estimate]
    """Each has `name`, `ips`, `snips`, `effective_rows`, the interval's `low` and `high`, and perhaps a `warning`."""
    message: str
    """What the log can tell, in a sentence."""

    def __init__(self, report: Report) -> None:
        assert report.logged.snips is not None
        self._report, self.rows, self.logged = report, report.rows, report.logged.snips
        self.policies, self.message, self.notes = report.policies, report.message, report.notes

    def __getitem__(self, name: str) -> Estimate:
        return {policy.name: policy for policy in self.policies}[name]

    def __iter__(self) -> Iterator[str]:
        return (policy.name for policy in self.policies)

    def to_dict(self) -> dict[str, Any]:
        """What `fedbandit evaluate --json` prints."""
        return self._report.document()

    def to_pandas(self) -> "DataFrame":
        """A row for each policy."""
        return data_frame(self.policies)

    def plot(self) -> "Figure":
        """A matplotlib figure of the best policies' estimates and intervals, beside what the log earned."""
        from fedbandit_lab.evaluation.plot import plot_estimates  # it loads matplotlib

        return plot_estimates(self._report)

    def _summary(self) -> Summary:
        estimates = [self._report.logged, *self.policies]
        text = Numbers.of("real", [[each.low, each.high] for each in estimates]).mean
        rows = [
            [
                each.name,
                text(each.snips),
                between(text, each.low, each.high),
                text(each.ips),
                f"{each.effective_rows:,.0f}",
                each.warning or "",
            ]
            for each in estimates
        ]
        header = ["policy", "snips", f"{100 * self._report.confidence:g}% interval", "ips", "effective rows", ""]
        return Summary(f"The reward per decision, from {self.rows:,} logged rewards", header, rows, [self.message])
