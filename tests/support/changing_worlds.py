"""Worlds that change, for the tests and the benchmark of `half_life`."""

import numpy as np

from fedbandit_agent.sources import SOURCES
from fedbandit_lab.simulation.trials import Plan
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

_TEN = np.linspace(0.02, 0.11, 10)
_SMOOTH = range(0, 30_000, 50)
"""A smooth change is made of steps."""

FLEET_CASES = {
    "outage": {t: [first, 0.97, 0.95, 0.93, 0.90] for t, first in ((0, 0.99), (10_000, 0.80), (20_000, 0.99))},
    "riser": {0: [0.10, 0.08, 0.05, 0.04], 10_000: [0.10, 0.08, 0.15, 0.04]},
    "shuffle": {t: np.random.default_rng(t).permutation(_TEN) for t in range(0, 30_000, 6000)},
    "waves": {t: 0.1 + 0.03 * np.sin(2 * np.pi * (t / 15_000 + np.arange(5) / 5)) for t in _SMOOTH},
    "swing": {t: np.linspace(0.05, 0.09, 5) + 0.04 * np.sin(2 * np.pi * t / 3000) for t in _SMOOTH},
    "steady": {0: _TEN},
}
BESSON_KAUFMANN = {
    "problem 1": [(0.3, 0.5, 0.9), (0.3, 0.2, 0.9), (0.3, 0.2, 0.1), (0.7, 0.2, 0.1), (0.7, 0.5, 0.1)],
    "problem 2": [(0.4, 0.5, 0.9), (0.5, 0.4, 0.7), (0.6, 0.3, 0.5), (0.7, 0.2, 0.3), (0.8, 0.1, 0.1)],
}
"""One agent, and 1,000 rounds for each row."""


def changing(means, half_life="auto", noise=None, sync=None, reward=None, **keys):
    """`means` are by the round from which they hold. With `noise`, rewards are real."""
    (_, first), *later = ((t, np.asarray(values, float).tolist()) for t, values in means.items())
    source = {"kind": "bernoulli"} if noise is None else {"kind": "gaussian", "noise": noise}
    source |= {"means": first, "changes": [{"round": t, "means": values} for t, values in later]}
    reward = {"kind": "binary" if noise is None else "real", "half_life": half_life or "never"} | (reward or {})
    keys = {
        "name": "changing",
        "arms": np.shape(first)[-1],
        "agents": 20,
        "horizon": 30_000,
        "policy": {"floor": 0},
    } | keys
    spec = parse(Spec, keys | {"reward": reward, "sync": {"mode": "live", "interval": 150} | (sync or {})})
    return Plan(spec, parse(SOURCES[source["kind"]], source))
