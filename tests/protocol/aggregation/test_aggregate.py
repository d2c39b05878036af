"""Tallies and the aggregation, against sums over the rewards themselves."""

import numpy as np
import pytest

from fedbandit_protocol.aggregation.aggregate import aggregate
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.statistics.tally import Tally
from tests.support.tallies import tally_of

ARMS = 4
seeds = pytest.mark.parametrize("seed", range(10))
OBJECTIVES = ["traffic", "sites", "pooled", "personal"]


def logs_of(seed, every_arm=False):
    """Each site's arms and rewards. Nobody pulls the last arm."""
    random, logs = np.random.default_rng(seed), []
    for _ in range(random.integers(1, 7)):
        arms = np.append(random.integers(0, ARMS - 1, random.integers(1, 30)), range(ARMS - 1) if every_arm else [0])
        logs.append((arms, random.normal(random.normal(size=ARMS)[arms])))
    return logs


def view_of(logs, objective="traffic"):
    tally = Tally(*np.stack([list(tally_of(arms, rewards, ARMS)) for arms, rewards in logs], axis=1))
    spec = Spec.model_validate({"name": "e", "arms": ARMS, "objective": objective})
    return aggregate(spec, ReportArrays.of({"tally": tally}, {}, tally.counts.sum(-1)))


@seeds
def test_tallies_merge_as_their_rewards_do(seed):
    random = np.random.default_rng(seed)
    arms, rewards, cut = random.integers(0, ARMS, 40), random.normal(1e6, 1, 40), random.integers(0, 41)
    first, second = tally_of(arms[:cut], rewards[:cut], ARMS), tally_of(arms[cut:], rewards[cut:], ARMS)
    whole = tally_of(arms, rewards, ARMS)
    np.testing.assert_allclose(list(first.merged(second)), list(whole), atol=1e-6)


@seeds
def test_the_plain_fields_are_what_their_names_say(seed):
    logs = logs_of(seed)
    view = view_of(logs)
    for arm in {arm for arms, _ in logs for arm in arms}:
        seen = [rewards[arms == arm] for arms, rewards in logs if arm in arms]
        assert (view["counts"][arm], view["max_counts"][arm]) == (sum(map(len, seen)), max(map(len, seen)))
        assert view["means"][arm] == pytest.approx(np.mean([rewards.mean() for rewards in seen]))
        assert view["pooled_means"][arm] == pytest.approx(np.concatenate(seen).mean())


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_arm_that_nobody_has_seen_is_null_and_the_rest_merge(objective):
    document = view_of(logs_of(0, every_arm=True), objective).document()
    for field in ("means", "pooled_means", "estimates"):
        assert [value is None for value in document[field]] == [False, False, False, True]


@seeds
def test_an_objective_weighs_the_sites_as_it_says(seed):
    logs = logs_of(seed, every_arm=True)
    means = np.array([[rewards[arms == arm].mean() for arm in range(ARMS - 1)] for arms, rewards in logs])
    traffic = np.average(means, axis=0, weights=[len(arms) for arms, _ in logs])
    assert view_of(logs, "sites")["estimates"][:-1] == pytest.approx(means.mean(0))
    assert view_of(logs, "traffic")["estimates"][:-1] == pytest.approx(traffic)
    assert view_of(logs, "pooled")["estimates"][:-1] == pytest.approx(view_of(logs)["pooled_means"][:-1])


@seeds
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_estimates_follow_the_units_and_ignore_the_order_of_sites(seed, objective):
    logs = logs_of(seed)
    view, moved = view_of(logs, objective), view_of([(a, 1000 * r + 7) for a, r in reversed(logs)], objective)
    np.testing.assert_allclose(moved["estimates"], 1000 * view["estimates"] + 7, rtol=1e-6)
    np.testing.assert_allclose(moved["noise"], 1000 * view["noise"], rtol=1e-6)
    np.testing.assert_allclose(moved["effective_counts"], view["effective_counts"], rtol=1e-6)
