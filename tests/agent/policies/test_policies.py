"""The checks that every registered policy must pass, entry points included."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_agent.deciding.chooser import Chooser
from fedbandit_agent.learning.learner import Learner
from fedbandit_agent.learning.outcome import Outcome
from fedbandit_agent.policies import BUILT_IN, SIMULATOR_ONLY, make_policy, policy_names
from fedbandit_agent.rows import Rows
from fedbandit_lab.baselines import BASELINES
from fedbandit_lab.simulation.simulator import Simulation
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.sections import SyncSpec
from tests.support.plans import BINARY, REAL, UNEVEN, plan_of

networked = pytest.mark.parametrize("policy", policy_names())
every_policy = pytest.mark.parametrize("policy", [*policy_names(), *BASELINES])
modes = pytest.mark.parametrize("mode", ["lockstep", "live"])
rewards = pytest.mark.parametrize("kind", [REAL, BINARY], ids=["real", "binary"])


def plan_for(policy, mode="lockstep", **keys):
    """A plan that syncs every 5 rounds, and declares whatever extras the policy shares."""
    plan = plan_of(policy, sync={"mode": mode, "every": 5}, **keys)
    if policy not in BASELINES:
        shared = make_policy(plan.spec).extras(learner_of(plan).situation)
        sync = SyncSpec(mode=mode, every=5, extras=dict.fromkeys(shared, "sum"))
        plan = type(plan)(plan.spec.model_copy(update={"sync": sync}), plan.source, metered=False)
    return plan


def learner_of(plan, trials=(0,), positions=None):
    return Learner(plan.spec, make_policy(plan.spec), Rows.of(plan.spec, trials, positions))


def weights_of(learner, t, pending=(0, 0, 0, 0), allowed=None):
    if allowed is not None:
        learner.situation.allowed = allowed
    return Chooser(learner).choose(range(t, t + 1), 0.0, pending)[1].weights


def test_the_suite_covers_every_name():
    assert set(BUILT_IN) <= set(policy_names()) and set(SIMULATOR_ONLY) == set(BASELINES)


@pytest.mark.parametrize("policy", [name for name in (*policy_names(), *BASELINES) if name != "fixed"])
@rewards
def test_it_learns_the_best_arm(policy, kind):
    result = simulate(plan_for(policy, horizon=800, **kind), range(6))
    half = result.regrets[:, result.rounds.index(400)].mean()
    at_random = 0.375 if kind is BINARY else 0.55
    assert result.regrets[:, -1].mean() - half < 0.4 * at_random * 3 * 400
    assert sum(v["leader"] == best for v, best in zip(result.verdicts, result.true_best, strict=True)) >= 5


@every_policy
def test_minimising_mirrors_maximising(policy):
    def trace(sign, goal):
        source = {"kind": "gaussian", "means": [sign * mean for mean in (-5, -2, -9, -4)], "noise": 0}
        return simulate(plan_for(policy, source=source, reward={"goal": goal, "sigma": 1}), range(1), True).trace

    high, low = trace(1, "max"), trace(-1, "min")
    assert (high["arm"] == low["arm"]).all() and (high["reward"] == -low["reward"]).all()
    assert np.bincount(high["arm"]).argmax() == 1


@every_policy
def test_the_seed_decides_the_trace(policy):
    first, again, other = (simulate(plan_for(policy, seed=seed), range(1), True).trace for seed in (1, 1, 2))
    assert first.tobytes() == again.tobytes() != other.tobytes()


@every_policy
@pytest.mark.parametrize("sizes", [{"arms": 1}, {"agents": 1}, {"horizon": 1}], ids=str)
def test_the_smallest_experiments_work(policy, sizes):
    plan = plan_for(policy, **sizes, source={"kind": "gaussian", "means": [0.5] * sizes.get("arms", 4)})
    result = simulate(plan, range(2))
    assert (result.regrets == 0).all() and (result.decisions >= plan.spec.horizon * len(plan.spec.agents)).all()


@every_policy
def test_an_unknown_setting_is_refused(policy):
    with pytest.raises(InputError, match="unknown key 'scael'"):
        plan_of({"name": policy, "scael": 1}).policy()


@every_policy
@modes
@rewards
def test_a_trial_is_the_same_alone_and_among_many(policy, mode, kind):
    """Alone, its arrays are laid out along the arms; among many, along the trials."""
    plan = plan_for(policy, mode, horizon=120, **kind)
    alone, many = simulate(plan, range(3, 4), True), simulate(plan, range(3, 12), True)
    assert alone.trace.tobytes() == many.trace.tobytes()
    assert (alone.regrets[0] == many.regrets[0]).all() and alone.verdicts[0] == many.verdicts[0]


@networked
@modes
def test_gaps_observes_and_allowed_bind(policy, mode):
    trace = simulate(plan_for(policy, mode, agents=UNEVEN), range(1), True).trace
    first, second, third = (trace[trace["agent"] == agent] for agent in range(3))
    assert second["t"][second["t"] > 0].tolist() == list(range(3, 201, 3))
    assert (np.isnan(first["reward"]) == (first["arm"] > 1)).all()
    assert {2} <= set(third["arm"].tolist()) <= {0, 2, 3}  # never 1, the best


@networked
def test_fresh_arms_are_equally_likely(policy):
    arms = Chooser(learner_of(plan_for(policy), range(1000))).choose(range(1, 2), 0.0, [0] * 4)[0]
    assert np.bincount(arms.ravel()) == pytest.approx([750] * 4, abs=100)  # four standard deviations


@networked
def test_it_reads_without_changing_and_keeps_rows_apart(policy):
    plan = plan_for(policy, agents=UNEVEN, horizon=64)
    simulation = Simulation(plan.spec, make_policy(plan.spec), plan.source, range(9), samples=())
    simulation.run()
    many = simulation.cohorts[0].learner
    before = many.tally.map(np.copy), many.situation.sent.map(np.copy)
    weights = weights_of(many, 65)
    np.testing.assert_equal([[*tally] for tally in before], [[*many.tally], [*many.situation.sent]])

    one, view = learner_of(plan, [4], [0]), many.situation.view
    one.replace_statistics({"tally": before[0][4:5].map(np.copy)}, None)
    one.situation.decisions = many.situation.decisions[4:5]
    one.situation.state = {name: values[4:5] for name, values in many.situation.state.items()}
    fields, extras = ({name: a[4, 0] for name, a in arrays.items()} for arrays in (view.fields, view.extras))
    one.take_view(type(view)(view.agents, fields, extras), before[1][4:5])
    assert (weights_of(one, 65)[0] == weights[4]).all()


@networked
@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    pulls=st.lists(st.tuples(st.integers(0, 3), st.floats(-1e12, 1e12)), max_size=12),
    allowed=st.lists(st.booleans(), min_size=4, max_size=4).filter(any),
    pending=st.lists(st.integers(0, 1000), min_size=4, max_size=4),
)
def test_any_history_gives_a_chance_to_allowed_arms_only(policy, pulls, allowed, pending):
    learner = learner_of(plan_for(policy), positions=[0])
    for arm, reward in pulls:
        learner.learn(Outcome(arm, reward, 0))
    weights = weights_of(learner, len(pulls) + sum(pending) + 1, pending, np.array([[allowed]]))[0, 0]
    assert np.isfinite(weights).all() and (weights >= 0).all() and weights.sum() > 0
    assert not weights[~np.array(allowed)].any()
