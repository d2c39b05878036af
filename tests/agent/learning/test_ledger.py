"""Windows, keys and repeats, on a clock that the test sets."""

import heapq
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.revisions import Change, revise
from tests.support.desks import Bench


def test_a_key_keeps_its_decision_for_one_window_that_never_slides():
    bench = Bench(reward={"window": 10})
    first = bench.decide("u")
    for _ in range(3):
        bench.wait(3)
        assert bench.decide("u") == first
    assert bench.desk.t == 1
    bench.wait(2)
    assert bench.decide("u").id != first.id
    assert bench.reward(first.id) == "expired" and bench.reward(key="u") == "accepted"


def test_the_first_reward_stands_and_a_repeat_is_known_for_one_more_window():
    bench = Bench(reward={"window": 10})
    decision = bench.decide("u")
    assert [bench.reward(decision.id, 3), bench.reward(key="u", value=5)] == ["accepted", "duplicate"]
    bench.wait(19)
    assert bench.reward(key="u") == "duplicate"
    bench.wait(2)
    assert [bench.reward(key="u"), bench.reward(decision.id)] == ["unknown", "expired"]
    assert sum(bench.counts) == 1 and sum(bench.sums) == 3


@pytest.mark.parametrize("made_up", ["", "x", "0", "{}1", "{}-1", "{}", "{}0x", "{}" + "9" * 5000, "f" * 16 + "-0"])
def test_an_id_that_was_never_given_is_unknown(made_up):
    bench = Bench()
    assert bench.reward(made_up.format(bench.decide().id[:-1])) == "unknown"


def test_a_rewards_time_selects_the_decision_while_grace_holds_it_open():
    bench = Bench(reward={"window": 10, "grace": 30})
    start, first = bench.now, bench.decide("u", ["a"])
    bench.wait(20)
    bench.decide("u", ["b"])
    times = [start - 5, start + 15, start + 5, start + 5]
    assert [bench.reward(key="u", time=time) for time in times] == ["unknown", "expired", "accepted", "duplicate"]
    assert bench.counts == [1, 0, 0, 0] and bench.reward(first.id) == "duplicate"
    assert bench.reward(key="u", time=bench.now // 1) == "accepted"  # cut to whole seconds, it precedes its decision
    assert bench.counts == [1, 1, 0, 0]


def test_no_window_closes_until_the_feeds_have_caught_up():
    bench = Bench(reward={"window": 10, "default": 0})
    bench.decide("u"), bench.decide("v")
    bench.desk.lagging("feed", True)
    bench.wait(1000)
    assert sum(bench.counts) == 0 and bench.reward(key="u") == "accepted"
    bench.desk.lagging("feed", False)
    bench.wait(0)
    assert (sum(bench.counts), sum(bench.sums)) == (2, 1)


def test_allowed_and_arms_bind_floors_keys_and_a_finished_experiment():
    agents = [{"name": "x", "allowed": ["a", "b", "c"], "observes": ["a", "b"]}, "y"]
    bench = Bench(agents=agents, policy={"floor": 0.2})
    assert {bench.decide().arm for _ in range(300)} == {"a", "b", "c"}
    assert {bench.decide(arms=["b", "d"]).arm for _ in range(50)} == {"b"}
    kept = bench.decide("u", ["a"])
    assert bench.decide("u", ["b"]).arm == "b" and bench.decide("u", ["a", "c"]) == kept
    assert bench.reward(bench.decide(arms=["c"]).id) == "ignored"
    for arms in (["d"], [], ["e"], "a"):
        with pytest.raises(InputError):
            bench.decide(arms=arms)
    bench.brief(revise(bench.spec, Change(retire_arms=["a"], finish="b")))
    assert {(d.arm, d.probability) for d in (bench.decide() for _ in range(50))} == {("b", 1.0)}
    assert bench.decide(arms=["a", "c"]).arm == "c" and bench.decide("u").arm == "b"


def test_at_the_cap_the_oldest_windows_close_early_and_are_counted(tmp_path):
    bench = Bench(tmp_path, max_open=640, reward={"default": 0})
    first, sizes = bench.decide("first"), []
    for i in range(1, 20_000):
        bench.decide(f"user-{i:06}")
        if i % 100 == 0:
            bench.desk.save()
            sizes.append(bench.desk.setup.state.path.stat().st_size)
    ledger = bench.desk.ledger
    assert len(ledger.arms) <= 800 and sum(ledger.pending) <= 640 and sizes[-1] <= 1.2 * sizes[20]
    assert ledger.counts["early"] == sum(bench.counts) == 20_000 - sum(ledger.pending)
    assert [bench.reward(first.id), bench.reward(key="first")] == ["expired", "unknown"]
    bench.close()


@pytest.mark.parametrize("seed", range(3))
def test_with_a_default_slow_clicks_are_at_no_disadvantage(seed):
    """The better arm's clicks take 50 times as long. Estimates must lie within four standard errors at every look."""
    rates, delays, rng, clicks = {"quick": 0.2, "slow": 0.3}, {"quick": 1, "slow": 50}, random.Random(seed), []
    bench = Bench(
        arms=list(rates), seed=seed, policy={"floor": 0.1}, reward={"kind": "binary", "default": 0, "window": 60}
    )
    for second in range(400):
        for _ in range(50):
            if rng.random() < rates[(decision := bench.decide()).arm]:
                heapq.heappush(clicks, (bench.now + delays[decision.arm], decision.id))
        bench.wait(1)
        while clicks and clicks[0][0] <= bench.now:
            assert bench.reward(heapq.heappop(clicks)[1]) == "accepted"
        assert second > 58 or sum(bench.counts) == 0
        for rate, count, total in zip(rates.values(), bench.counts, bench.sums, strict=True):
            assert abs(total - rate * count) <= 4 * (rate * (1 - rate) * count) ** 0.5
    assert bench.counts[1] > 2 * bench.counts[0]


STEPS = st.one_of(
    st.tuples(st.just("decide"), st.sampled_from([None, "u", "v"])),
    st.tuples(st.just("reward"), st.integers(0, 30)),
    st.tuples(st.just("wait"), st.sampled_from([1, 4, 11])),
    st.tuples(st.just("restart"), st.none()),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(STEPS, min_size=10, max_size=40), st.sampled_from([None, 0.0]))
def test_the_tally_is_that_of_a_plain_list_of_decisions_across_restarts(steps, default):
    with tempfile.TemporaryDirectory() as folder:
        bench, made = Bench(Path(folder), reward={"window": 9.5, "default": default}), {}
        for step, argument in steps:
            if step == "decide":
                same = [i for i, d in made.items() if argument and d["key"] == argument and bench.now - d["at"] < 9.5]
                decision = bench.decide(argument)
                assert [decision.id] == same if same else decision.id not in made
                made.setdefault(decision.id, {"key": argument, "at": bench.now, "arm": decision.arm, "value": None})
            elif step == "reward" and made:
                chosen = made[decision_id := list(made)[argument % len(made)]]
                fresh = chosen["value"] is None and bench.now - chosen["at"] < 9.5
                assert (bench.reward(decision_id, argument) == "accepted") == fresh
                chosen["value"] = argument if fresh else chosen["value"]
            elif step == "wait":
                bench.wait(argument)
            elif step == "restart":
                bench.desk.save()
                bench.restart()
            ripe = [
                d for d in made.values() if (d["value"] is not None if default is None else bench.now - d["at"] > 9.5)
            ]
            assert bench.counts == [sum(d["arm"] == arm for d in ripe) for arm in "abcd"]
            assert bench.sums == pytest.approx(
                [sum(d["value"] or 0 for d in ripe if d["arm"] == arm) for arm in "abcd"]
            )
            waiting = [d for d in made.values() if bench.now - d["at"] < 9.5 and not any(d is r for r in ripe)]
            assert sum(bench.desk.ledger.pending) == len(waiting)
        bench.close()
