"""A winner that stops being the best, and recent estimates beside the lifetime ones."""

import pytest

from tests.support.reports import ReportingSite, in_turns

pytestmark = pytest.mark.slow

RATES = {"a": 0.99, "b": 0.93}


def after_a_win(server, **reward):
    server.create(reward={"kind": "binary"} | reward, policy={"floor": 0.1})
    sites = [ReportingSite(server, name) for name in "xy"]
    *_, status = in_turns(server, sites, 10, 1500, RATES)
    assert status["winner"] == "a"
    return sites


@pytest.mark.parametrize("half_life", ["never", "auto", 20])
def test_a_winner_that_falls_is_overturned_and_its_successor_wins_on_new_evidence(half_life, server):
    sites = after_a_win(server, half_life=half_life)
    later = list(in_turns(server, sites, 16, 400, RATES | {"a": 0.8}))
    changed = next(status for status in later if status["outcome"] != "winner")
    assert (changed["outcome"], changed["winner"], changed["changes"]) == ("changed", None, 1)
    assert "'a'" in changed["message"] and changed["decisions"] < 36_000
    assert (later[-1]["winner"], later[-1]["changes"]) == ("b", 1)
    assert sum(later[-1]["view"]["counts"]) == 42_800


def test_a_winner_that_traffic_has_left_comes_with_a_warning_until_it_is_overturned(server):
    sites = after_a_win(server, half_life=20)
    assert not server.status()["warnings"]
    later = [status for status in in_turns(server, sites, 30, 100, RATES | {"a": 0.88}) if status["winner"] == "a"]
    assert "Lately 'b' has done better than 'a'" in " ".join(later[-1]["warnings"])


def test_a_fall_that_all_arms_share_is_no_change(server):
    sites = after_a_win(server)
    assert {status["winner"] for status in in_turns(server, sites, 10, 600, {"a": 0.59, "b": 0.53})} == {"a"}


@pytest.mark.parametrize("half_life", ["auto", 20])
def test_recent_estimates_follow_the_world_and_lifetime_ones_keep_their_meaning(half_life, server):
    sites = after_a_win(server, half_life=half_life)
    *_, status = in_turns(server, sites, 16, 400, RATES | {"a": 0.5})
    assert status["recent"]["estimates"] == pytest.approx([0.5, 0.93], abs=0.1)
    assert status["view"]["pooled_means"][0] > 0.9


def test_a_site_that_goes_quiet_fades_from_the_recent_view(server):
    server.create(reward={"half_life": 10}, objective="pooled", policy={"floor": 0.5})
    quiet = ReportingSite(server, "quiet").play(5000, {"a": 9, "b": 9})
    server.clock.now += 1
    quiet.sync()
    server.clock.now += 200
    ReportingSite(server, "busy").play(100, {"a": 1, "b": 2})
    assert server.status()["recent"]["estimates"] == pytest.approx([1, 2], abs=0.01)


def test_never_forgetting_nothing_recent_is_sent_or_shown(server):
    server.create(reward={"half_life": "never"})
    ReportingSite(server, "x").play(100, {"a": 1, "b": 2})
    assert set(server.stored("x")["statistics"]) == {"evidence"} and server.status()["recent"] is None


def test_half_life_can_be_set_changed_and_left_out_in_mid_run(server):
    server.create(policy={"floor": 0.3})
    site = ReportingSite(server, "x").play(500, {"a": 1, "b": 2})
    for turn, half_life in enumerate(["auto", 5, 50, "never", None], 2):
        server.revise(set={"half_life": half_life})
        server.clock.now += 1
        site.play(500, {"a": 1, "b": 2})
        assert sum((status := server.status())["view"]["counts"]) == 500 * turn
        assert half_life == "never" or status["recent"]["estimates"] == pytest.approx([1, 2], abs=0.01)


@pytest.mark.parametrize("half_life", ["auto", 20])
def test_folding_an_agent_brings_no_forgotten_rewards_back(half_life, server):
    server.create(reward={"kind": "binary", "half_life": half_life}, policy={"floor": 0.1})
    gone, staying = (ReportingSite(server, name) for name in ("gone", "staying"))
    list(in_turns(server, [gone, staying], 5, 1000, {"a": 0.9, "b": 0.6}))
    *_, before = in_turns(server, [staying], 20, 300, {"a": 0.3, "b": 0.6})
    server.revise(fold_agents=["gone"])
    staying.sync()
    assert server.status()["recent"]["estimates"] == pytest.approx(before["recent"]["estimates"], abs=0.01)
    assert before["recent"]["estimates"] == pytest.approx([0.3, 0.6], abs=0.1)
    assert [staying.decide().arm for _ in range(200)].count("a") < 50


def test_a_site_that_joins_after_a_break_soon_leaves_the_broken_arm(server):
    server.create(reward={"kind": "binary"})
    early, broken = [ReportingSite(server, name) for name in "xy"], {"a": 0.5, "b": 0.8}
    list(in_turns(server, early, 5, 2000, {"a": 0.9, "b": 0.8}))
    list(in_turns(server, early, 5, 200, broken))
    late = ReportingSite(server, "z")
    list(in_turns(server, [late, *early], 10, 100, broken))
    assert late.experiment.learner.tally.counts.ravel()[0] < 200
