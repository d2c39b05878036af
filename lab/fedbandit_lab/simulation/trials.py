"""Many trials of a plan: cut into batches, spread over cores or a Dask cluster by joblib, and joined again.

A trial's numbers depend on its number alone, so the cut changes nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.loading import need_extra
from fedbandit_agent.policies import Policy, load_policy_class, make_policy
from fedbandit_agent.pulling.late_rewards import most_open
from fedbandit_agent.sources import Source
from fedbandit_agent.sources.base import SimulatedSource
from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError, InputError, shown
from fedbandit_protocol.experiment.limits import MAX_CELLS
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.sections import MetricSpec, RewardSpec
from fedbandit_protocol.experiment.spec import Spec

from ..baselines import BASELINES
from ..baselines.base import Baseline, BaselineTrials
from ..results.result import Result
from .meter import SAMPLES, for_all_trials, sync_count
from .simulator import Simulation

_T = TypeVar("_T")
MAX_TRIALS = 100_000
_BATCH_CELLS = 40_000
"""Trials x agents x arms in a batch: enough to hide Python's overhead, and few enough for the processor's cache."""
_DELAYED_CELLS = 10_000_000
"""The same, times the views and rewards that are on their way. Each such cell takes some 24 bytes."""
_CLUSTER_SECONDS = 10


@dataclass(frozen=True)
class Plan:
    """What to simulate. It travels to other processes."""

    spec: Spec
    source: Source
    folder: Path | None = None
    """Where a user's policy may lie."""
    delay: int = 0
    one_pass: bool = False
    min_batch: int = 1
    deal: Callable[[Sequence[int]], Array] | None = None
    """Gives some trials' `observes`, in place of the spec's."""
    metered: bool = True
    own_aim: bool = True
    """Whether `pf-ucb` is scored on its mixed means rather than under the objective."""
    policy_class: type[Policy] | None = None
    """The policy, where Python code has given the class itself."""

    @classmethod
    def of(cls, experiment: Experiment, delay: int = 0) -> "Plan":
        source = experiment.playable()
        if source.acts:
            raise InputError(
                f"{experiment.file.path}: a source of kind {source.kind!r} acts in the world with every pull, "
                "so it cannot be simulated; use `fedbandit run`"
            )
        file = experiment.file
        settings = file.path.parent.resolve(), delay, experiment.one_pass, file.site.min_batch
        return cls(experiment.spec, source, *settings, policy_class=file.policy_class)

    def policy(self) -> Policy | Baseline:
        name = self.spec.policy_name
        if name in BASELINES:
            return parse(BASELINES[name], {k: v for k, v in self.spec.policy.items() if k != "name"}, "policy")
        return make_policy(
            self.spec, self.policy_class or (load_policy_class(name, self.folder) if ":" in name else None)
        )

    def check(self) -> list[str]:
        """The policy's warnings; an `InputError` if the plan cannot be simulated."""
        policy = self.policy()
        if self.delay and isinstance(policy, Baseline):
            raise InputError(f"{policy.name} has no views to delay")
        if self.cells * self.under_way > MAX_CELLS:
            delayed = " times the syncs and open decisions within one delay" if self.under_way > 1 else ""
            raise InputError(f"a simulation's agents times its arms{delayed} may be at most {MAX_CELLS:,}")
        return policy.check(self.spec)

    @property
    def cells(self) -> int:
        return len(self.spec.agents or []) * self.spec.cells_per_agent

    @property
    def under_way(self) -> int:
        """The most views and late rewards that are on their way to one agent."""
        late = self.source.delay if isinstance(self.source, SimulatedSource) else None
        views = sync_count(self.spec, 1, min(self.delay, self.spec.horizon or 0))
        measures: list[RewardSpec | MetricSpec] = [self.spec.reward, *self.spec.metrics.values()]
        return views + (0 if late is None else sum(most_open(self.spec, late, 1, each) for each in measures))


@contextmanager
def spread_over(jobs: int = 1, scheduler: str | None = None) -> Iterator[None]:
    """Within this, work goes to so many processes (-1: one for each core), or to the cluster of a Dask scheduler."""
    if type(jobs) is not int or not (jobs >= 1 or jobs == -1):
        raise InputError("--jobs takes 1 or more, or -1 for one process for each core")
    if scheduler is None:
        cores = joblib.cpu_count()
        with joblib.parallel_config(n_jobs=cores if jobs == -1 else min(jobs, cores)):
            yield
        return
    need_extra("distributed", "dask", "--scheduler")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_CLUSTER_SECONDS)
    except (OSError, ValueError) as error:
        raise FedbanditError(f"cannot reach a Dask scheduler at {shown(scheduler)}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
        except TimeoutError:
            raise FedbanditError(f"the Dask scheduler at {shown(scheduler)} has no workers") from None
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            yield


def in_parallel(function: Callable[..., _T], calls: Sequence[tuple[Any, ...]]) -> Iterator[_T]:
    """The function's results for each tuple of arguments, in order."""
    parallel = joblib.Parallel(return_as="generator", batch_size=1)
    results: Iterator[_T] = parallel(joblib.delayed(function)(*arguments) for arguments in calls)
    return results


def batches(plan: Plan, trials: range, at_least: int = 1) -> list[range]:
    most = 1 if plan.spec.retries_arms else max(1, min(_BATCH_CELLS, _DELAYED_CELLS // plan.under_way) // plan.cells)
    count = min(len(trials), at_least * math.ceil(len(trials) / most / at_least))
    return [trials[start:stop] for start, stop in pairwise(len(trials) * i // count for i in range(count + 1))]


def simulate(plan: Plan, trials: range, trace: bool = False) -> Result:
    (result,) = simulate_each([plan], trials, trace)
    return result


def simulate_each(plans: Sequence[Plan], trials: range, trace: bool = False) -> Iterator[Result]:
    """The same trials of each plan; results come in order, as they are ready."""
    workers = joblib.effective_n_jobs(None)
    cuts = [batches(plan, trials, math.ceil(workers / len(plans))) for plan in plans]
    calls = [
        (plan, batch, SAMPLES[batch.start - trials.start :] if plan.metered else (), trace and batch is cut[0])
        for plan, cut in zip(plans, cuts, strict=True)
        for batch in cut
    ]
    parts = in_parallel(_simulate_batch, calls)
    for cut in cuts:
        yield _joined(list(islice(parts, len(cut))))
    next(parts, None)  # lets joblib finish


def _simulate_batch(plan: Plan, trials: range, samples: Sequence[int], trace: bool) -> Result:
    policy = plan.policy()
    if isinstance(policy, Baseline):
        batch = BaselineTrials(plan.spec, plan.source, trials, policy.own_share if plan.own_aim else None, trace)
        policy.play(batch)
        return batch.result()
    observes = plan.deal(trials) if plan.deal else None
    return Simulation(
        plan.spec,
        policy,
        plan.source,
        trials,
        delay=plan.delay,
        one_pass=plan.one_pass,
        min_batch=plan.min_batch,
        observes=observes,
        samples=samples,
    ).run(trace=trace)


def _joined(parts: list[Result]) -> Result:
    rounds = max((part.rounds for part in parts), key=lambda rounds: rounds[-1])

    def stacked(name: str) -> Array:
        return np.concatenate([getattr(part, name) for part in parts])

    def curves(name: str) -> Array:
        """A batch whose rewards ran out sooner keeps its last values."""
        found = [values for part in parts if (values := getattr(part, name)) is not None]
        return np.concatenate([values.take(range(len(rounds)), axis=-1, mode="clip") for values in found])

    decisions = stacked("decisions")
    return replace(
        parts[0],
        rounds=rounds,
        regrets=curves("regrets"),
        agent_regrets=stacked("agent_regrets"),
        decisions=decisions,
        observations=stacked("observations"),
        syncs=stacked("syncs"),
        bytes=None if parts[0].bytes is None else for_all_trials(curves("bytes")[: len(SAMPLES)], len(decisions)),
        first_winners=None if parts[0].first_winners is None else stacked("first_winners"),
        verdicts=[verdict for part in parts for verdict in part.verdicts],
        true_best=[arm for part in parts for arm in part.true_best or []],
    )
