"""What other policies would have earned on a log."""

import json

import numpy as np
import pandas
import pytest
from estimators.bandits import ips, snips

from fedbandit import InputError, Policy, evaluate
from tests.support.commands import fedbandit, write_file
from tests.support.logs import LOGS, coverage, long_tail, rare_choices
from tests.support.needs import shared_data

SMALL = pandas.DataFrame({"arm": list("aabb"), "reward": [1, 0, 1, 1], "probability": [0.25, 0.5, 0.5, 1]})


def random_log(rates, rows, sites=1):
    random = np.random.default_rng(0)
    site, arm = random.integers(sites, size=rows), random.integers(np.shape(rates)[-1], size=rows)
    rates = np.broadcast_to(rates, (sites, np.shape(rates)[-1]))
    return pandas.DataFrame({"site": site, "arm": arm, "reward": 1 * (random.random(rows) < rates[site, arm])})


def test_a_small_log_gives_the_figures_worked_by_hand():
    found = evaluate(SMALL)
    assert (found.rows, found.logged, list(found)) == (4, 0.75, ["uniform", "always:a", "always:b"])
    uniform, always = found["uniform"], found["always:a"]  # their weights are 2, 1, 1, 1/2 and 4, 2, 0, 0
    assert (uniform.ips, uniform.snips, uniform.effective_rows) == pytest.approx((3.5 / 4, 3.5 / 4.5, 4.5**2 / 6.25))
    assert (always.ips, always.snips, always.effective_rows) == pytest.approx((1, 4 / 6, 36 / 20))
    assert "cannot tell" in found.message and all("cannot tell" in each.warning for each in found.policies)


def test_the_estimates_are_those_of_vw_estimators():
    arms, rewards, probabilities, _ = long_tail(np.random.default_rng(0), 2000)
    ours = evaluate(pandas.DataFrame({"arm": arms, "reward": rewards, "probability": probabilities}))["uniform"]
    for theirs, value in ((ips.Estimator(), ours.ips), (snips.Estimator(), ours.snips)):
        for probability, reward in zip(probabilities, rewards, strict=True):
            theirs.add_example(probability, reward, 0.25)
        assert value == pytest.approx(theirs.get(), rel=1e-12)


def test_the_open_bandit_log_gives_the_published_estimators_figures(tmp_path):
    columns = {"site": "position", "arm": "item_id", "reward": "click", "probability": "propensity_score"}
    source = {"kind": "table", "path": str(shared_data("obd_bts_men.csv"))} | columns
    found = json.loads(fedbandit("evaluate", write_file(tmp_path / "e.toml", name="e", source=source), "--json").stdout)
    uniform = found["policies"][0]
    assert (found["rows"], found["logged"], len(found["policies"])) == (10_000, 0.0069, 36)
    assert (uniform["ips"], uniform["snips"]) == pytest.approx((0.00300862632726, 0.00318942316228), abs=1e-13)
    assert round(uniform["effective_rows"]) == 656 and uniform["low"] < 0.0046 < uniform["high"] < 0.21


@pytest.mark.parametrize("log", LOGS)
def test_intervals_cover_the_truth_under_heavy_weights(log):
    found = coverage(log, trials=40, rows=1000)
    assert all(ours >= 0.95 and width < 0.9 for ours, _, width in found.values())
    assert log is not rare_choices or found["always:0"][1] < 0.5  # so these weights do break a Gaussian interval


def test_a_plain_ab_test_gets_narrow_intervals_from_rows_or_from_counts():
    log = random_log([0.02, 0.05], 20_000).drop(columns="site")
    counted = log.groupby("arm").reward.agg(reward="sum", count="size").reset_index()
    by_row, by_count = evaluate(log), evaluate(counted)
    pandas.testing.assert_frame_equal(by_row.to_pandas(), by_count.to_pandas())
    for found in (by_row, evaluate(log.assign(probability=0.5))):
        assert 0.04 < found["always:1"].low < 0.05 < found["always:1"].high < 0.06
        assert "'always:1' would have done better, and 'always:0' would have done worse" in found.message
    assert "taken as chosen at random" in by_row.notes[0]
    assert "'always:1' would have done worse" in evaluate({"source": log, "reward": {"goal": "min"}}).message


def test_an_arm_that_the_log_lacks_or_has_at_one_site_only_is_not_vouched_for():
    log = random_log([0.2, 0.8], 4000, sites=2).query("site == 0 or arm == 0")
    found = evaluate({"source": log, "arms": [0, 1, "new"]})
    new, partial = found["always:new"], found["always:1"]
    assert (new.snips, new.low, new.high, new.warning) == (None, 0, 1, "the log cannot tell: no row shows its choices")
    assert "shows only about 6" in partial.warning and partial.low < 0.8 * 2 / 3 and partial.high > 0.8 * 2 / 3 + 1 / 3


def test_probabilities_that_cannot_be_the_logged_ones_are_warned_of():
    log = random_log([0.2, 0.8], 1000)
    assert not evaluate(log.assign(probability=0.5)).notes
    assert "too small to be those" in evaluate(log.assign(probability=0.05)).notes[0]


def test_real_rewards_get_intervals_only_where_their_range_is_known():
    log = random_log([0.2, 0.8], 2000).assign(reward=lambda log: 100 * log.reward - 30)
    assert evaluate(log)["always:1"].low == pytest.approx(
        100 * evaluate(random_log([0.2, 0.8], 2000))["always:1"].low - 30
    )
    assert "take rewards to lie from -30 to 70" in evaluate(log).notes[-1]
    sums = pandas.DataFrame({"arm": ["a", "b"], "count": [1000, 1000], "reward": [2500.5, 7000]})
    assert evaluate(sums)["always:b"].low is None and "no intervals" in evaluate(sums).notes[-1]
    bounded = evaluate({"source": sums, "reward": {"min": 0, "max": 100}})["always:b"]
    assert 4 < bounded.low < bounded.snips == 7 < bounded.high < 11


def test_the_replay_of_a_fixed_split_is_its_weighted_estimate():
    found = evaluate({"source": SMALL, "policy": {"name": "fixed", "weights": [3, 1]}})
    assert found["fixed"].ips == pytest.approx(0.75 * found["always:a"].ips + 0.25 * found["always:b"].ips)


@pytest.mark.parametrize("policy", ["thompson", "feducb-ue", "co-ucb"])
def test_a_replayed_policy_learns_even_from_a_log_sorted_by_arm(policy):
    log = random_log([0.2, 0.8], 3000, sites=2).sort_values(["arm", "reward"]).assign(probability=0.5)
    found = evaluate({"source": log, "policy": policy, "reward": {"kind": "binary"}})
    assert found["uniform"].high < found[policy].low < found[policy].snips < found["always:1"].high


def test_replayed_sites_sync_and_keep_their_own_rewards():
    seen = []

    class Watching(Policy):
        def probabilities(self, s):
            seen.append((s.tally.counts.sum(), s.view["counts"].sum(), s.agents))
            return s.allowed

    log = random_log([0.2, 0.8], 900, sites=3)
    found = evaluate({"source": log, "policy": Watching, "sync": {"every": 1}})
    own, shared, agents = seen[-1]
    assert agents == 3 and own == pytest.approx(150, abs=40) and shared == pytest.approx(450, abs=60)
    assert found["Watching"].snips == pytest.approx(found["uniform"].snips)


@pytest.mark.parametrize("form", ["table", "decision log"])
def test_a_replayed_policy_sees_the_context_and_beats_every_single_arm(tmp_path, form):
    log = random_log([[0.9, 0.1], [0.1, 0.9]], 2000, sites=2).rename(columns={"site": "member"})
    log = log.assign(member=log.member == 1, probability=0.5, age=np.nan, site=np.arange(2000) % 2)
    keys = {"source": log, "context": {"member": [True, False], "age": "number"}, "reward": {"kind": "binary"}}
    if form == "decision log":
        whose = {"format": 2, "experiment": "e", "id": "1", "type": "outcome"}
        lines = [
            whose | {"agent": row.site, "context": {"member": row.member}} | {key: getattr(row, key) for key in SMALL}
            for row in log.itertuples()
        ]
        (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        keys["source"] = {"kind": "table", "path": path}
    found = evaluate(keys)
    assert max(found["always:0"].high, found["always:1"].high) < 0.6 and 0.8 < found["thompson"].low < 0.9


@pytest.mark.parametrize(
    "keys",
    [
        {"reward": {"kind": "binary", "half_life": 300}},
        {"reward": {"kind": "binary", "half_life": "auto"}},
        {"reward": {"kind": "binary"}, "privacy": {"epsilon": 4}},
        {"sticky": 60, "metrics": {"errors": {"kind": "binary"}}, "verdict": {"control": 0}, "min_batch": 5},
    ],
    ids=str,
)
def test_a_replay_learns_under_any_settings_and_repeats_itself(keys):
    experiment = {"source": random_log([0.2, 0.8], 3000, sites=2)} | keys
    found = evaluate(experiment)
    assert found["thompson"].low > found["uniform"].high and found.to_dict() == evaluate(experiment).to_dict()


def test_a_policy_with_no_agents_is_left_out_with_the_reason():
    found = evaluate({"source": SMALL, "policy": "gossip-ucb"})
    assert "gossip-ucb" not in list(found) and "gossip-ucb is not replayed" in found.notes[-1]


def test_a_decision_log_serves_alone_or_through_its_sites_file(tmp_path):
    line = {"format": 2, "experiment": "e", "agent": "x", "time": "2030-01-01T00:00:00+00:00", "id": "1", "key": None}
    lines = [line | row | {"type": "outcome", "goal": "max"} for row in SMALL.to_dict("records")]
    (log := tmp_path / "decisions.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    assert evaluate(log).to_dict() == evaluate(SMALL).to_dict()
    site = evaluate(write_file(tmp_path / "site.toml", name="e", arms=["a", "b"], decision_log="decisions.jsonl"))
    assert site.policies[:3] == evaluate(SMALL).policies and site.policies[3].name == "thompson"


def test_a_log_of_the_first_release_and_a_bare_table_are_refused_with_the_reason(tmp_path):
    line = {
        "format": 1,
        "experiment": "e",
        "agent": "x",
        "time": "",
        "id": "1",
        "key": None,
        "arm": "a",
        "probability": 1,
    }
    (log := tmp_path / "decisions.jsonl").write_text(json.dumps(line) + "\n")
    assert "holds no rewards: it is of format 1" in fedbandit("evaluate", log, status=2).stderr
    SMALL.to_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match="give an experiment file whose"):
        evaluate(tmp_path / "log.csv")
