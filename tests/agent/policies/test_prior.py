"""`[policy] prior`, and a policy's own random numbers."""

import json

import numpy as np
import pytest

import fedbandit
from tests.support.commands import write_file

KEYS = {"arms": ["a", "b"], "agents": 2, "horizon": 50, "reward": {"kind": "binary"}}
KEYS |= {"source": {"kind": "bernoulli", "means": [0.4, 0.6]}}


def prior(a, b, weight):
    return {"prior": {"a": {"mean": a, "weight": weight}, "b": {"mean": b, "weight": weight}}}


@pytest.mark.parametrize("keys", [{}, {"context": {"age": "number"}}, {"reward": {"kind": "binary", "half_life": 500}}])
def test_a_true_prior_saves_regret(keys):
    cold, warm = (fedbandit.simulate(KEYS | keys | {"policy": each}, 10).regret for each in ({}, prior(0.4, 0.6, 200)))
    assert warm < 0.5 * cold


def test_a_false_one_is_outvoted_and_never_enters_the_verdict():
    wrong = fedbandit.simulate(KEYS | {"horizon": 2000, "policy": prior(0.9, 0.1, 20) | {"floor": 0.05}}, 3)
    assert wrong.leader == "b" and wrong.regret < 0.3 * 4000 * 0.2
    sure = fedbandit.simulate(KEYS | {"policy": prior(0.9, 0.1, 1e9)}).to_dict()
    assert sure["winner"] is None and sure["estimates"][0] < 0.6 and sure["estimates"][1] is None


def test_it_may_come_from_an_earlier_experiments_status(shared_server, new_experiment, new_name, tmp_path):
    client, earlier = fedbandit.Client(shared_server.url), new_experiment()
    report = {"seq": 1, "counts": [5000, 20, 0, 7], "means": [0.25, 0.5, None, 1]}
    client.request("POST", f"/v1/experiments/{earlier}/agents/x/sync", report)
    (tmp_path / "old.json").write_text(json.dumps(client.status(earlier)), encoding="utf-16")
    file = write_file(tmp_path / "e.toml", name=new_name(), arms=["a", "b", "c", "new"], policy={"prior": "old.json"})
    expected = {"a": {"mean": 0.25, "weight": 1000}, "b": {"mean": 0.5, "weight": 20}}
    assert client.create(file)["spec"]["policy"]["prior"] == expected
    (tmp_path / "old.json").write_text("[]")
    with pytest.raises(fedbandit.InputError, match=r"line 3.*does not hold what `fedbandit status"):
        client.create(file)


def test_a_policys_random_numbers_repeat_and_differ_between_rows_arms_rounds_and_draws():
    class Sampling(fedbandit.Policy):
        def probabilities(self, s):
            seen.append(np.stack([s.uniform(), s.uniform(1), s.normal()]))
            return s.allowed

    runs = []
    for _ in range(2):
        runs.append(seen := [])
        fedbandit.simulate(KEYS | {"policy": Sampling}, trials=5)
    numbers = np.array(runs[0])
    assert np.array_equal(numbers, runs[1]) and len(np.unique(numbers)) == numbers.size == 50 * 3 * 5 * 2 * 2
    assert [numbers[:, :2].mean(), numbers[:, 2].mean(), numbers[:, 2].std()] == pytest.approx([0.5, 0, 1], abs=0.1)
