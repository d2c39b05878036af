"""The plot of an evaluation."""

from matplotlib.figure import Figure

from ..results import plots
from .report import Report

_SHOWN = 20


def plot_estimates(report: Report) -> Figure:
    """The policies that the log has most to say about, with a line at what it earned itself."""
    telling = sorted(report.policies, key=lambda each: -each.effective_rows)[:_SHOWN]
    shown = sorted((each for each in telling if each.snips is not None), key=lambda each: each.snips or 0.0)
    with plots.figure(None, f"What other policies would have earned, from {report.rows:,} rewards") as (panel,):
        for row, each in enumerate(shown):
            if each.low is not None and each.high is not None:
                panel.hlines(row, each.low, each.high, color=plots.colour(0))
        values = [each.snips or 0.0 for each in shown]
        panel.plot(values, range(len(shown)), "o", color=plots.colour(0), gid="SNIPS, with its interval")
        panel.axvline(report.logged.snips or 0.0, color=plots.colour(1), linestyle="--", gid="logged")
        more = f"The {len(shown)} of {len(report.policies):,} with the most effective rows"
        plots.label(panel, "Reward per decision", "", more if len(shown) < len(report.policies) else "")
        panel.set_yticks(range(len(shown)), [plots.literal(each.name, 28) for each in shown])
    return plots.figure_of(panel)
