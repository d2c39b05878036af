"""In lockstep, `simulate` gives the trace of real processes, and nearly their bytes."""

import shutil

import numpy as np
import pytest

from fedbandit_agent.config.site_file import load_experiment
from fedbandit_agent.policies import BUILT_IN
from fedbandit_lab.results.files import write_results
from fedbandit_lab.simulation.trials import Plan, simulate
from tests.support.commands import fedbandit, read_result, write_file
from tests.support.plans import BINARY, OWN_POLICY, REAL, UNEVEN, keys_of

pytestmark = pytest.mark.slow

CHANGE = {"changes": [{"round": 300, "means": [0.9, 0.1, 0.5, 0.1]}]}
SETTINGS = {
    "auto": {"horizon": 600, "reward": {"half_life": "auto"}, "source": REAL["source"] | CHANGE},
    "ending floor": {"horizon": 600, "policy": {"name": "thompson", "floor": "auto"}},
    "half-life": {"horizon": 600, "reward": {"kind": "binary", "half_life": 100}, "source": BINARY["source"] | CHANGE},
    "context": {
        "horizon": 400,
        "context": {"device": ["phone", "desktop"], "age": "number"},
        "source": REAL["source"] | {"effects": {"device": {"phone": [1, 0, 0, 0]}, "age": [0, 0, 0, 1]}},
    },
    "metrics": {
        "metrics": {"errors": {"kind": "binary", "goal": "min", "limit": 0.1}},
        "source": REAL["source"] | {"metrics": {"errors": [0.01, 0.6, 0.01, 0.01]}},
    },
    "even": {"agents": 2, "horizon": 300},
    "uneven, with growth": BINARY | {"agents": UNEVEN, "horizon": 1000, "sync": {"growth": 1.1}},
    "many arms that change, with a control": {
        "arms": 8,
        "horizon": 1000,
        "verdict": {"control": 1},
        "source": {"kind": "gaussian", "means": [0] * 7 + [1], "changes": [{"round": 333, "means": [1] + [0] * 7}]},
    },
}


def assert_alike(file, server):
    real, simulated = file.parent / "real", file.parent / "simulated"
    fedbandit("run", file, "--server", server.url, "--out", real, "--trace")
    write_results(simulate(Plan.of(load_experiment(file)), range(1), trace=True), simulated)
    assert (simulated / "decisions.csv").read_text().splitlines() == (real / "decisions.csv").read_text().splitlines()
    ours, theirs = read_result(simulated), read_result(real)
    for key in ("decisions", "observations", "leader", "winner", "true_best"):
        assert ours[key] == theirs[key], key
    for key in ("estimates", "intervals"):  # evidence travels in single precision
        np.testing.assert_allclose(np.array(ours[key], float), np.array(theirs[key], float), 1e-5, 1e-6)
    for simulated, real in zip(
        [ours["gain"], *ours["comparisons"]], [theirs["gain"], *theirs["comparisons"]], strict=True
    ):
        for key, value in (real or {}).items():  # evidence travels in single precision
            assert simulated[key] == (
                pytest.approx(value, rel=1e-4, abs=1e-6) if type(value) in (float, dict) else value
            )
    assert ours["regret"] == pytest.approx(theirs["regret"])
    assert ours["traffic"]["syncs"] == theirs["traffic"]["syncs"]
    for key in ("bytes_up", "bytes_down"):
        print(f"{key}: {ours['traffic'][key] / theirs['traffic'][key] - 1:+.2%} off")
        assert ours["traffic"][key] == pytest.approx(theirs["traffic"][key], rel=0.05)


@pytest.mark.parametrize(
    ("policy", "setting"),
    [
        ("feducb-ue", "even"),
        ("thompson", "many arms that change, with a control"),
        *(("thompson", setting) for setting in ("auto", "half-life", "context", "metrics")),
        *((policy, "uneven, with growth") for policy in BUILT_IN),
    ],
)
def test_built_in_policies(policy, setting, shared_server, new_name, tmp_path):
    assert_alike(
        write_file(tmp_path / "e.toml", **keys_of(policy, name=new_name(), **SETTINGS[setting])), shared_server
    )


@pytest.mark.parametrize("min_batch", [1, 5])
def test_a_users_policy_with_extras(min_batch, shared_server, new_name, tmp_path):
    shutil.copy(OWN_POLICY / "exact_ucb.py", tmp_path)
    sync = {"every": 7, "extras": {"inverse_counts": "sum"}}
    keys = keys_of("exact_ucb:ExactUcb", name=new_name(), agents=UNEVEN[:2], sync=sync, reward={"goal": "min"})
    assert_alike(write_file(tmp_path / "e.toml", min_batch=min_batch, **keys), shared_server)


@pytest.mark.parametrize("order", ["resample", "sequential"])
def test_a_table(order, shared_server, new_name, tmp_path):
    random = np.random.default_rng(1)
    rows = [f"{site},{arm},{random.normal(arm)}\n" for site, arm in random.integers([2, 3], size=(300, 2))]
    (tmp_path / "log.csv").write_text("site,arm,value\n" + "".join(rows))
    source = {"kind": "table", "path": "log.csv", "site": "site", "arm": "arm", "reward": "value", "order": order}
    keys = {"name": new_name(), "horizon": 900, "policy": {"name": "feducb-ue"}, "source": source}
    assert_alike(write_file(tmp_path / "e.toml", **keys), shared_server)
