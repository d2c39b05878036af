"""Figure 2 of the FedUCB-UE paper. Its conjecture: for each arm but the best, an agent's count is below m/2 - 1 in
finitely many rounds, m being the largest count at the last sync. q(t) is the mean number of such rounds up to t."""

from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from fedbandit_agent.policies import make_policy
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import Rewards
from fedbandit_agent.sources.synthetic import Gaussian, GaussianRewards
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.experiment.spec import Spec

from ..results.result import checkpoints
from ..simulation.simulator import Simulation
from ..simulation.trials import Plan, batches, in_parallel
from .claims import Claim, Size, below
from .figures import Panel, write_figure
from .instances import sites_differ

_MEANS = [(5 - m) / 100 for m in range(1, 6)]
_SCHEDULES = (10, 20)


class JointGaussian(Gaussian):
    """Sites' means that are normal around the stated ones, given that they average to exactly those."""

    def rewards(self, spec: Spec, rows: Rows) -> Rewards:
        drawn = np.array(super().rewards(spec, rows).means, order="C")
        means = drawn - drawn.mean(1, keepdims=True) + self.stated(spec, rows)[0]
        return GaussianRewards(spec, rows, {0: means}, 0.0, spec.reward.scale)


def study_conjecture(size: Size, out: Path) -> list[Claim]:
    source, rounds = JointGaussian(kind="gaussian", means=[_MEANS], spread=1.0), checkpoints(size.horizon)
    half = int(np.searchsorted(rounds, size.horizon // 2))
    panels, claims = [], []
    for every in _SCHEDULES:
        plan = replace(sites_differ(_MEANS, {"name": "feducb-ue"}, size.horizon, size.seed, every), source=source)
        calls = [(plan, batch) for batch in batches(plan, range(size.trials), joblib.effective_n_jobs(None))]
        q = np.concatenate(list(in_parallel(lagging_rounds, calls)))
        arms = {f"arm {arm + 1}": q[:, arm] for arm in range(1, len(_MEANS))}
        curves = {arm: (rounds, values) for arm, values in arms.items()}
        panels.append(Panel(f"E = {every}", "Round t", "q(t): rounds spent lagging, per agent", curves))
        claims.append(
            below(
                f"E = {every}: q converges for each worse arm (the second half of the run adds at most 5% of it)",
                {arm: (values[:, -1] - values[:, half], values[:, -1]) for arm, values in arms.items()},
                factor=0.05,
                or_equal=True,
            )
        )
    write_figure(
        out, "figure2", f"The conjecture: 20 agents, 5 arms ({size.trials} trials ± one standard error)", panels
    )
    return claims


def lagging_rounds(plan: Plan, trials: range) -> Array:
    """q of each trial and arm at the checkpoints."""
    simulation = Simulation(plan.spec, make_policy(plan.spec), plan.source, trials, samples=())
    (cohort,), due = simulation.cohorts, set(checkpoints(simulation.horizon))
    rows = cohort.learner.rows
    lagged, bound, q = np.zeros(rows.shape, np.int32, rows.order), np.zeros(rows.shape, order=rows.order), []

    def watch(_: Simulation, synced: bool) -> None:
        counts = cohort.learner.tally.counts
        if synced:
            bound[...] = counts.max(1, keepdims=True) / 2 - 1
        lagged[...] += counts < bound
        if simulation.t in due:
            q.append(lagged.mean(1))

    simulation.run(watch=watch)
    return np.ascontiguousarray(np.stack(q, axis=-1))
