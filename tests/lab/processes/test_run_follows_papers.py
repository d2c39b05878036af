"""Every decision of real processes is one that the paper's rule allows."""

import math
from dataclasses import replace

import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_agent.policies import BUILT_IN
from fedbandit_lab.simulation.simulator import Simulation
from tests.support.commands import fedbandit, read_trace, write_file
from tests.support.papers import judge

pytestmark = pytest.mark.slow

ARMS = ["a", "b", "c", "d", "e"]
SITES_DIFFER = {
    "agents": [{"name": "x"}, {"name": "y", "allowed": ARMS[:4]}, {"name": "z", "gap": 15}],
    "sync": {"every": 5},
    "reward": {"sigma": 0.7},
    "source": {"kind": "gaussian", "means": [1.0, 0.8, 0.5, 0.2, 0.0], "spread": 0.4},
}
PARTLY_SEEN = {
    "agents": [
        {"name": "x", "observes": ["a", "b", "e"]},
        {"name": "y", "observes": ["c", "d"], "gap": 2},
        {"name": "z", "observes": ["d", "e"], "allowed": ["a", "b", "d", "e"], "gap": 3},
    ],
    "sync": {"every": 2},
    "reward": {"kind": "binary"},
    "source": {"kind": "bernoulli", "means": [0.9, 0.85, 0.3, 0.1, 0.2]},
}
STAGES = {"feducb-ue": {"catch up", "upper bound"}}
POLICIES = ["feducb-ue", "aae-lcb", "aae-aae", "co-ucb"]


def keys_for(policy, name="papers"):
    setting = SITES_DIFFER if policy == "feducb-ue" else PARTLY_SEEN
    return {"name": name, "arms": ARMS, "horizon": 600, "seed": 7, "policy": {"name": policy}} | setting


@pytest.mark.parametrize("policy", POLICIES)
def test_each_decision_is_one_that_the_rule_allows(policy, shared_server, new_name, tmp_path):
    keys = keys_for(policy, new_name())
    file = write_file(tmp_path / "papers.toml", **keys)
    fedbandit("run", file, "--server", shared_server.url, "--out", tmp_path, "--trace")
    stages, breaches = judge(keys, read_trace(tmp_path))
    assert breaches == []
    assert {stage for stage, count in stages.items() if count >= 5} == STAGES.get(policy, {"local", "external"})


FAULTS = {
    "a clock that runs fast": lambda s: replace(s, t=s.t * 2),
    "own news left out": lambda s: replace(s, tally=s.sent),
    "a view that counts twice": lambda s: replace(
        s, view=replace(s.view, fields={k: v * (2 if "counts" in k else 1) for k, v in s.view.fields.items()})
    ),
}


def simulated_trace(tmp_path, keys, fault=lambda s: s):
    class Faulty(BUILT_IN[keys["policy"]["name"]]):
        def probabilities(self, s):
            return super().probabilities(fault(s))

    experiment = load_experiment(write_file(tmp_path / "faulty.toml", **keys))
    trace = Simulation(experiment.spec, Faulty(), experiment.file.source, [0]).run(trace=True).trace
    names = [agent["name"] for agent in keys["agents"]]
    return [(t, names[i], ARMS[arm], None if math.isnan(r) else r) for t, i, arm, r in trace.tolist()]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_judge_catches_planted_faults(policy, tmp_path):
    keys = keys_for(policy)
    assert judge(keys, simulated_trace(tmp_path, keys))[1] == []
    for name, fault in FAULTS.items():
        assert judge(keys, simulated_trace(tmp_path, keys, fault))[1], name


def test_the_judge_tells_the_second_stages_apart(tmp_path):
    assert judge(keys_for("aae-lcb"), simulated_trace(tmp_path, keys_for("aae-aae")))[1]
