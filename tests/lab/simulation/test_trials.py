"""However trials are split, and wherever they run, the numbers are the same."""

import socket

import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_lab.simulation import trials
from fedbandit_lab.simulation.trials import Plan, simulate, spread_over
from fedbandit_lab.studies.instances import partial_observation
from fedbandit_protocol.errors import FedbanditError
from tests.support.commands import fedbandit, write_file
from tests.support.plans import OWN_POLICY, UNEVEN, assert_same, plan_of

pytestmark = pytest.mark.slow


def in_batches_of(size, plan, monkeypatch):
    monkeypatch.setattr(trials, "_BATCH_CELLS", size * plan.cells)
    return simulate(plan, range(7), trace=True)


@pytest.mark.parametrize(
    "plan",
    [
        plan_of("thompson", metered=True, agents=UNEVEN, horizon=60, sync={"mode": "live"}, delay=3),
        plan_of({"name": "pf-ucb", "personalization": 0.5, "phase_length": 2}),
        partial_observation("aae-aae", 5, 40, seed=1, worst=True),
    ],
    ids=lambda plan: plan.spec.policy_name,
)
def test_batches_of_any_size(plan, monkeypatch):
    whole = in_batches_of(7, plan, monkeypatch)
    for size in (1, 3):
        assert_same(in_batches_of(size, plan, monkeypatch), whole)


def test_trials_whose_rewards_run_out_at_different_times(tmp_path, monkeypatch):
    rows = [f"{site},{arm},{(i * 7 % 5) / 4}\n" for i, (site, arm) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)] * 9)]
    (tmp_path / "log.csv").write_text("s,a,r\n" + "".join(rows))
    source = {"kind": "table", "path": "log.csv", "site": "s", "arm": "a", "reward": "r", "order": "sequential"}
    keys = {"horizon": 3000, "policy": {"floor": 0.1}, "sync": {"every": 3}, "source": source}
    plan = Plan.of(load_experiment(write_file(tmp_path / "e.toml", name="e", **keys)))
    whole = in_batches_of(7, plan, monkeypatch)
    assert len(set(whole.syncs)) > 1 and whole.rounds[-1] < 3000 and (whole.observations == 36).all()
    assert_same(in_batches_of(1, plan, monkeypatch), whole)
    assert (np.diff(whole.bytes) >= 0).all()


# Closing a cluster leaves sockets and loops for the collector, which warns.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_one_job_two_jobs_and_a_dask_cluster_write_the_same_files(tmp_path):
    distributed = pytest.importorskip("distributed")

    def files(name, *options):
        policies = "exact_ucb:ExactUcb,every=50"
        arguments = "compare", OWN_POLICY / "experiment.toml", "--policy", policies, "--trials", 4
        fedbandit(*arguments, "--out", tmp_path / name, *options)
        return [(tmp_path / name / file).read_text() for file in ("result.json", "curves.csv", "comparison.csv")]

    # With no dashboard, the scheduler and the workers still serve plain HTTP routes: keep those on loopback too.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(
        host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None, scheduler_kwargs=quiet, **sizes
    ) as cluster:
        on_the_cluster = files("dask", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 2
    assert files("one") == files("two", "--jobs", 2) == on_the_cluster


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(trials, "_CLUSTER_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(FedbanditError, match="cannot reach a Dask scheduler"), spread_over(1, address):
            pass
