"""The verdict, as the status gives it for sites whose rewards are made to order."""

import numpy as np
import pytest

from fedbandit_protocol.errors import InputError
from fedbandit_server.storage.database import open_database
from tests.support.reports import ReportingSite
from tests.support.services import Replica, report

LATENCY, BINARY, FLOOR = {"goal": "min", "min": 0}, {"kind": "binary"}, {"floor": 0.1}


def site(server, name="x", **options):
    return ReportingSite(server, name, **options)


@pytest.mark.parametrize(
    ("means", "counts", "keys", "leader", "winner", "words"),
    [
        ([None, None], [0, 0], {}, None, None, "No rewards have been reported"),
        ([1, 0], [1000] * 2, {}, "a", "a", "'a' wins"),
        ([1, 0], [1000] * 2, {"reward": {"goal": "min"}}, "b", "b", "'b' wins"),
        ([1, 0, 9], [1000] * 3, {"retired": ["c"]}, "a", "a", "'a' wins"),
        ([1, 0], [1000] * 2, {"retired": ["b"]}, "a", None, "the only arm in play"),
        ([1, 0, None], [1000, 1000, 0], {}, "a", None, "No reward has been reported for 'c'"),
        ([9, 0], [1000, 99], {}, "a", None, "An interval takes 100 rewards"),
        ([0.2, 0], [200] * 2, {"policy": {"floor": 0}}, "a", None, "floor=auto"),
        ([0.2, 0], [200] * 2, {"policy": FLOOR}, "a", None, "More rewards will narrow"),
        ([0.2, 0], [200] * 2, {"policy": {"name": "aae-lcb"}}, "a", None, "the policy thompson"),
        ([1.001, 1], [10**6] * 2, {}, "a", None, "It nearly ties with 'b'"),
        ([0.2, 0], [200] * 2, {"finished": "b"}, "a", None, "finished, and serves 'b'"),
        ([0.005, 0], [1000] * 2, {"reward": BINARY}, "a", None, "cannot yet be told apart"),
    ],
)
def test_plain_reports_are_judged_by_their_means(means, counts, keys, leader, winner, words, server):
    server.create(arms=list("abc"[: len(means)]), **keys)
    server.sync("x", report(0, counts, means))
    found = server.status()
    assert (found["leader"], found["winner"]) == (leader, winner) and words in found["message"]
    assert any("assumes constant means" in warning for warning in found["warnings"]) == any(counts)


@pytest.mark.parametrize(
    ("objective", "apart", "warns"), [("pooled", 2, True), ("pooled", 0.1, False), ("sites", 2, False)]
)
def test_pooled_warns_only_where_the_sites_disagreement_could_change_the_order(objective, apart, warns, server):
    server.create(objective=objective)
    server.sync("x", report(0, [1000, 1000], [1, 0]))
    server.sync("y", report(0, [1000, 1000], [1 + apart, apart]))
    assert any("Sites disagree" in warning for warning in server.status()["warnings"]) == warns


def test_comparisons_gain_and_shares_are_stated_against_the_control(server):
    server.create(arms=["old", "new"], reward=BINARY, policy={"floor": 0.05}, verdict={"control": "old"})
    x = site(server)
    for _ in range(5):
        server.clock.now += 1
        x.play(4000, x.at_rates({"old": 0.2, "new": 0.3}))
    found = server.status()
    [comparison], gain = found["comparisons"], found["gain"]
    assert (found["outcome"], found["winner"], found["warnings"]) == ("winner", "new", [])
    assert (comparison["arm"], comparison["against"]) == ("new", "old") and 0 < comparison["low"] < 0.1 < comparison[
        "high"
    ]
    assert 0 < gain["low"] < 0.1 * found["view"]["counts"][1] / 20_000 < gain["high"]
    assert found["shares"] == pytest.approx([0.05, 0.95], abs=0.01)


def test_a_higher_confidence_widens_the_intervals(server):
    widths = []
    for confidence in (0.8, 0.999):
        with open_database("sqlite://") as engine:
            (replica := Replica(engine)).create(policy={"name": "fixed"}, verdict={"confidence": confidence})
            (x := site(replica)).play(1000, x.around({"a": 1, "b": 0}, 1))
            [comparison] = replica.status()["comparisons"]
            widths.append(comparison["high"] - comparison["low"])
    assert widths[1] > 1.5 * widths[0]


def test_an_unknown_control_is_refused(server):
    with pytest.raises(InputError, match="control: unknown arm 'A'; did you mean 'a'"):
        server.create(verdict={"control": "A"})


def test_only_sites_with_evidence_judge_and_the_rest_are_named(server):
    server.create(policy=FLOOR)
    (x := site(server)).play(3000, x.around({"a": 1, "b": 0}, 1))
    server.sync("old", report(0, [10**5, 10**5], [0, 5]))
    found = server.status()
    assert found["winner"] == "a" and "1 site ('old') sends no evidence" in found["warnings"][0]


def test_it_says_which_part_of_an_upgraded_sites_record_it_covers(server):
    server.create(policy=FLOOR)
    server.sync("x", report(0, [400, 100], [1, 0]))
    x = site(server)
    x.experiment.adopt(server.cache["e"].members["x"].stored())
    x.play(300, x.around({"a": 1, "b": 0}, 1))
    assert "covers the latest 300 of 800 rewards" in server.status()["warnings"][0]


@pytest.mark.parametrize("cause", ["no traffic", "allowed"])
def test_an_arm_that_only_a_slow_site_has_tried_does_not_win(cause, server):
    near = [{"name": name, "allowed": ["a", "b"]} for name in "xy"] if cause == "allowed" else ["x", "y"]
    server.create(agents=[*near, "far"], reward=LATENCY, policy=FLOOR)
    for name in "xy":
        (each := site(server, name)).play(2000, each.around({"a": 20, "b": 30}, 2))
    (far := site(server, "far")).play(2000, far.around({"a": 300, "b": 320}, 2))
    server.revise(add_arms=["c"])
    far.play(2000, far.around({"a": 300, "b": 320, "c": 15}, 2))
    found = server.status()
    assert found["winner"] is None and "2 sites ('x', 'y') have not tried 'c'" in found["message"]
    assert min(found["estimates"]) >= 0 and min(low for low, _ in found["intervals"][:2]) >= 0


def test_a_retired_arms_outlier_leaves_the_others_untouched(server):
    server.create(arms=["a", "b", "c"], reward={"goal": "min", "half_life": "never"}, policy={"floor": 0})
    sites, means = [site(server, name) for name in "xy"], {"a": 100, "b": 250, "c": 300}
    for each in sites:
        for arm in means:
            each.play(200, each.around(means, 20), [arm])
    before = server.status()["view"]
    sites[0].play(1, {"c": 1e12}, ["c"])
    server.revise(retire_arms=["c"])
    found = server.status()
    for field in ("estimates", "noise"):
        assert found["view"][field][:2] == pytest.approx(before[field][:2], rel=0.02)
    assert (
        "'c' has an outlier: a reward of about 1e+12 at 'x'" in found["warnings"][0] and "clip" in found["warnings"][0]
    )
    for each in sites:
        each.play(1000, each.around(means, 20))
    assert server.status()["view"]["counts"][1] < 410 and "nearly ties" not in server.status()["message"]


@pytest.mark.parametrize(("min_effect", "outcome"), [(None, "running"), (0.1, "running"), (10, "tie")])
def test_a_gap_that_is_small_only_beside_the_noise_is_no_tie(min_effect, outcome, server):
    server.create(policy={"name": "fixed"}, verdict={"min_effect": min_effect})
    x = site(server)
    x.play(4000, lambda arm: x.random.normal(100, 10) * (x.random.random() < {"a": 0.01, "b": 0.02}[arm]))
    found = server.status()
    assert found["outcome"] == outcome and ("ties" in found["message"]) == (outcome == "tie")


def test_under_personal_each_sites_best_arm_is_named_and_none_wins(server):
    server.create(arms=["a", "b", "c", "middling"], objective="personal", reward=LATENCY, policy=FLOOR)
    for name, near in zip("xyz", "abc", strict=True):
        (each := site(server, name)).play(3000, each.around(dict.fromkeys("abc", 300) | {near: 20, "middling": 100}, 5))
    found = server.status()
    assert found["site_leaders"] == {"x": "a", "y": "b", "z": "c"} and "'b' at 'y'" in found["message"]
    assert (found["outcome"], found["winner"]) == ("running", None) and "finish" not in found["message"]


def test_clicks_alone_bring_a_warning_that_names_the_default(server):
    server.create(reward=BINARY)
    (x := site(server)).play(500, lambda arm: 1 if x.random.random() < 0.1 else None)
    assert "default = 0" in server.status()["warnings"][0]


def test_a_lucky_newcomer_is_not_the_leader(server):
    server.create(reward=BINARY, policy=FLOOR)
    (x := site(server)).play(10_000, x.at_rates({"a": 0.01, "b": 0.01}))
    server.revise(add_arms=["c"])
    clicks = iter([0, 1, 0])
    x.play(3, lambda arm: next(clicks), ["c"])
    assert server.status()["view"]["estimates"][2] > 0.3 and server.status()["leader"] != "c"


def test_while_all_decisions_are_open_it_says_when_the_first_will_count(server):
    server.create(reward=BINARY | {"default": 0, "window": 3600})
    site(server).play(20, {"a": 1, "b": 1})
    assert "20 decisions have been made" in server.status()["message"]
    assert "3600 s after it was made: by 1970-01-01 01:16:40 UTC" in server.status()["message"]


@pytest.mark.parametrize("arms", [7, 30])
def test_among_many_arms_only_pairs_with_the_leader_and_the_control_travel(arms, server):
    server.create(arms=arms, policy={"name": "fixed"}, verdict={"control": "3"})
    x = site(server)
    x.play(400 * arms, x.around({str(arm): arm == 5 for arm in range(arms)}, 1))
    assert server.stored("x")["statistics"]["evidence"]["against"] == [5, 3]
    found = server.status()
    assert found["winner"] == "5" and len(found["comparisons"]) == arms - 1
    assert all(each["low"] < (each["arm"] == "5") < each["high"] for each in found["comparisons"])


def test_evidence_outlasts_arms_being_added_past_each_limit(server):
    server.create(arms=5, policy={"name": "fixed"})
    x, means = site(server), {str(arm): 3.0 * (arm == 2) for arm in range(25)}
    for arms in (5, 8, 25):
        server.revise(add_arms=list(means)[:arms])
        x.play(200 * arms, x.around(means, 1))
        assert server.status()["winner"] == "2"
    assert np.isfinite([each["low"] for each in server.status()["comparisons"]]).all()


def test_a_tie_is_safe_to_stop_on_in_the_message_only_when_it_is_in_the_advice(server):
    server.create(reward={"kind": "binary"}, policy={"name": "fixed"}, verdict={"min_effect": 0.2})
    assert server.status()["stopping"] == {"tone": "plain", "text": "Waiting for agents"}
    (x := site(server)).play(3000, x.at_rates({"a": 0.5, "b": 0.5}))
    status = server.status()
    assert status["stopping"] == {"tone": "good", "text": "Safe to stop"} and "safe to stop" in status["message"]
    server.clock.now += 1000
    status = server.status()
    assert (status["outcome"], status["stopping"]["text"]) == ("tie", "Check the absentees first")
    assert "safe to stop" not in status["message"]
