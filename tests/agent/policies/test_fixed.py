from collections import Counter

import pytest

from fedbandit import InputError
from fedbandit_protocol.experiment.revisions import Change, revise
from tests.support.sites import OfflineSite


def chances(site, **keys):
    return {d.arm: d.probability for d in (site.decide(**keys) for _ in range(500))}


@pytest.mark.parametrize("weights", [[9, 1, 0, 0], {"b": 5, "a": 45, "c": 0, "d": 0}])
def test_the_split_follows_the_weights_whatever_the_rewards(weights):
    site, chosen = OfflineSite(policy={"name": "fixed", "weights": weights}), Counter()
    for _ in range(2000):
        decision = site.decide()
        site.reward(decision.id, decision.arm == "b")
        chosen[decision.arm] += 1
    assert chances(site) == pytest.approx({"a": 0.9, "b": 0.1}) and chosen["b"] == pytest.approx(200, abs=55)
    assert chances(site, arms=["c", "d"]) == {"c": 0.5, "d": 0.5}


def test_an_added_arm_gets_the_smallest_weight():
    site = OfflineSite(arms=["a", "b"], policy={"name": "fixed", "weights": [8, 1]})
    site.brief(revise(site.spec, Change(add_arms=["c"])))
    assert chances(site) == pytest.approx({"a": 0.8, "b": 0.1, "c": 0.1})


@pytest.mark.parametrize(
    ("weights", "words"), [([1, 2], "2 entries"), ([0] * 4, "must be positive"), ([1, -1, 1, 1], "not negative")]
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(InputError, match=words):
        OfflineSite(policy={"name": "fixed", "weights": weights}).decide()
