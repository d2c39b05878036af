"""A stretch of rounds played at once gives what the same rounds give one by one."""

import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_lab.simulation.trials import Plan
from tests.support.commands import write_file
from tests.support.thompson_cases import simulation_of

SITES = [{"name": 0}, {"name": 1, "observes": ["0", "2"]}, {"name": 2, "gap": 3}]


def played(file, stretches):
    simulation, lengths = simulation_of(Plan.of(load_experiment(file)), range(3)), []
    for player in (cohort.player for cohort in simulation.cohorts):
        player._plays_stretches &= stretches

        def counted(outcomes, learn=player.learner.learn_stretch):
            lengths.append(len(outcomes.arms))
            learn(outcomes)

        player.learner.learn_stretch = counted
    return simulation.run(trace=True), sum(lengths)


@pytest.mark.parametrize("keys", [{}, {"horizon": 2500}, {"sync": {"mode": "live"}, "reward": {"half_life": "never"}}])
def test_in_a_table_whose_pairs_and_sites_run_out_at_different_times(keys, tmp_path):
    random = np.random.default_rng(1)
    pairs = zip(random.choice(3, 3000, p=[0.2, 0.5, 0.3]), random.choice(3, 3000, p=[0.6, 0.1, 0.3]), strict=True)
    rows = [f"{site},{arm},{random.normal(arm / 10)}\n" for site, arm in pairs]
    (tmp_path / "log.csv").write_text("site,arm,value\n" + "".join(rows))
    source = {
        "kind": "table",
        "path": "log.csv",
        "site": "site",
        "arm": "arm",
        "reward": "value",
        "order": "sequential",
    }
    file = write_file(tmp_path / "e.toml", name="e", agents=SITES, source=source, **keys)
    (at_once, in_stretches), (one_by_one, none) = played(file, True), played(file, False)
    assert in_stretches > 1000
    assert none == 0
    for field in ("t", "agent", "arm", "reward"):
        np.testing.assert_array_equal(at_once.trace[field], one_by_one.trace[field])
    for name in ("decisions", "observations", "regrets"):
        np.testing.assert_allclose(getattr(at_once, name), getattr(one_by_one, name), 1e-9)
