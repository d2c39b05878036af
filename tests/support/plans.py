"""Small experiments for the simulator."""

import dataclasses

import numpy as np

from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.policies import Policy
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources import SOURCES
from fedbandit_lab.simulation.trials import Plan
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

from .needs import ROOT

OWN_POLICY = ROOT / "examples" / "own_policy"
REAL = {"source": {"kind": "gaussian", "means": [0.2, 1.0, 0.6, 0.0], "spread": 0.3}}
BINARY = {"reward": {"kind": "binary"}, "source": {"kind": "bernoulli", "means": [0.3, 0.8, 0.5, 0.1]}}
UNEVEN = [
    {"name": "site 10", "observes": [0, 1]},
    {"name": "site 2", "gap": 3, "observes": [1, 2, 3]},
    {"name": "zürich", "gap": 7, "allowed": [0, 2, 3]},
]


def keys_of(policy="feducb-ue", **keys):
    """A whole file's keys."""
    policy = {"name": policy} if isinstance(policy, str) else policy
    return {"name": "small", "arms": 4, "agents": 3, "horizon": 200, "seed": 5, "policy": policy} | REAL | keys


def plan_of(policy="feducb-ue", metered=False, delay=0, **keys):
    keys = keys_of(policy, **keys)
    source = keys.pop("source")
    return Plan(parse(Spec, keys), parse(SOURCES[source["kind"]], source), delay=delay, metered=metered)


def assert_same(first, second):
    """Two results are equal to the last bit."""
    np.testing.assert_equal(
        *(dataclasses.asdict(dataclasses.replace(o, spec=None, trace=None)) for o in (first, second))
    )
    assert (first.trace is None and second.trace is None) or first.trace.tobytes() == second.trace.tobytes()


def learner_with(probabilities=lambda s: np.ones(4), life=1, trials=(0,), **keys):
    """One agent's learner, whose policy is that function."""

    class Own(Policy):
        def probabilities(self, s):
            return probabilities(s)

        def valid_until(self, t, arms):
            return t + life

    spec = plan_of(**keys).spec
    return Learner(spec, Own(), Rows.of(spec, trials, [0]))
