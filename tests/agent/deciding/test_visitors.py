"""What an application may say about a visitor: context, a sticky key, several rewards, and metrics."""

from collections import Counter

import numpy as np
import pytest

from fedbandit import InputError
from fedbandit_agent.deciding import dropped
from fedbandit_agent.site.status import status_of
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change, revise
from fedbandit_protocol.statistics.delivery import DeliverySums
from tests.support.sites import OfflineSite
from tests.support.visitors import returning_visitors_name_a_winner

CONTEXT = {"device": ["phone", "desktop"], "age": "number"}
STICKY = {"sticky": 1000, "reward": {"window": 10}}
SUM = {"reward": {"combine": "sum", "window": 10, "max": 100}}


@pytest.fixture
def new_site(tmp_path):
    made = []

    def new(**keys):
        made.append(OfflineSite(tmp_path / str(len(made)), **keys))
        return made[-1]

    yield new
    for site in made:
        site.close()


def revised(site, **change):
    site.brief(revise(site.spec, parse(Change, change)))


def crash(site):
    site.save()
    site.restart()


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"age": "31"}, "'age' takes a number, not '31'"),
        ({"age": True}, "takes a number"),
        ({"age": float("inf")}, "finite"),
        ({"device": 1.5}, "is a category"),
        ({"device": ["phone"]}, "is a category"),
        ({"devise": "phone"}, "unknown feature 'devise'.*'device'"),
        ("phone", "by their features' names"),
    ],
)
def test_a_wrong_context_is_a_clear_error_and_no_decision(context, message, new_site):
    with pytest.raises(InputError, match=message):
        (site := new_site(context=CONTEXT)).decide(context=context)
    assert site.experiment.decider.decided == 0


def test_values_may_be_missing_or_of_another_category(new_site):
    site = new_site(context=CONTEXT)
    for context in (None, {}, {"age": None}, {"age": np.nan}, {"device": "tablet", "age": np.int8(3)}):
        site.reward(site.decide(context=context).id)
    assert sum(site.counts) == 5


def test_with_context_a_probability_is_exact_and_floor_and_arms_bind(new_site):
    site, luck = new_site(context=CONTEXT, policy={"floor": 0.1}), np.random.default_rng(0)
    for _ in range(40):
        site.reward((made := site.decide(context={"device": "phone"})).id, luck.normal(0.3 * (made.arm == "a")))
    made = [site.decide(arms=["a", "b", "c"], context={"device": "phone", "age": 30}) for _ in range(3000)]
    assert min(each.probability for each in made) >= 0.1
    for arm, expected in zip("abcd", (1, 1, 1, 0), strict=True):
        assert sum(1 / each.probability for each in made if each.arm == arm) / 3000 == pytest.approx(expected, abs=0.15)


def test_an_open_decisions_context_outlasts_a_restart(new_site):
    sites = [new_site(context={"device": ["phone"]}) for _ in range(2)]
    made = [site.decide(context={"device": "phone"}) for site in sites]
    crash(sites[0])
    for site, decision in zip(sites, made, strict=True):
        site.reward(decision.id, 3)
    first, second = (site.experiment.learner.statistics["linear"].sums.tolist() for site in sites)
    assert first == second and np.count_nonzero(first) == 6


def test_a_sticky_key_keeps_its_decision_past_the_window_and_a_restart_and_is_stored_hashed(new_site, tmp_path):
    site = new_site(**STICKY)
    first = [site.decide(f"visitor-{number}") for number in range(50)]
    site.wait(500)
    crash(site)
    assert [site.decide(f"visitor-{number}") for number in range(50)] == first and site.experiment.decider.decided == 50
    assert site.reward(first[0].id) == site.reward(key="visitor-0") == "expired"
    assert not any(b"visitor-" in file.read_bytes() for file in tmp_path.glob("*/*"))
    site.wait(501)
    assert site.decide("visitor-0").id != first[0].id


def test_sites_with_the_same_probabilities_give_a_key_the_same_arm(new_site):
    keys, fixed = (
        [str(number) for number in range(400)],
        {"policy": {"name": "fixed", "weights": [5, 3, 1, 1]}} | STICKY,
    )
    one, other, another = (new_site(name=name, experiment_id=id, **fixed) for name, id in ("x1", "y1", "x2"))
    arms = {key: one.decide(key).arm for key in keys}
    assert {key: other.decide(key).arm for key in reversed(keys)} == arms
    assert {key: another.decide(key).arm for key in keys} != arms
    assert 170 < Counter(arms.values())["a"] < 230


@pytest.mark.parametrize("cause", ["pause_arms", "retire_arms", "finish", "arms"])
def test_an_overridden_key_gets_another_arm_which_is_no_evidence(cause, new_site):
    site = new_site(**STICKY)
    first = site.decide("k")
    others = sorted(set("abcd") - {first.arm})
    if cause != "arms":
        revised(site, **{cause: others[0] if cause == "finish" else [first.arm]})
    second = site.decide("k", others if cause == "arms" else None)
    assert second.arm in others and site.reward(second.id) == "accepted"
    site.experiment.make_report(1, site.now)
    assert sum(site.counts) == 1 and not any(site.experiment.report.statistics["evidence"]["sums"])


def test_a_key_returns_to_its_arm_once_that_is_resumed(new_site):
    first = (site := new_site(**STICKY)).decide("k")
    revised(site, pause_arms=[first.arm])
    assert site.decide("k") == site.decide("k") != first
    revised(site, resume_arms=[first.arm])
    assert site.decide("k") == first


def test_regulars_with_sticky_keys_bring_no_false_winner_and_hide_no_true_one():
    assert not any(returning_visitors_name_a_winner(seed, 2000) for seed in range(4))
    assert returning_visitors_name_a_winner(0, 2000, lead=0.4)


def test_rewards_add_up_as_the_window_closes_and_an_event_counts_once(new_site):
    decision = (site := new_site(**SUM)).decide("k", ["a"])
    assert site.reward(decision.id, 30, event="order-1") == "accepted"
    crash(site)
    assert (
        site.reward(key="k", value=30, event="order-1") == site.reward(decision.id, 9, event="order-1") == "duplicate"
    )
    assert site.reward(key="k", value=-5, event="refund") == site.reward(decision.id, 20) == "accepted"
    with pytest.raises(InputError, match="outside"):
        site.reward(decision.id, 60, event="order-2")
    assert site.reward(decision.id, 1, event="order-2") == "accepted" and site.counts[0] == 0
    site.wait(11)
    assert (site.counts[0], site.sums[0], site.reward(decision.id, 1, event="late")) == (1, 46, "expired")


def test_an_event_by_key_is_a_repeat_also_after_the_key_has_a_new_decision(new_site):
    (site := new_site(reward={"window": 10})).decide("k")
    assert site.reward(key="k", event="click") == "accepted"
    site.wait(11)
    site.decide("k")
    assert site.reward(key="k", event="click") == "duplicate" and sum(site.counts) == 1


def test_a_metric_has_its_own_bounds_and_default_and_leaves_the_reward_alone(new_site):
    metrics = {"errors": {"kind": "binary", "default": 0}, "seconds": {"max": 5, "clip": True}}
    site = new_site(metrics=metrics, reward={"window": 10})
    first, *_ = [site.decide(arms=["a"]) for _ in range(4)]
    assert site.reward(first.id, 1, metric="errors") == site.reward(first.id, 9, metric="seconds") == "accepted"
    crash(site)
    assert site.reward(first.id, 1, metric="errors") == "duplicate"
    for metric, message in (("errors", "0 or 1"), ("error", "unknown metric 'error'.*'errors'")):
        with pytest.raises(InputError, match=message):
            site.reward(first.id, 2, metric=metric)
    site.wait(11)
    found = site.experiment.learner.statistics["metrics"][0, 0]
    assert (found.counts[:, 0].tolist(), found.means[:, 0].tolist(), sum(site.counts)) == ([4, 1], [0.25, 5], 0)


def test_the_status_counts_the_values_that_match_no_category(new_site):
    site = new_site(context=CONTEXT)
    for device in ["tablet"] * 3 + ["Phone", " ", "watch", *map(str, range(200))]:
        site.decide(context={"device": device})
    found = status_of(site.site, None)["unlisted_categories"]["device"]
    assert found["count"] == 204 and list(found["commonest"].items())[:2] == [("tablet", 3), ("watch", 1)]


def test_a_sticky_key_that_returns_after_its_time_gets_a_new_draw(new_site):
    site, arms = new_site(policy={"name": "fixed"}, **STICKY), set()
    for _ in range(20):
        arms.add(site.decide("regular").arm)
        site.wait(1001)
    assert len(arms) == 4


def test_late_rewards_count_once_however_late_and_a_sample_stands_for_very_many(new_site, monkeypatch):
    monkeypatch.setattr(dropped, "_MOST", 2000)
    site = new_site(reward={"kind": "binary", "default": 0, "window": 10})

    def expired(decisions, windows):
        made = [site.decide(arms=["b"]) for _ in range(decisions)]
        for _ in range(windows):
            site.wait(11)
        assert {site.reward(each.id) for each in made * 2} == {"expired"}
        return DeliverySums.of(site.experiment.learner.statistics["delivery"].sums[0, 0]).expired.tolist()

    assert (expired(100, 1), expired(100, 3)) == ([0, 100, 0, 0], [0, 200, 0, 0])
    assert expired(10_000, 3) == pytest.approx([0, 10_200, 0, 0], rel=0.2)
