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
    sums, (earlier, current) = np.zeros((ARMS, 4, ARMS)), np.zeros((2, 2, ARMS))
    for k, r, p in zip(given.arms.ravel(), given.rewards.ravel(), given.probabilities[given.tables, 0, 0], strict=True):
        for j in range(ARMS):
            overlap, history = p[j] * p[k] / (p[j] + p[k]), earlier[0, j] + earlier[0, k]
            if j != k and overlap >= 1e-6 and history:
                h = min(1, overlap / 0.02)
                x = h * (r - (earlier[1, j] + earlier[1, k]) / history) / p[k]
                sums[j, :, k] += h / (p[j] + p[k]), x, x**2, x**2 * p[k] / p[j]
                sums[k, :, j] += h / (p[j] + p[k]), -x, x**2, x**2 * p[k] / p[j]
        current[:, k] += 1, r
        if current[0].sum() >= max(1, np.ceil(2 * earlier[0].sum())):
            earlier, current = earlier / 2 + current, np.zeros((2, ARMS))
    return sums


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cuts", [(), (1, 2, 50, 51, 299)])
def test_the_sums_follow_the_equations_however_outcomes_are_batched(seed, cuts):
    assert learned(outcomes(seed), cuts).sums[0, 0] == pytest.approx(by_the_equations(outcomes(seed)))


def test_it_travels_whole_in_single_precision():
    sent = learned(outcomes(0)).reported()[0, 0]
    assert Evidence.decoded(None, [sent.encoded()], ARMS).sums[0] == pytest.approx(sent.sums, rel=1e-6)


@pytest.mark.parametrize(
    "fault",
    [{"against": [0, 0, 1, 2]}, {"against": [0, 1, 2, 9]}, {"rewards": []}, {"sums": [1.0]}, {"sums": [-1.0] * 24}],
)
def test_what_is_not_evidence_is_refused(fault):
    with pytest.raises(InputError, match="evidence takes"):
        Evidence.check(None, learned(outcomes(0)).reported()[0, 0].encoded() | fault, ARMS)


def test_a_pair_is_withheld_until_both_its_arms_are_released():
    now, nothing = learned(outcomes(0)).reported(), Evidence.empty((1, 1, ARMS)).reported()
    weights = now.withheld(nothing, Batching(None, 1, np.array([[[True, True, False, False]]]))).sums[0, 0, :, 0]
    assert np.argwhere(weights).tolist() == [[0, 1], [1, 0]]
