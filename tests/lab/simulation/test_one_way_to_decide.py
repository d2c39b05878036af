"""The same seeded rewards, on time or late, make `Agent.decide` and the simulator choose the same arms."""

import heapq
import math
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedbandit import Agent
from fedbandit_agent.randomness import Stream
from fedbandit_agent.rows import Rows
from fedbandit_agent.site import site
from fedbandit_agent.site.clock import SiteClock
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.schedule import next_sync
from tests.support.plans import BINARY, REAL, plan_of
from tests.support.thompson_cases import varied

CASES = {
    "on time": (BINARY, None, {}, 1),
    "late": (BINARY, 8, {}, 1),
    "late, and a third too late": (REAL, 20, {"window": 15, "grace": 5.5}, 1),
    "late, with a default": (BINARY, 20, {"window": 30, "default": 0}, 1),
    "late, with min_batch": (BINARY, 8, {}, 7),
}


def late_plan(policy, kind, delay, reward, **keys):
    source = kind["source"] | ({} if delay is None else {"delay": delay})
    sync = {"mode": "live", "growth": 2}
    # A real server's reviews and a real agent's further syncs go by the clock, so nothing here may depend on them.
    plan = plan_of(policy, source=source, reward=kind.get("reward", {}) | reward, sync=sync, objective="sites", **keys)
    return (
        varied(
            plan, reward=plan.spec.reward.model_dump() | {"half_life": "never"}, policy=plan.spec.policy | {"floor": 0}
        )
        if policy == "thompson"
        else plan
    )


def play_for_real(plan, url, clock):
    """Each agent's arms, and then all of their counts. A round is one second on `clock`."""
    spec, rows, arms, arriving, due = plan.spec, Rows.of(plan.spec, [0]), [], [], 1
    rewards, delays = plan.source.open(spec, rows), Stream(spec.seed, [0], rows.names, "delay")
    with ExitStack() as running:
        agents = [running.enter_context(Agent(url, spec.name, name, min_batch=plan.min_batch)) for name in rows.names]
        assert all(agent.sync(60) for agent in agents)
        for t in range(1, spec.horizon + 1):
            # Rewards that arrive within one second are handed in oldest first, as the simulator has them.
            while arriving and arriving[0][0] <= t:
                _, _, i, clock.now, decision, value = heapq.heappop(arriving)
                agents[i].reward(decision, value)
            clock.now = t
            for i, agent in enumerate(agents):
                agent.status()  # which closes the windows that have run out
                decision = agent.decide()
                arms.append(spec.arm_index[decision.arm])
                value = rewards.pull(np.full((1, len(agents)), arms[-1]), t, None)[0, i]
                if rewards.mean_delay is None:
                    agent.reward(decision.id, value)
                else:
                    time = t - rewards.mean_delay * math.log1p(-delays.at(t)[0, i])
                    heapq.heappush(arriving, (math.ceil(time), t, i, time, decision.id, value))
                assert t < due or agent.sync(60)
            due = due if t < due else next_sync(spec.sync, t)
        return arms, sum(sum(agent.status()["counts"]) for agent in agents)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("policy", ["thompson", "feducb-ue", "aae-lcb"])
def test_agents_and_the_simulator_choose_alike(policy, case, shared_server, new_name, monkeypatch):
    *keys, min_batch = CASES[case]
    plan = replace(late_plan(policy, *keys, name=new_name(), agents=2, horizon=600), min_batch=min_batch)
    created = shared_server.http.put(f"/v1/experiments/{plan.spec.name}", json=plan.spec.document()).json()
    rows_of = Rows.of
    monkeypatch.setattr(Rows, "of", lambda *arguments: replace(rows_of(*arguments), salt=created["id"]))
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(site, "SiteClock", lambda: SiteClock(lambda: clock.now))
    # The background thread would close windows at whatever moment of the test's clock it happened to wake.
    monkeypatch.setattr("fedbandit_agent.site.upkeep.UPKEEP_SECONDS", 3600)

    arms, outcomes = play_for_real(plan, shared_server.url, clock)
    simulated = simulate(plan, range(3), trace=True)
    assert simulated.trace["arm"].tolist() == arms
    assert simulated.observations[0] == outcomes and (outcomes == len(arms)) == (case == "on time")


def test_a_window_and_a_default_have_their_known_effect():
    """With delays of mean 20 and a window of 20, a reward is in time with chance 1 - 1/e."""
    one_arm = BINARY | {"source": {"kind": "bernoulli", "means": [0.5]}}
    without, with_default = (
        simulate(late_plan("thompson", one_arm, 20, {"window": 20, "default": default}, arms=1, horizon=3000), range(4))
        for default in (None, 0)
    )
    in_time = 1 - 1 / math.e
    assert without.observations / without.decisions == pytest.approx([in_time] * 4, abs=0.025)
    assert without.verdicts[0]["estimates"] == pytest.approx([0.5], abs=0.025)
    assert with_default.observations.tolist() == [3 * (3000 - 21)] * 4
    assert with_default.verdicts[0]["estimates"] == pytest.approx([0.5 * in_time], abs=0.02)


def test_late_rewards_in_lockstep_are_refused_with_both_keys():
    with pytest.raises(InputError, match=r"source\.delay.*sync\.mode"):
        simulate(plan_of(source=REAL["source"] | {"delay": 5}), range(1))
