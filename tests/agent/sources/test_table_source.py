"""A table as an experiment's source."""

import pickle
import re

import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment, read_site_file
from fedbandit_agent.rows import Rows
from fedbandit_lab.simulation.simulator import Simulation
from fedbandit_protocol.errors import InputError
from tests.support.commands import write_file
from tests.support.needs import shared_data

TABLE = "s,a,r\n10,x,1\n2,y,777.25\n10,y,2\n10,x,3\n2,y,6\n10,x,8\n"
SOURCE = {"kind": "table", "path": "t.csv", "site": "s", "arm": "a", "reward": "r"}


def load(folder, table=TABLE, order="resample", **keys):
    (folder / "t.csv").write_text(table)
    return load_experiment(write_file(folder / "e.toml", name="e", source=SOURCE | {"order": order}, **keys))


def opened(experiment, trials=(0,), positions=None):
    return experiment.file.source.open(experiment.spec, Rows.of(experiment.spec, trials, positions))


def simulated(experiment):
    simulation = Simulation(
        experiment.spec, experiment.policy(), experiment.playable(), [0], one_pass=experiment.one_pass
    )
    return simulation.run(trace=True)


def test_the_table_supplies_arms_agents_and_observes_in_natural_order(tmp_path):
    experiment = load(tmp_path)
    document = experiment.spec.document()
    assert (document["arms"], document["agents"]) == (["x", "y"], [{"name": "2", "observes": ["y"]}, "10"])
    assert experiment.spec.objective == "pooled"
    np.testing.assert_array_equal(opened(experiment).means, [[[np.nan, 391.625], [4, 2]]])


def test_a_name_that_differs_only_in_how_its_accent_is_encoded_is_told_so(tmp_path):
    with pytest.raises(InputError, match=re.escape(r"encoded as 'cafe\u0301' and not 'caf\xe9'")):
        load(tmp_path, TABLE.replace("y", "caf\xe9"), arms=["x", "cafe\u0301"])


def test_a_file_may_choose_and_reorder_arms_and_agents(tmp_path):
    experiment = load(tmp_path, TABLE + "10,z,-1\n", arms=["y", "x"], agents=[10], reward={"min": 0, "max": 9})
    assert opened(experiment).means.tolist() == [[[2, 4]]]


def test_resampling_is_uniform_and_the_same_for_one_row_as_for_many(tmp_path):
    experiment = load(tmp_path)
    many, one = opened(experiment, range(3)), pickle.loads(pickle.dumps(opened(experiment, [1], [1])))
    drawn = np.array([many.pull(np.zeros((3, 2), int), step, None) for step in range(-2, 3000)])
    assert drawn[:, 1, 1].tolist() == [one.pull(np.zeros((1, 1), int), step, None).item() for step in range(-2, 3000)]
    assert np.isnan(drawn[:, :, 0]).all()
    assert (drawn[:, 0, 1] != drawn[:, 1, 1]).any()
    values, counts = np.unique(drawn[:, :, 1], return_counts=True)
    assert values.tolist() == [1, 3, 8]
    assert np.abs(counts / counts.sum() - 1 / 3).max() < 0.02  # four standard errors


def test_an_agent_holds_no_other_sites_rewards(tmp_path):
    experiment, secret = load(tmp_path), np.float64(777.25).tobytes()
    assert [secret in pickle.dumps(opened(experiment, positions=[i])) for i in (0, 1)] == [True, False]
    source = read_site_file(tmp_path / "e.toml").source
    assert source.prepare(tmp_path, "10").observes == {"10": ["x", "y"]}
    assert secret not in pickle.dumps(source)
    assert source.open(experiment.spec, Rows.of(experiment.spec, [0], [1])).means.tolist() == [[[4, 2]]]


def test_sequential_gives_each_row_once_in_order_and_then_ends(tmp_path):
    trace = simulated(load(tmp_path, order="sequential")).trace
    pairs = {}
    for _, agent, arm, reward in trace[["t", "agent", "arm", "reward"]].tolist():
        pairs.setdefault((agent, arm), []).append(reward)
    assert pairs == {(0, 1): [777.25, 6], (1, 0): [1, 3, 8], (1, 1): [2]}


def test_clipping_shapes_both_rewards_and_true_means(tmp_path):
    rewards = opened(load(tmp_path, order="sequential", reward={"max": 7, "clip": True}))
    assert rewards.means[0, :, 1].tolist() == [6.5, 2]
    assert rewards.pull(np.array([[1, 0]]), 0, np.zeros((1, 2))).tolist() == [[7, 1]]
    assert np.isnan(rewards.pull(np.array([[1, 0]]), 0, np.full((1, 2), 3))).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward": {"kind": "binary"}}, "t.csv, line 3: a binary reward is 0 or 1, not 777.25"),
        ({"reward": {"min": 2}}, "t.csv, line 2: the reward 1.0 is outside 2 to"),
        ({"arms": ["X", "y"]}, "e.toml, line 3: the source has no rewards for the arm 'X'; did you mean 'x'?"),
        ({"agents": 3}, "e.toml, line 3: the source has no rewards for the agent '0'"),
        ({"agents": [10, {"name": 2, "observes": ["x"]}]}, "the site '2' has no rewards for the arm 'x'"),
    ],
)
def test_a_table_that_does_not_fit_the_experiment_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        opened(load(tmp_path, **keys))


def test_the_seattle_latencies_are_read_whole(tmp_path):
    source = SOURCE | {"path": str(shared_data("seattle_latency.csv")), "site": "src", "arm": "dst", "reward": "fast"}
    experiment = load_experiment(write_file(tmp_path / "e.toml", name="e", source=source, reward={"kind": "binary"}))
    means = opened(experiment).means[0]
    assert means.shape == (20, 10)
    assert "skipped 412 rows" in experiment.notes[0]
    assert experiment.spec.arms[means.mean(0).argmax()] == "26"
    assert np.sort(means.mean(0))[-2:].round(3).tolist() == [0.493, 0.542]
