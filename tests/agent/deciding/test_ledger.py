"""Windows, keys and repeats, on a clock that the test sets."""

import heapq
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_agent.rewards import Reward
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.revisions import Change, revise
from tests.support.inboxes import make_feed
from tests.support.sites import OfflineSite


def test_a_key_keeps_its_decision_for_one_window_that_never_slides():
    site = OfflineSite(reward={"window": 10})
    first = site.decide("u")
    for _ in range(3):
        site.wait(3)
        assert site.decide("u") == first
    assert site.experiment.decider.decided == 1
    site.wait(2)
    assert site.decide("u").id != first.id
    assert site.reward(first.id) == "expired" and site.reward(key="u") == "accepted"


def test_the_first_reward_stands_and_a_repeat_is_known_for_one_more_window():
    site = OfflineSite(reward={"window": 10})
    decision = site.decide("u")
    assert [site.reward(decision.id, 3), site.reward(key="u", value=5)] == ["accepted", "duplicate"]
    site.wait(19)
    assert site.reward(key="u") == "duplicate"
    site.wait(2)
    assert [site.reward(key="u"), site.reward(decision.id)] == ["unknown", "expired"]
    assert sum(site.counts) == 1 and sum(site.sums) == 3


@pytest.mark.parametrize("made_up", ["", "x", "0", "{}1", "{}-1", "{}", "{}0x", "{}" + "9" * 5000, "f" * 16 + "-0"])
def test_an_id_that_was_never_given_is_unknown(made_up):
    site = OfflineSite()
    assert site.reward(made_up.format(site.decide().id[:-1])) == "unknown"


def test_a_rewards_time_selects_the_decision_while_grace_holds_it_open():
    site = OfflineSite(reward={"window": 10, "grace": 30})
    start, first = site.now, site.decide("u", ["a"])
    site.wait(25)
    site.decide("u", ["b"])
    times = [start - 11, start + 12, start + 5, start + 5]
    assert [site.reward(key="u", time=time) for time in times] == ["unknown", "expired", "accepted", "duplicate"]
    assert site.counts == [1, 0, 0, 0] and site.reward(first.id) == "duplicate"
    assert site.reward(key="u", time=site.now // 1) == "accepted"  # cut to whole seconds, it precedes its decision
    assert site.counts == [1, 1, 0, 0]


def test_a_window_closes_only_once_the_feeds_have_covered_its_end(tmp_path):
    feed = make_feed({"kind": "jsonl", "path": "f"}, tmp_path)
    site = OfflineSite(reward={"window": 10, "default": 0}, feeds=[feed])
    site.decide("u"), site.decide("v")
    site.site.feeds.heard_until["f"] = site.now + 9
    site.wait(1000)
    assert sum(site.counts) == 0 and site.reward(key="v") == "expired"
    assert site.site.reward_from_feed("f", [Reward(None, "u", 1.0)], None) == ["accepted"]
    site.site.feeds.heard_until["f"] = site.now
    site.wait(0)
    assert (sum(site.counts), sum(site.sums)) == (2, 1)


@pytest.mark.parametrize("restart", [False, True])
def test_a_wall_clock_that_is_set_wrong_and_right_again_moves_no_window(restart, tmp_path):
    site = OfflineSite(tmp_path, reward={"window": 10, "default": 0})
    site.decide("before")
    site.skew = 86_400
    site.decide("during")
    site.wait(1)
    assert site.reward(key="during", time=site.now + site.skew) == "accepted" and sum(site.counts) == 0
    site.save()
    site.skew = 0
    if restart:
        site.restart()
    site.decide("after")
    assert site.reward(key="before", time=site.now) == "accepted"
    site.wait(11)
    assert (sum(site.counts), sum(site.sums)) == (3, 2)
    site.close()


def test_allowed_and_arms_bind_floors_keys_and_a_finished_experiment():
    agents = [{"name": "x", "allowed": ["a", "b", "c"], "observes": ["a", "b"]}, "y"]
    site = OfflineSite(agents=agents, policy={"floor": 0.2})
    assert {site.decide().arm for _ in range(300)} == {"a", "b", "c"}
    assert {site.decide(arms=["b", "d"]).arm for _ in range(50)} == {"b"}
    kept = site.decide("u", ["a"])
    assert site.decide("u", ["b"]).arm == "b" and site.decide("u", ["a", "c"]) == kept
    assert site.reward(site.decide(arms=["c"]).id) == "ignored"
    for arms in (["d"], [], ["e"], "a"):
        with pytest.raises(InputError):
            site.decide(arms=arms)
    site.brief(revise(site.spec, Change(retire_arms=["a"], finish="b")))
    assert {(d.arm, d.probability) for d in (site.decide() for _ in range(50))} == {("b", 1.0)}
    assert site.decide(arms=["a", "c"]).arm == "c" and site.decide("u").arm == "b"


def test_with_no_state_the_oldest_windows_close_early_at_the_cap_and_are_counted():
    site = OfflineSite(max_open=640, reward={"default": 0})
    first = site.decide("first")
    for i in range(1, 20_000):
        site.decide(f"user-{i:06}")
    ledger = site.experiment.ledger
    assert ledger.records.end - ledger.records.first <= 800 and sum(ledger.pending) <= 640
    assert ledger.counts["early"] == sum(site.counts) == 20_000 - sum(ledger.pending)
    assert [site.reward(first.id), site.reward(key="first")] == ["expired", "unknown"]


@pytest.mark.parametrize("seed", range(4))
def test_with_state_a_cap_changes_nothing_but_what_is_in_memory(seed, tmp_path):
    """Keys return, rewards and metrics come by id and by key, and the site crashes after some of its saves."""
    keys = {
        "reward": {"default": 0, "window": 100, "combine": "sum"},
        "metrics": {"m": {}},
        "policy": {"name": "fixed"},
    }
    keys |= {"sticky": 300} if seed % 2 else {}

    def history(max_open):
        site, luck = OfflineSite(tmp_path / str(max_open), max_open=max_open, **keys), random.Random(seed)
        made, seen = [], []
        for step in range(4000):
            site.wait(0.1)
            made.append(site.decide(str(luck.randrange(2000))))
            old = {"id": luck.choice(made[-1500:]).id} if step % 2 else {"key": str(luck.randrange(2000))}
            seen += made[-1].arm, site.reward(**old, metric=luck.choice([None, "m"]), event=str(luck.randrange(2)))
            if luck.random() < 0.002:
                site.save()
                site.restart()
        records = site.experiment.ledger.records
        in_memory = records.end - records.first_in_memory
        site.wait(1000)
        assert not site.experiment.ledger.counts["early"]
        site.close()
        return (seen, site.counts, site.sums), in_memory

    (capped, few), (whole, many) = history(64), history(250_000)
    assert capped == whole and few <= 64 < 500 < many and {"accepted", "duplicate", "expired"} < {*whole[0]}


@pytest.mark.parametrize("seed", range(3))
def test_with_a_default_slow_clicks_are_at_no_disadvantage(seed):
    """The better arm's clicks take 50 times as long. Estimates must lie within four standard errors at every look."""
    rates, delays, rng, clicks = {"quick": 0.2, "slow": 0.3}, {"quick": 1, "slow": 50}, random.Random(seed), []
    site = OfflineSite(
        arms=list(rates), seed=seed, policy={"floor": 0.1}, reward={"kind": "binary", "default": 0, "window": 60}
    )
    for second in range(400):
        for _ in range(50):
            if rng.random() < rates[(decision := site.decide()).arm]:
                heapq.heappush(clicks, (site.now + delays[decision.arm], decision.id))
        site.wait(1)
        while clicks and clicks[0][0] <= site.now:
            assert site.reward(heapq.heappop(clicks)[1]) == "accepted"
        assert second > 58 or sum(site.counts) == 0
        for rate, count, total in zip(rates.values(), site.counts, site.sums, strict=True):
            assert abs(total - rate * count) <= 4 * (rate * (1 - rate) * count) ** 0.5
    assert site.counts[1] > 2 * site.counts[0]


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
        site, made = OfflineSite(Path(folder), reward={"window": 9.5, "default": default}), {}
        for step, argument in steps:
            if step == "decide":
                same = [i for i, d in made.items() if argument and d["key"] == argument and site.now - d["at"] < 9.5]
                decision = site.decide(argument)
                assert [decision.id] == same if same else decision.id not in made
                made.setdefault(decision.id, {"key": argument, "at": site.now, "arm": decision.arm, "value": None})
            elif step == "reward" and made:
                chosen = made[decision_id := list(made)[argument % len(made)]]
                fresh = chosen["value"] is None and site.now - chosen["at"] < 9.5
                assert (site.reward(decision_id, argument) == "accepted") == fresh
                chosen["value"] = argument if fresh else chosen["value"]
            elif step == "wait":
                site.wait(argument)
            elif step == "restart":
                site.save()
                site.restart()
            closed = [
                d for d in made.values() if (d["value"] is not None if default is None else site.now - d["at"] > 9.5)
            ]
            assert site.counts == [sum(d["arm"] == arm for d in closed) for arm in "abcd"]
            assert site.sums == pytest.approx(
                [sum(d["value"] or 0 for d in closed if d["arm"] == arm) for arm in "abcd"]
            )
            waiting = [d for d in made.values() if site.now - d["at"] < 9.5 and not any(d is r for r in closed)]
            assert sum(site.experiment.ledger.pending) == len(waiting)
        site.close()
