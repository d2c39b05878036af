"""Faults that users of other bandit and federation software have reported, each with its right value.

Those that concern arrival order, lost clients, restarts and lost replies are in the tests of `run` and of pulling.
"""

import math
from collections import Counter

import pytest

from fedbandit import Agent, InputError
from fedbandit_agent.policies import BUILT_IN
from tests.support.sites import OfflineSite

every_policy = pytest.mark.parametrize("policy", [{"name": name} for name in BUILT_IN], ids=list(BUILT_IN))


def teach(site, **rewards):
    for arm, value in rewards.items():
        site.reward(site.decide(arms=[arm]).id, value)


@every_policy
def test_fresh_arms_share_the_decisions_evenly(policy):
    site = OfflineSite(policy=policy)
    shares = Counter(site.decide().arm for _ in range(1000))
    assert all(195 <= shares[arm] <= 305 for arm in "abcd"), shares  # four standard deviations


@every_policy
def test_waiting_rewards_do_not_herd_on_one_arm(policy):
    site = OfflineSite(policy=policy)
    teach(site, a=0.50, b=0.51, c=0.52, d=0.53)
    shares = Counter(site.decide().arm for _ in range(1000))
    assert len(shares) == 4 and max(shares.values()) < 600, shares


@every_policy
def test_an_unseen_arm_is_tried(policy):
    site = OfflineSite(policy=policy, arms=["a", "b", "c"])
    for _ in range(20):
        teach(site, a=5, b=6)
    assert "c" in {site.decide().arm for _ in range(30)}


@pytest.mark.parametrize("policy", [{"name": name} for name in BUILT_IN if name != "fixed"])
@pytest.mark.parametrize(("goal", "best"), [("max", "b"), ("min", "c")])
def test_rewards_need_not_lie_between_0_and_1(policy, goal, best):
    site, means = OfflineSite(policy=policy, arms=["a", "b", "c"], reward={"goal": goal}), {"a": -5, "b": -2, "c": -9}
    for _ in range(300):
        decision = site.decide()
        site.reward(decision.id, means[decision.arm])
    assert site.tally.means.tolist() == [-5, -2, -9] and site.counts["abc".index(best)] > 250


def test_agents_and_experiments_have_different_repeatable_streams():
    def choices(**who):
        site = OfflineSite(seed=1, **who)
        return "".join(site.decide().arm for _ in range(40))

    assert len({choices(name=str(i)) for i in range(10)} | {choices(name="0", experiment_id="copy")}) == 11
    assert choices(name="3") == choices(name="3")


def test_the_probability_is_the_real_chance():
    """Weighted by one over its probability, each arm's decisions come to the number of all decisions."""
    site, weighted = OfflineSite(policy={"floor": 0.05}), Counter()
    for _ in range(20_000):
        decision = site.decide()
        weighted[decision.arm] += 1 / decision.probability
        site.reward(decision.id, "abcd".index(decision.arm))
    assert all(abs(weighted[arm] / 20_000 - 1) < 4 * math.sqrt(19 / 20_000) for arm in "abcd"), weighted


def test_nan_is_refused_and_an_unseen_arms_mean_is_null(shared_server, new_experiment):
    name = new_experiment()
    with Agent(shared_server.url, name, "x") as agent:
        for value in (1, math.nan, math.inf, 0):
            decision = agent.decide(arms=["a"])
            if math.isfinite(value):
                assert [agent.reward(decision.id, value) for _ in range(2)] == ["accepted", "duplicate"]
            else:
                with pytest.raises(InputError, match="finite"):
                    agent.reward(decision.id, value)
        assert agent.status()["means"] == [0.5, None, None, None]
    view = shared_server.http.get(f"/v1/experiments/{name}").json()["view"]
    assert (view["counts"], view["means"]) == ([2, 0, 0, 0], [0.5, None, None, None])


def test_rewards_out_of_order_go_to_their_own_arms():
    site = OfflineSite(reward={"window": 3})
    one, two, three = (site.decide(arms=[arm]) for arm in "abc")
    site.reward(three.id, 3)
    site.wait(1)
    site.reward(one.id, 1)
    site.wait(4)
    assert site.reward(two.id, 2) == "expired"
    assert (site.counts, site.sums) == ([1, 0, 1, 0], [1, 0, 3, 0])


@every_policy
def test_arms_can_be_added_and_retired(policy, shared_server, new_experiment, tmp_path):
    path = f"/v1/experiments/{(name := new_experiment(arms=['a', 'b', 'c'], policy=policy))}"
    with Agent(shared_server.url, name, "x", state=tmp_path) as agent:
        for arm in "abc" * 5:
            agent.reward(agent.decide(arms=[arm]).id, 1)
        late = agent.decide("u", ["b"])
        shared_server.http.post(f"{path}/revisions", json={"add_arms": ["d"], "retire_arms": ["b"]}).raise_for_status()
        assert agent.sync()
    with Agent(shared_server.url, name, "x", state=tmp_path) as agent:
        assert agent.reward(late.id, 100) == "accepted" and agent.sync()
        chosen = {agent.decide("u").arm, *(agent.decide().arm for _ in range(100))}
    assert "d" in chosen and "b" not in chosen
    status = shared_server.http.get(path).json()
    assert status["view"]["counts"] == [5, 6, 5, 0] and status["leader"] != "b"
