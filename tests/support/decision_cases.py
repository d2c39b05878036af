"""The experiments on which lift, groups, the use of features and `plan` are measured. The tests run smaller forms."""

import numpy as np

from fedbandit import plan
from fedbandit_agent.sources.synthetic import Gaussian
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.verdict.estimates import estimates
from fedbandit_protocol.verdict.groups import group_figures
from fedbandit_protocol.verdict.lift import Lift
from fedbandit_protocol.verdict.metrics import metric_comparer

from .thompson_cases import LIVE, bernoulli, gaussian, plan_of, simulation_of

FIXED = {"name": "fixed"}
_FIRST = np.array(0)


def under_a_trend(horizon, policy, **keys):
    """The control's rate rises from 10% to 30%, and the other arm's is always 5 points higher, in every group."""
    changes = {horizon * step // 20: [0.1 + step / 100, 0.15 + step / 100] for step in range(1, 20)}
    effects = {"device": {"phone": [-0.05] * 2, "desktop": [0.05] * 2}}
    source = bernoulli([0.1, 0.15], changes, effects=effects, metrics={"refunds": [0.04, 0.06]})
    keys |= {"context": {"device": ["phone", "desktop", "tablet"]}, "metrics": {"refunds": {"kind": "binary"}}}
    return plan_of(
        source,
        agents=4,
        horizon=horizon,
        sync=LIVE | {"interval": 1e6},
        policy=policy,
        verdict={"control": "0"},
        **keys,
    )


def coverage(case, trials):
    """For each trial, whether at every look: the lift's interval held the truth; the metric's did; all groups' did; and
    no groups were said to differ."""
    seen, rates, sites = np.ones((4, len(trials)), bool), [], list("0123")

    def holds(found, truth):
        return ~((truth < found.low) | (truth > found.high))[:, 1]

    def look(simulation, synced):
        rates.extend([simulation.truth.values(simulation.t)[0, 0, 0]] * (simulation.t > 0))
        if not synced or simulation.t < 20:
            return
        comparer, against = simulation.server.comparer(), np.zeros(len(trials), int)
        seen[0] &= holds(Lift.of(comparer, against, estimates(comparer, against)).relative, 0.05 / np.mean(rates))
        seen[1] &= holds(metric_comparer(comparer, "refunds").against(against), 0.02)
        for trial in range(len(trials)):
            groups = group_figures(comparer.of_trial(trial), _FIRST, sites)
            found = [row["comparisons"][0] for row in groups["rows"]]
            seen[2, trial] &= all(each["low"] is None or each["low"] <= 0.05 <= each["high"] for each in found)
            seen[3, trial] &= not groups["differ"]

    simulation_of(case, trials).run(watch=look)
    return seen


def with_features(gap, features, horizon, policy=FIXED, **keys):
    """Rewards have a variance of 1, of which the feature `spend` explains half, whether or not the file names it.
    `features` maps each one's name to its effect on each arm."""
    noise = 0.5**0.5 if "spend" in features else 1.0
    source = Gaussian(kind="gaussian", means=[0.0, gap], noise=noise, effects=features)
    sync, context = LIVE | {"growth": 1.05, "interval": 1e6}, dict.fromkeys(features, "number")
    return plan_of(source, agents=4, horizon=horizon, sync=sync, policy=policy, context=context, **keys)


SPEND, USELESS = {"spend": [0.5**0.5] * 2}, {f"noise {i}": [0.0] * 2 for i in range(5)}
OPPOSITE = {"spend": [0.7, -0.7]}
"""One prediction for both arms is then wrong for each."""


def first_winners(case, trials):
    return simulate(case, trials).first_winners


def power_reached(keys, baseline, lift, deviation, trials, seed, sites=5):
    """The planned decisions, and the part of other trials that has named the better arm by then. Those are played
    with all that `plan` leaves out: several sites, the file's own schedule, and probabilities renewed as usual."""
    decisions = plan(keys, baseline, lift, 1000, deviation=deviation)["decisions"]
    means = [baseline] * (keys["arms"] - 1) + [baseline * (1 + lift)]
    source = bernoulli(means) if deviation is None else gaussian(means, noise=deviation)
    sync = LIVE | {"interval": decisions / sites / 40}
    case = plan_of(source, **keys, agents=sites, horizon=decisions // sites, sync=sync, seed=seed)
    return decisions, simulate(case, range(trials)).first_winners["right"].mean()
