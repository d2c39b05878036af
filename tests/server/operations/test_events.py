"""Guardrails that try again, arms that fail, and the events that tell of them."""

import numpy as np
import pytest

from fedbandit import simulate
from fedbandit_server.operations import events
from tests.support.reports import ReportingSite, in_turns
from tests.support.services import report

SLOW = {"kind": "binary", "goal": "min", "limit": 0.05}
ROUTER = {"arms": list("abc"), "reward": {"kind": "binary"}, "policy": {"floor": 0.15}}


def serve(replica, site, slow="", dead="", seconds=1, decisions=300):
    replica.clock.now += seconds
    values = lambda arm, _: {None: arm not in dead and site.random.random() < 0.95, "slow": arm in slow}  # noqa: E731
    site.serve([None] * decisions, values, syncs=3)
    return replica.status()


def test_a_paused_arm_is_tried_again_twice_as_late_after_each_trip_in_a_row(replica, new_replica):
    replica.create(**ROUTER, metrics={"slow": SLOW | {"retry": 60}})
    site = ReportingSite(replica, "x")

    def paused_after(seconds):
        replica.clock.now += seconds
        return new_replica().status()["spec"].get("paused", [])

    for wait in (60, 120, 240):
        assert f"tried again {wait} s after" in serve(replica, site, slow="b")["warnings"][0]
        assert (paused_after(wait - 1), paused_after(2)) == (["b"], [])
    serve(replica, site, decisions=1000)
    assert "tried again 60 s after" in serve(replica, site, slow="b", decisions=900)["warnings"][0]
    replica.revise(pause_arms=["b"])
    assert paused_after(10_000) == ["b"]
    assert [event["arm"] for event in replica.events("guardrail")] == ["b"] * 4


def test_when_the_arms_in_play_fail_the_message_and_an_event_resume_all_that_are_held(replica):
    replica.create(**ROUTER, metrics={"slow": SLOW})
    site = ReportingSite(replica, "x")
    serve(replica, site, slow="bc")
    for _ in range(20):
        status = serve(replica, site, seconds=1000)
    command = "fedbandit revise e --resume-arm b --resume-arm c"
    assert status["commands"] == [command] and "is failing" not in status["message"]
    status = serve(replica, site, dead="a")
    assert status["message"].startswith("Every arm in play is failing ('a')") and command in status["message"]
    assert command in replica.events("guardrail")[-1]["text"] and replica.events("arm_failing")[0]["arm"] == "a"


def test_a_flapping_arm_floods_nobody_and_its_last_state_is_told(replica, monkeypatch):
    replica.create(**ROUTER, metrics={"slow": SLOW | {"retry": 0.001}})
    site = ReportingSite(replica, "x")
    for _ in range(12):
        status = serve(replica, site, slow="b", seconds=5)
    assert status["spec"]["revision"] > 20 and len(replica.events()) <= 11
    replica.revise(set={"metrics.slow.retry": None})
    told = len(replica.events("guardrail"))
    replica.clock.now += 3601
    assert len(replica.events("guardrail")) == told + 1
    monkeypatch.setattr(events, "MAX_EVENTS", 4)
    replica.revise(add_arms=["d"])
    assert len(found := replica.events()) == 4 and found[-1]["text"].endswith("add arms 'd'.")


def test_each_matter_is_one_event_whichever_replica_looks(replica, new_replica):
    replica.create(reward={"kind": "binary"}, sync={"interval": 5})
    sites = [ReportingSite(replica, name) for name in "xy"]
    list(in_turns(replica, sites, 8, 300, {"a": 0.6, "b": 0.45}))
    list(in_turns(replica, sites, 25, 300, {"a": 0.45, "b": 0.75}))
    list(in_turns(replica, sites[:1], 3, 300, {"a": 0.45, "b": 0.75}))
    found = [(event["type"], event.get("arm")) for event in new_replica().events()]
    assert found == [("winner", "a"), ("changed", None), ("winner", "b"), ("agents_absent", None)]
    assert replica.events() == new_replica().events()


def test_a_tie_and_lost_rewards_are_events(replica):
    replica.create(reward={"kind": "binary"}, verdict={"min_effect": 0.2})
    site = ReportingSite(replica, "x")
    list(in_turns(replica, [site], 10, 300, {"a": 0.5, "b": 0.5}))
    late = [site.decide() for _ in range(200)]
    replica.clock.now += 700
    for decision in late:
        site.reward(decision, 1)
    site.sync()
    assert [event["type"] for event in replica.events()] == ["tie", "delivery"]


class Fleet:
    """Sites that send plain tallies."""

    def __init__(self, replica, sites, rewards):
        self._replica, self._rewards, self._seq = replica, rewards, 0
        self._sums, self.luck = np.zeros((sites, 3, 2)), np.random.default_rng(1)

    def play(self, turns, draw):
        for _ in range(turns):
            self._seq += 1
            for site, sums in enumerate(self._sums):
                sums += [(draw(site, (self._rewards, 2)) ** power).sum(0) for power in range(3)]
                means = sums[1] / sums[0]
                variances = np.maximum(sums[2] / sums[0] - means**2, 0).tolist()
                self._replica.clock.now += 1 / len(self._sums)
                self._replica.sync(f"s{site}", report(self._seq, sums[0].tolist(), means.tolist(), variances=variances))
        return [(event["arm"], event.get("site")) for event in self._replica.events("arm_failing")]

    def at_rates(self, rates):
        return lambda site, shape: (self.luck.random(shape) < rates(site)) * 1.0


def test_an_arm_fails_at_one_site_then_at_all_and_comes_back(replica):
    replica.create(reward={"kind": "binary"})
    fleet, usual = Fleet(replica, 4, 30), lambda site: [0.97, 0.9] if site else [0.6, 0.5]
    assert fleet.play(30, fleet.at_rates(usual)) == []
    assert fleet.play(3, fleet.at_rates(lambda site: [0, 0.9] if site == 2 else usual(site))) == [("a", "s2")]
    assert fleet.play(3, fleet.at_rates(lambda site: [0, usual(site)[1]])) == [("a", "s2"), ("a", None)]
    for change in ("pause_arms", "resume_arms"):
        replica.revise(**{change: ["a"]})
        warnings = replica.status()["warnings"]
    assert "at 4 sites" in warnings[0]
    fleet.play(3, fleet.at_rates(usual))
    assert not any("failing" in warning for warning in replica.status()["warnings"])


def test_sites_with_too_few_rewards_each_raise_the_alarm_together(replica):
    replica.create(reward={"kind": "binary"})
    fleet = Fleet(replica, 60, 1)
    assert fleet.play(10, fleet.at_rates(lambda site: [0.95, 0.95])) == []
    assert fleet.play(2, fleet.at_rates(lambda site: [0.95, 0.1])) == [("b", None)]


def test_a_quiet_night_and_a_rare_slow_request_raise_no_alarm_but_a_slowdown_does(replica, new_replica):
    replica.create(reward={"goal": "min", "min": 0})
    fleet = Fleet(replica, 2, 20)

    def latency(factor):
        return lambda site, shape: (
            fleet.luck.lognormal(4, 0.5, shape) * np.where(fleet.luck.random(shape) < 0.001, 30, factor)
        )

    for factor in (1, 1.3, 1, 0.7):
        assert fleet.play(40, latency(factor)) == []
    assert fleet.play(10, latency(np.array([1, 8])))[-1] == ("b", None)


@pytest.mark.parametrize("retry", [None, 200])
def test_the_simulator_tries_an_arm_again(retry):
    source = {"kind": "bernoulli", "means": [0.5, 0.9], "metrics": {"slow": [0.0, 0.5]}}
    keys = {"arms": 2, "agents": 2, "horizon": 3000, "sync": {"mode": "live", "every": 50}, "source": source}
    result = simulate(keys | {"reward": {"kind": "binary"}, "metrics": {"slow": SLOW | {"retry": retry}}}, trials=2)
    assert (result.to_dict()["delivery"]["served"][1] > 400) == bool(retry)
