"""Sites of many agents, and agents that have gone."""

import numpy as np
import pytest

from fedbandit_server.operations import tables
from tests.support.reports import ReportingSite, in_turns
from tests.support.services import report

BINARY = {"kind": "binary"}


def test_agents_of_one_site_count_as_one(replica, new_replica):
    replica.create(objective="sites")
    for pod in range(3):
        view = replica.sync(f"eu-{pod}", report(1, (100, 100), (0.8 + pod / 10, 0.5), site="eu"))
    assert view["statistics"]["site"]["counts"] == [300, 300]
    view = replica.sync("us", report(1, (100, 100), (0.1, 0.4), fields=["estimates"]))
    assert view["estimates"] == pytest.approx([0.5, 0.45]) and view["agents"] == 2 and "statistics" not in view
    status = new_replica().status()
    assert status["view"]["estimates"] == pytest.approx([0.5, 0.45])
    assert [(s["name"], s["agent_count"], s["decisions"]) for s in status["sites"]] == [("eu", 3, 600)]
    assert [agent["site"] for agent in status["agents"]] == ["eu", "eu", "eu", "us"]
    assert replica.call("e", tables.sites, 10, 0, 10, 0)["counts"] == [[300, 300], [100, 100]]

    replica.revise(fold_agents=["eu-0", "eu-1"])
    assert replica.status()["view"]["estimates"] == pytest.approx([0.5, 0.45])
    assert replica.sync("eu-3", report(1, (0, 0), (None, None), site="eu"))["statistics"]["site"]["counts"] == [
        300,
        300,
    ]
    replica.revise(admit_agents=["eu-0"])
    assert replica.status()["view"]["estimates"] == pytest.approx([0.5, 0.45])
    replica.revise(remove_agents=["eu"])
    assert replica.status()["view"]["counts"] == [100, 100]


@pytest.mark.parametrize("extras", [{}, {"x": "max"}])
def test_a_running_view_of_many_sites_is_the_exact_one(replica, extras):
    replica.create(objective="sites", sync={"extras": extras})
    luck, counts, fields = np.random.default_rng(0), np.zeros((250, 2)), ["estimates", "noise", "counts", "means"]
    for seq in range(1, 700):
        agent = seq - 1 if seq <= 250 else int(luck.integers(250))
        counts[agent] += luck.integers(1, 50, 2)
        site = f"site-{luck.integers(9) if luck.random() < 0.02 else agent % 7}"  # Now and then one moves.
        keys = {"variances": luck.random(2).tolist(), "site": site, "fields": fields}
        keys |= {"extras": {"x": luck.random(2).tolist()}} if extras else {}
        view = replica.sync(str(agent), report(seq, counts[agent].tolist(), (1e6 + luck.random(2)).tolist(), **keys))
    exact = replica.status()["view"]
    assert (view["agents"], view.get("extras")) == (exact["agents"], exact.get("extras"))
    for name in fields:
        assert view[name] == pytest.approx(exact[name], rel=1e-9)


@pytest.mark.parametrize("half_life", ["auto", "never"])
def test_a_new_pod_starts_with_what_its_site_knows(replica, half_life):
    replica.create(objective="personal", reward=BINARY | {"half_life": half_life})
    rates = {"eu": {"a": 0.45, "b": 0.6}, "us": {"a": 0.9, "b": 0.7}, "ap": {"a": 0.9, "b": 0.7}}
    pods = [(ReportingSite(replica, f"{site}-{i}", site=site), site) for site in rates for i in (0, 1)]
    for _ in range(10):
        for pod, site in pods:
            pod.play(200, pod.at_rates(rates[site]), syncs=1)

    def first_share_of_b(name, site):
        (pod := ReportingSite(replica, name, site=site)).sync()
        return np.mean([pod.decide().arm == "b" for _ in range(100)])

    assert first_share_of_b("eu-2", "eu") > 0.85 and first_share_of_b("us-2", "us") < 0.15
    assert first_share_of_b("stranger", None) < 0.6
    assert {"eu": "b", "us": "a", "ap": "a"}.items() <= replica.status()["site_leaders"].items()


def test_pods_leave_an_arm_that_is_dead_at_their_site_together(replica):
    replica.create(objective="personal", reward=BINARY)
    pods = [ReportingSite(replica, f"{site}-{i}", site=site) for site in ("eu", "us", "ap") for i in (0, 1)]
    list(in_turns(replica, pods, 10, 200, {"a": 0.97, "b": 0.85}))
    for _ in range(3):
        pods[0].play(20, pods[0].at_rates({"a": 0, "b": 0.85}), syncs=1)
    pods[1].sync(), pods[2].sync()
    assert np.mean([pods[1].decide().arm == "a" for _ in range(100)]) < 0.1
    assert np.mean([pods[2].decide().arm == "a" for _ in range(100)]) > 0.5


@pytest.mark.parametrize("site", [None, "eu"])
def test_an_arm_that_is_added_after_pods_were_replaced_can_win(replica, site):
    replica.create(reward=BINARY, sync={"interval": 5})
    old = [ReportingSite(replica, f"old-{i}", site=site) for i in range(3)]
    list(in_turns(replica, old, 5, 200, {"a": 0.3, "b": 0.2}))
    replica.revise(add_arms=["c"])
    new = [ReportingSite(replica, f"new-{i}", site=site) for i in range(3)]
    *_, status = in_turns(replica, new, 9, 200, {"a": 0.3, "b": 0.2, "c": 0.7})
    assert (status["winner"], sum(status["view"]["counts"])) == ("c", 8400)
    assert (status["stopping"]["text"] == "Safe to stop") == (site is not None)
    *_, status = in_turns(replica, old + new, 3, 200, {"a": 0.3, "b": 0.2, "c": 0.7})
    assert (status["winner"], status["absent_count"], sum(status["view"]["counts"])) == ("c", 0, 12_000)


def test_a_site_that_is_still_there_is_waited_for_also_after_the_server_was_away(replica):
    replica.create(reward=BINARY, sync={"interval": 5})
    picky, other = ReportingSite(replica, "picky"), ReportingSite(replica, "other")
    for _ in range(5):
        replica.clock.now += 10
        picky.play(300, picky.at_rates({"a": 0.2}), arms=["a"], syncs=1)
        other.play(300, other.at_rates({"a": 0.2, "b": 0.8}), syncs=1)
    replica.clock.now += 1000
    other.sync()
    assert (status := replica.status())["winner"] is None and "'picky'" in status["message"]
