"""`fedbandit.simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedbandit_agent.config.from_python import Given, site_file_from
from fedbandit_agent.config.site_file import blaming, experiment_of
from fedbandit_lab.results.result import Result, final_regrets, over_time, standard_error
from fedbandit_lab.simulation import trials as lab
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_HORIZON

from ..output.summary import Summary, result_summary
from .results import Folder, Formats, Shown, at_work, data_frame, drawn, saving_figures, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def simulate(
    experiment: Given,
    trials: int = 1,
    *,
    trace: bool = False,
    delay: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    out: Folder | None = None,
    figures: Formats = "png",
) -> "Simulation":
    """Play independent trials of an experiment in this process, with the agents' own code.

    `experiment` is a file's path, or a dict of its keys. In a dict, `policy` may be a `Policy` class, and a table's
    `data` a pandas data frame.

    `trace` keeps the first trial's decisions. A view takes `delay` rounds to reach its agent. The trials are spread
    over `jobs` processes (-1: one for each core), or the cluster of a Dask `scheduler`, which changes no result. With
    `out`, the result is saved there, as by `Simulation.save`.
    """
    trials, delay = whole_number("trials", trials, 1, lab.MAX_TRIALS), whole_number("delay", delay, 0, MAX_HORIZON)
    loaded = experiment_of(site_file_from(experiment))
    plan = lab.Plan.of(loaded, delay)
    with blaming(loaded.file.path, loaded.file.text):
        notes = list(dict.fromkeys([*loaded.notes, *plan.check()]))
    with at_work(notes, jobs, scheduler, out, figures):
        result = Simulation(lab.simulate(plan, range(trials), trace), notes)
    if out is not None:
        result.save(out, figures)
    return result


class Simulation(Shown):
    """What `simulate` found. Regret and bytes are totals of all agents; names are those of the first trial."""

    def __init__(self, result: Result, notes: list[str]) -> None:
        self._result, self.notes = result, notes

    @property
    def regret(self) -> float:
        """At the horizon, as the mean of the trials."""
        return float(self.regrets.mean())

    @property
    def regret_se(self) -> float | None:
        """That mean's standard error; None for a single trial."""
        return standard_error(self.regrets)

    @property
    def regrets(self) -> Array:
        """Each trial's regret at the horizon."""
        return final_regrets(self._result)

    @property
    def bytes(self) -> float:
        """Estimated, both ways, as the mean of the trials; NaN for a policy that has no wire form."""
        return float(self.curves["bytes"][-1])

    @property
    def leader(self) -> str | None:
        leader: str | None = self._result.verdicts[0]["leader"]
        return leader

    @property
    def winner(self) -> str | None:
        winner: str | None = self._result.verdicts[0]["winner"]
        return winner

    @property
    def true_best(self) -> str:
        """In the last round."""
        assert self._result.true_best
        return self._result.true_best[0]

    @property
    def curves(self) -> dict[str, Array]:
        """`round`, and the trials' mean `regret` and `bytes` after each of those rounds, with `regret_se`."""
        (rounds, regrets), sizes = over_time(self._result), self._result.bytes
        unknown = np.full(len(rounds), np.nan)
        errors = regrets.std(0, ddof=1) / np.sqrt(len(regrets)) if len(regrets) > 1 else unknown
        return {
            "round": np.array(rounds),
            "regret": np.ascontiguousarray(regrets.T).mean(1),
            "regret_se": errors,
            "bytes": unknown.copy() if sizes is None else sizes.sum(1).mean(0),
        }

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return self._result.document()

    def to_pandas(self, table: Literal["curves", "trials", "decisions"] = "curves") -> "DataFrame":
        """The `curves`; a row for each of the `trials`; or, with `trace`, the first trial's `decisions`."""
        result = self._result
        if table == "curves":
            return data_frame(self.curves)
        if table == "trials":
            verdicts = {key: [verdict[key] for verdict in result.verdicts] for key in ("outcome", "leader", "winner")}
            totals = {"regret": self.regrets, "decisions": result.decisions, "syncs": result.syncs}
            return data_frame(totals | verdicts | {"true_best": result.true_best})
        if table != "decisions" or result.trace is None:
            raise InputError('the tables are "curves", "trials" and, from simulate(..., trace=True), "decisions"')
        agents, arms = np.array([agent.name for agent in result.spec.agents or []]), np.array(result.spec.arms)
        t, agent, arm, reward = (result.trace[column] for column in ("t", "agent", "arm", "reward"))
        return data_frame({"t": t, "agent": agents[agent], "arm": arms[arm], "reward": reward})

    def plot(self, kind: Literal["regret", "bytes", "estimates"] = "regret") -> "Figure":
        """A matplotlib figure, which a notebook shows and `savefig` saves."""
        from fedbandit_lab.results.files import PLOTS  # it loads matplotlib

        return drawn(PLOTS, kind, self._result)

    def save(self, out: Folder, figures: Formats = "png") -> None:
        """Write what the command's `--out` writes into that folder, with figures as any of png, pdf and svg."""
        from fedbandit_lab.results.files import write_results

        with saving_figures(out, figures):
            write_results(self._result, Path(out))

    def _summary(self) -> Summary:
        return result_summary(self._result)
