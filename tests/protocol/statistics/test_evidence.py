"""The evidence's sums, against a plain loop over the equations."""

import numpy as np
import pytest

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.statistics.evidence import Evidence
from fedbandit_protocol.statistics.outcomes import Outcomes
from fedbandit_protocol.statistics.statistic import Batching

ARMS = 4


def outcomes(seed, size=300):
    random = np.random.default_rng(seed)
    tables = random.dirichlet(np.ones(ARMS) / 2, 7) * (random.random((7, ARMS)) < 0.8) + [1e-3, 0, 0, 0]
    tables /= tables.sum(-1, keepdims=True)
    which = random.integers(7, size=size)
    arms = np.array([random.choice(ARMS, p=tables[i]) for i in which])
    rewards = random.normal(arms + 5.0)
    return Outcomes(arms[:, None, None], rewards[:, None, None], np.zeros(1), tables[:, None, None], which)


def learned(given, cuts=()):
    evidence = Evidence.empty((1, 1, ARMS))
    for part in np.split(np.arange(len(given.arms)), cuts):
        evidence.add(
            Outcomes(given.arms[part], given.rewards[part], given.times, given.probabilities, given.tables[part])
        )
    return evidence


def by_the_equations(given):
    sums, levels, (earlier, current) = np.zeros((ARMS, 4, ARMS)), np.zeros((3, ARMS)), np.zeros((2, 2, ARMS))
    for k, r, p in zip(given.arms.ravel(), given.rewards.ravel(), given.probabilities[given.tables, 0, 0], strict=True):
        means = {arm: earlier[1, arm] / earlier[0, arm] for arm in range(ARMS) if earlier[0, arm]}
        for j in range(ARMS):
            overlap = p[j] * p[k] / (p[j] + p[k])
            if j != k and overlap >= 1e-6 and (j in means or k in means):
                h, own, other = min(1, overlap / 0.02), means.get(k, means.get(j)), means.get(j, means.get(k))
                w, x, expected = h / (p[j] + p[k]), h * (r - own) / p[k], (h * (r - other)) ** 2 / (p[j] * p[k])
                sums[j, :, k] += w, w * (own - other) + x, x**2, expected
                sums[k, :, j] += w, w * (other - own) - x, x**2, expected
            if j in means:
                h = min(1, p[j] / 0.04)
                x = h * (r - means[j]) / p[j] if j == k else 0
                levels[:, j] += h, h * means[j] + x, x**2
        current[:, k] += 1, r
        if current[0].sum() >= max(1, np.ceil(2 * earlier[0].sum())):
            earlier, current = earlier * np.where(earlier[0] > 32, 0.5, 1) + current, np.zeros((2, ARMS))
    return sums, levels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cuts", [(), (1, 2, 50, 51, 299)])
def test_the_sums_follow_the_equations_however_outcomes_are_batched(seed, cuts):
    evidence, (sums, levels) = learned(outcomes(seed), cuts), by_the_equations(outcomes(seed))
    assert evidence.sums[0, 0] == pytest.approx(sums) and evidence.levels[0, 0, :3] == pytest.approx(levels)


def test_it_travels_whole_in_single_precision():
    sent = learned(outcomes(0)).reported()[0, 0]
    came = Evidence.decoded(None, [sent.encoded()], ARMS)[0]
    assert came.sums == pytest.approx(sent.sums, rel=1e-6)
    assert came.levels[:4] == pytest.approx(sent.levels[:4], rel=1e-6)


@pytest.mark.parametrize(
    "fault",
    [
        {"against": [0, 0, 1, 2]},
        {"against": [0, 1, 2, 9]},
        {"rewards": []},
        {"sums": [1.0]},
        {"sums": [-1.0] * 24},
        {"levels": [1.0]},
        {"levels": [-1.0] * 12},
    ],
)
def test_what_is_not_evidence_is_refused(fault):
    with pytest.raises(InputError, match="evidence takes"):
        Evidence.check(None, learned(outcomes(0)).reported()[0, 0].encoded() | fault, ARMS)


def test_a_pair_is_withheld_until_both_its_arms_are_released():
    now, nothing = learned(outcomes(0)).reported(), Evidence.empty((1, 1, ARMS)).reported()
    weights = now.withheld(nothing, Batching(None, 1, np.array([[[True, True, False, False]]]))).sums[0, 0, :, 0]
    assert np.argwhere(weights).tolist() == [[0, 1], [1, 0]]
