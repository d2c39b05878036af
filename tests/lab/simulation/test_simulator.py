"""The simulator's clock, accounts and byte estimates."""

from dataclasses import replace

import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_lab.simulation.forecast import forecast
from fedbandit_lab.simulation.meter import sync_count
from fedbandit_lab.simulation.simulator import Simulation
from fedbandit_lab.simulation.trials import Plan, simulate
from fedbandit_protocol.errors import InputError
from tests.support.commands import write_file
from tests.support.plans import BINARY, UNEVEN, keys_of, plan_of


def simulation_of(plan, trials=range(1), **options):
    return Simulation(plan.spec, plan.policy(), plan.source, trials, **options)


@pytest.mark.parametrize(
    ("objective", "costs"),
    [("sites", [[0.5, 0]] * 2), ("traffic", [[0, 0.4]] * 2), ("personal", [[0, 1], [2, 0]])],
)
def test_regret_is_the_sum_over_the_trace(objective, costs):
    agents = [{"name": "fast"}, {"name": "slow", "gap": 4}]
    source = {"kind": "gaussian", "means": [[1, 0], [0, 2]]}
    result = simulate(plan_of(arms=2, agents=agents, source=source, objective=objective), range(1), trace=True)
    trace = result.trace
    paid = np.array(costs)[trace["agent"], trace["arm"]]
    assert result.regrets[0] == pytest.approx([paid[trace["t"] <= t].sum() for t in result.rounds])
    assert result.agent_regrets[0] == pytest.approx(np.bincount(trace["agent"], paid))
    assert result.decisions[0] == len(trace) == 2 + 200 + 2 + 50


@pytest.mark.parametrize("horizon", [1, 70, 101])
@pytest.mark.parametrize("schedule", [{"every": 1}, {"every": 10}, {"growth": 1.3}], ids=str)
@pytest.mark.parametrize("mode", ["lockstep", "live"])
def test_the_count_of_syncs_is_known_beforehand(mode, schedule, horizon):
    plan = plan_of(agents=UNEVEN, horizon=horizon, sync={"mode": mode} | schedule)
    assert simulate(plan, range(1)).syncs[0] == sum(sync_count(plan.spec, gap, horizon) for gap in (1, 3, 7))


def test_a_live_agent_syncs_by_its_own_decisions():
    plan = plan_of(agents=[{"name": "a"}, {"name": "b", "gap": 5}], sync={"mode": "live", "every": 10})
    assert simulate(plan, range(1)).syncs[0] == (1 + 20) + (1 + 4)


@pytest.mark.parametrize("delay", [0, 1, 7, 500])
def test_a_view_arrives_after_the_delay(delay):
    seen = {}

    def watch(simulation, _):
        seen[simulation.t] = simulation.cohorts[0].learner.situation.view["counts"].sum()

    simulation_of(plan_of("aae-lcb", horizon=40), delay=delay).run(watch=watch)
    assert seen == {t: 3 * max(t - 1 - delay, 0) for t in range(41)}


def test_an_idle_agent_keeps_few_views():
    simulation = simulation_of(plan_of("aae-lcb", agents=[{"name": "a"}, {"name": "b", "gap": 10**6}]), samples=())
    simulation.run()
    assert len(simulation.cohorts[1].inbox) < 40


@pytest.mark.parametrize("mode", ["lockstep", "live"])
@pytest.mark.parametrize("policy", ["feducb-ue", "aae-lcb"])
def test_a_sample_of_syncs_gives_nearly_the_bytes_of_all(policy, mode):
    plan = plan_of(policy, agents=UNEVEN, horizon=1200, sync={"mode": mode, "every": 2}, **BINARY)
    sampled, whole = (simulation_of(plan, samples=[samples]).run().bytes[0] for samples in (200, 10**6))
    assert sampled[:, -1] == pytest.approx(whole[:, -1], rel=0.03)
    assert (sampled[:, 0] == whole[:, 0]).all() and (np.diff(sampled) >= 0).all()


def test_a_simulation_too_large_for_memory_is_refused():
    source = {"kind": "gaussian", "means": [0] * 1000}
    plan = plan_of("aae-lcb", arms=1000, agents=100, horizon=10**6, source=source)
    assert plan.check() == []
    with pytest.raises(InputError, match="within one delay"):
        replace(plan, delay=1000).check()


def test_a_forecast_is_close_to_a_whole_simulation(tmp_path):
    experiment = load_experiment(write_file(tmp_path / "e.toml", **keys_of(agents=60, horizon=4000)))
    found, whole = forecast(experiment), simulate(Plan.of(experiment), range(1))
    assert (found.agents, found.horizon, found.syncs) == (60, 4000, whole.syncs[0])
    assert [found.bytes_up, found.bytes_down] == pytest.approx(whole.bytes[0, :, -1], rel=0.15)


@pytest.mark.parametrize(
    "keys", [{}, {"reward": {"kind": "binary"}}, {"reward": {"min": 5, "max": 9}, "horizon": 10**12, "agents": 1000}]
)
def test_a_forecast_needs_no_source(keys, tmp_path):
    found = forecast(load_experiment(write_file(tmp_path / "e.toml", name="e", arms=3, **keys)))
    assert found.syncs > 40 * found.agents and 150 < (found.bytes_up + found.bytes_down) / found.syncs < 600
