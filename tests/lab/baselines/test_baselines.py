"""`pf-ucb` against its authors' answers, and both baselines against plain restatements of their rules."""

import math

import numpy as np
import pytest

from fedbandit_agent.randomness import Stream
from fedbandit_lab.baselines.base import BaselineTrials
from fedbandit_lab.baselines.gossip_ucb import Gossip
from fedbandit_lab.baselines.pf_ucb import Phases
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.errors import InputError
from tests.support.plans import plan_of

MEANS = [
    [1, 0, 0, 0, 0.9, 0.4, 0.35, 0.35, 0.5],
    [0, 1, 0, 0, 0.3, 0.9, 0.35, 0.3, 0.5],
    [0, 0, 1, 0, 0.35, 0.35, 0.9, 0.3, 0.5],
    [0, 0, 0, 1, 0.4, 0.3, 0.35, 0.9, 0.5],
]


def rounds_of(plan):
    """The first trial's arms and rewards, as lists by round and agent; each opening pull is a round."""
    trace, agents = simulate(plan, range(1), trace=True).trace, len(plan.spec.agents)
    return [
        list(zip(*(trace[trace["agent"] == i][key].tolist() for i in range(agents)), strict=True))
        for key in ("arm", "reward")
    ]


@pytest.mark.parametrize(
    ("a", "regret", "fixed", "last_round"),
    [
        (0, 20760.3, [8, 8, 8, 8], 468421),
        (0.2, 13568.88, [4, 5, 6, 7], 40511),
        (0.5, 29159.48125, [4, 5, 6, 7], 50506),
        (1, 7415.5, [0, 1, 2, 3], 15599),
    ],
)
def test_pf_ucb_gives_the_noise_free_answers_of_its_authors_code(a, regret, fixed, last_round):
    source = {"kind": "gaussian", "means": MEANS, "noise": 0}
    plan = plan_of({"name": "pf-ucb", "personalization": a}, arms=9, agents=4, horizon=10**6, source=source)
    batch = BaselineTrials(plan.spec, plan.source, [0], a, trace=False)
    phases = Phases(plan.policy(), batch)
    phases.play()
    assert batch.result().regrets[0, -1] == pytest.approx(regret, abs=0.01)
    assert phases.fixed[0].tolist() == fixed and phases.start[0] == last_round


@pytest.mark.parametrize("a", [0, 0.4, 1])
def test_pf_ucb_follows_its_rule(a):
    horizon, f, agents, arms = 1500, 6, range(3), range(4)
    source = {"kind": "gaussian", "means": [0.4, 0.5, 0.3, 0.0], "spread": 0.4}
    policy = {"name": "pf-ucb", "personalization": a, "phase_length": f}
    chosen, rewards = rounds_of(plan_of(policy, horizon=horizon, source=source))
    seen = [[[] for _ in arms] for _ in agents]
    active, fixed, shared, total, t, waits = [set(arms) for _ in agents], [None] * 3, [0.0] * 4, 0, 0, 0

    def mixed(i):
        return [a * np.mean(seen[i][k] or [0]) + (1 - a) * shared[k] for k in arms]

    while t < horizon:
        common = [k for k in sorted(set().union(*active)) for _ in range(math.ceil((1 - a) * f))]
        queues = [common + [k for k in sorted(own) for _ in range(math.ceil(3 * a * f))] for own in active]
        for step in range(min(max(map(len, queues)) or horizon, horizon - t)):
            for i in agents:
                expected = queues[i][step] if step < len(queues[i]) else fixed[i]
                waits += expected is None
                assert chosen[t][i] == (np.argmax(mixed(i)) if expected is None else expected)
                seen[i][chosen[t][i]].append(rewards[t][i])
            t += 1
        shared, total = [np.mean([np.mean(seen[i][k]) for i in agents]) for k in arms], total + f
        radius = math.sqrt(math.log(horizon) / (3 * total))
        for i in (i for i in agents if active[i]):
            e = mixed(i)
            active[i] = {k for k in active[i] if e[k] + radius >= max(e) - radius} | {max(active[i], key=e.__getitem__)}
            fixed[i] = active[i].pop() if len(active[i]) == 1 else None
    assert (waits > 0 or a < 1) and any(arm is not None for arm in fixed)  # every branch above was taken


@pytest.mark.parametrize("graph", ["complete", "ring"])
def test_gossip_ucb_follows_its_rule(graph):
    size, horizon = 5, 400
    source = {"kind": "gaussian", "means": [0.2, 1.0, 0.6, 0.0], "spread": 2.0}  # so that some agents lag
    plan = plan_of({"name": "gossip-ucb", "graph": graph, "scale": 0.3}, agents=size, horizon=horizon, source=source)
    chosen, rewards = rounds_of(plan)
    means = np.array(rewards[:4]).T
    theta, counts, top, forced = means.copy(), np.ones((size, 4)), np.ones((size, 4)), 0
    reach = range(1, size) if graph == "complete" else (1, -1)
    edges = Stream(plan.spec.seed, [0], ["one end", "other end"], "edge")
    for t in range(1, horizon + 1):
        for i, arm in enumerate(chosen[3 + t]):
            lagging = [k for k in range(4) if counts[i, k] < top[i, k] - size]
            forced += bool(lagging)
            assert arm in (lagging or [np.argmax(theta[i] + 0.3 * np.sqrt(2 * size * math.log(t) / counts[i]))])
        top = np.array([np.max([counts[i], *(top[(i + d) % size] for d in reach)], axis=0) for i in range(size)])
        u, v = edges.at(t)[0]
        pair = [int(u * size), (int(u * size) + 1 + int(v * (size - 1)) * (graph == "complete")) % size]
        theta[pair] = theta[pair].mean(0)
        for i, (arm, reward) in enumerate(zip(chosen[3 + t], rewards[3 + t], strict=True)):
            counts[i, arm] += 1
            change = (reward - means[i, arm]) / counts[i, arm]
            means[i, arm] += change
            theta[i, arm] += change
    assert forced > 0


def test_gossip_keeps_the_mean_of_the_estimates_at_the_mean_of_the_means():
    plan = plan_of("gossip-ucb", agents=6)
    gossip = Gossip(plan.policy(), BaselineTrials(plan.spec, plan.source, range(5), None, trace=False))
    for t in range(1, 200):
        gossip.play(t)
    assert gossip.estimates.mean(1) == pytest.approx(gossip.means.mean(1))
    assert gossip.estimates.std(1).mean() < gossip.means.std(1).mean() / 5


@pytest.mark.parametrize("policy", ["gossip-ucb", "pf-ucb"])
@pytest.mark.parametrize("own", [{"gap": 2}, {"observes": [0]}, {"allowed": [0]}], ids=str)
def test_what_a_baselines_paper_lacks_is_refused(policy, own):
    with pytest.raises(InputError, match="needs every agent"):
        plan_of(policy, agents=["a", {"name": "b"} | own]).check()
