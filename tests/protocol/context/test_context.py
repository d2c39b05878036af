"""`[context]`, from a site's decisions to the status."""

import numpy as np
import pytest

from fedbandit_protocol.context.linear import Linear, as_matrices
from tests.support.reports import ReportingSite

CONTEXT = {"device": ["phone", "desktop"], "age": "number"}


def visitors(count, seed=0, age=lambda normal: 40 + 10 * normal):
    random = np.random.default_rng(seed)
    return [{"device": str(random.choice(["phone", "desktop"])), "age": age(random.normal())} for _ in range(count)]


def by_device(site, swapped=False):
    def rewards(arm, visitor):
        suits = ((arm == "a") == (visitor["device"] == "phone")) != swapped
        return {None: site.random.random() < (0.6 if suits else 0.3)}

    return rewards


def part_suited(decisions, people):
    return np.mean(
        [(each.arm == "a") == (one["device"] == "phone") for each, one in zip(decisions, people, strict=True)]
    )


def test_a_new_site_knows_what_the_others_learned_and_status_says_what_it_gained(server):
    server.create(context=CONTEXT, reward={"kind": "binary"}, policy={"floor": 0.05})
    (first := ReportingSite(server, "x")).serve(visitors(3000), by_device(first))
    people = visitors(100, seed=1)
    decisions = ReportingSite(server, "y").serve(people, lambda *_: {}, syncs=1)
    assert part_suited(decisions, people) > 0.85
    assert {round(each.probability, 2) for each in decisions} == {0.05, 0.95}
    found = server.status()["context"]
    assert {row["category"]: row["best"] for row in found["categories"]} == {"phone": "a", "desktop": "b"}
    assert 0 < found["gain"]["low"] < 0.13 < found["gain"]["high"] < 0.3


@pytest.mark.parametrize(
    ("middle", "unit", "outliers"), [(0, 1, []), (1.7e9, 1e4, []), (0, 1e-9, []), (0, 1, [3, 300]), (5, 1, [0])]
)
def test_a_number_may_come_in_any_unit_and_an_outlier_does_no_harm(middle, unit, outliers, server):
    server.create(context=CONTEXT, policy={"floor": 0})
    site, people = ReportingSite(server, "x"), visitors(1500, age=lambda normal: middle + unit * normal)
    for place in outliers:
        people[place]["age"] = 1e14

    def rewards(arm, visitor):
        return {None: ((arm == "a") == (visitor["age"] > middle)) + site.random.normal(0, 0.5)}

    right = [
        (d.arm == "a") == (one["age"] > middle) for d, one in zip(site.serve(people, rewards), people, strict=True)
    ]
    assert np.mean(right[500:]) > 0.93, np.mean(right[500:])


def test_of_first_rewards_that_all_come_at_once_none_stays_out_of_the_model(server):
    server.create(context=CONTEXT, reward={"kind": "binary"})
    site = ReportingSite(server, "x")
    for decision in site.serve(visitors(400), lambda *_: {}, syncs=1):
        site.reward(decision, site.random.random() < 0.5)
    site.sync()
    assert site.experiment.learner.statistics["linear"].sums[..., 0].sum() == 400
    assert 400 - 2 * 20 < sum(row["decisions"] for row in server.status()["context"]["categories"]) <= 400


@pytest.mark.parametrize(
    ("forgetting", "least", "most"), [({"half_life": 10}, 0, 0.25), ({"half_life": "never"}, 0.5, 1)]
)
def test_only_with_a_half_life_does_the_model_follow_a_swap(server, forgetting, least, most):
    server.create(context=CONTEXT, reward={"kind": "binary"} | forgetting)
    site, people = ReportingSite(server, "x"), visitors(400)
    for swapped in [False] * 8 + [True] * 4:
        server.clock.now += 15
        made = site.serve(people, by_device(site, swapped), syncs=2)
    assert least <= part_suited(made, people) <= most


def test_the_sums_obey_min_batch(server):
    server.create(context=CONTEXT, policy={"floor": 0.5})
    site = ReportingSite(server, "x", min_batch=100)
    site.serve(visitors(60), lambda *_: {None: 1})
    assert not any(any(values) for values in server.stored("x")["statistics"]["linear"].values())
    site.serve(visitors(300), lambda *_: {None: 1})
    assert any(server.stored("x")["statistics"]["linear"]["sums"])


def test_an_arm_added_later_is_learned_for_its_visitors(server):
    server.create(context=CONTEXT, policy={"floor": 0})
    site, people = ReportingSite(server, "x"), visitors(600)

    def rewards(arm, visitor):
        return {None: site.random.normal({"a": 1, "b": 0, "c": 2 * (visitor["device"] == "phone")}[arm], 0.3)}

    site.serve(people, rewards)
    server.revise(add_arms=["c"])
    made = site.serve(people, rewards)
    assert [each.arm for each in made[-50:]] == ["c" if one["device"] == "phone" else "a" for one in people[-50:]]


@pytest.mark.parametrize("array", ["sums", "centres"])
def test_sums_of_another_shape_are_refused(array, server):
    server.create(context=CONTEXT)
    ReportingSite(server, "x").serve(visitors(50), lambda *_: {None: 1})
    (report := server.stored("x"))["statistics"]["linear"][array].append(1.0)
    with pytest.raises(ValueError, match=r"statistics\.linear takes"):
        server.sync("y", {key: report[key] for key in ("seq", "counts", "means", "statistics")})


@pytest.mark.parametrize("seed", range(3))
def test_no_difference_between_two_reports_gives_a_visitors_age_away(seed, server):
    """A quiet site reports after each visitor. Some categories are rare, some ages missing, and clicks are few."""
    kinds, luck = ["phone", "desktop", "tablet", "watch"], np.random.default_rng(seed)
    server.create(context={"device": kinds, "age": "number"}, reward={"kind": "binary"})
    site, spec = ReportingSite(server, "x"), server.call("e", lambda transaction: transaction.experiment.spec)
    ages, before, released = luck.uniform(18, 80, 400), 0.0, 0
    clickers = ages[luck.random(400) < 0.05]
    for age in ages:
        visitor = {"device": luck.choice(kinds, p=[0.6, 0.33, 0.05, 0.02]), "age": age if luck.random() < 0.9 else None}
        site.reward(site.decide(context=visitor), age in clickers)
        site.sync()
        now = as_matrices(Linear.decoded(spec, [server.stored("x")["statistics"]["linear"]], 2).about_zero()[0])
        for new in now - before:
            assert round(new[0, 0]) == 0 or (new[0, 0] > 19.5 and 1 not in new[0, 2:-1].round())
            assert 1 not in (new[0, 3:-1] - new[2, 3:-1]).round() and np.abs(new[1, -1] - clickers).min() > 0.003
            released += round(new[0, 0])
        before = now
    assert released > 300
