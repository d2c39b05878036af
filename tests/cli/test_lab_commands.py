"""`simulate` and `compare`, as a user types them."""

import csv
import shutil

import pytest
from typer.testing import CliRunner

from fedbandit.main import build_app
from fedbandit_agent.config.site_file import load_experiment
from fedbandit_lab.simulation.comparison import plans_for, schedule
from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.errors import FedbanditError
from tests.support.commands import fedbandit, read_result, read_trace, write_file
from tests.support.plans import OWN_POLICY, REAL, UNEVEN, keys_of


def invoke(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def file(tmp_path):
    return lambda policy="feducb-ue", **keys: write_file(tmp_path / "e.toml", **keys_of(policy, **keys))


def test_simulate_writes_what_the_contract_lists(file, tmp_path):
    shown = invoke("simulate", file(sync={"every": 2}), "--trials", 5, "--out", tmp_path / "out", "--trace")
    result = read_result(tmp_path / "out")
    assert (result["trials"], result["decisions"], result["traffic"]["syncs"]) == (5, 3 * 204, 3 * 101)
    assert result["regret_se"] > 0 and result["traffic"]["measured"] is False and result["traffic"]["bytes_up"] > 0
    assert len(read_trace(tmp_path / "out")) == 3 * 204 and shown.count("regret bound needs") == 1


def test_a_baseline_has_no_bytes_and_cannot_run(file, tmp_path):
    invoke("simulate", file("gossip-ucb"), "--out", tmp_path / "out")
    assert read_result(tmp_path / "out")["traffic"]["bytes_up"] is None
    assert "it has no server" in fedbandit("run", file("gossip-ucb"), status=2).stderr


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({}, ["simulate", "--trace"], "needs --out"),
        ({}, ["simulate", "--jobs", 0], "--jobs takes"),
        ({"source": {"kind": "python", "function": "builtins:len"}}, ["simulate"], "acts in the world"),
        ({"policy": {"name": "pf-ucb", "personalisation": 1}}, ["simulate"], "did you mean 'personalization'"),
        ({"policy": "pf-ucb"}, ["simulate", "--delay", 3], "no views to delay"),
        ({"policy": "no_such_module:Policy"}, ["simulate"], "cannot load"),
        ({}, ["compare", "--policy", "thomson"], "did you mean 'thompson'"),
        ({}, ["compare", "--policy", "co-ucb", "co-ucb"], "given twice"),
        ({}, ["compare", "--policy", ","], "at least one policy"),
        ({}, ["compare", "--policy", "co-ucb,alpha=two"], "'co-ucb,alpha=two': policy.alpha"),
        ({}, ["compare", "--policy", "co-ucb", "--objective", "best"], "objective"),
        ({}, ["compare"], "say what to compare"),
        ({}, ["compare", "--sweep", "sync.evry=1,2"], "'sync.evry=1'.*did you mean 'every'"),
        ({}, ["compare", "--sweep", "sync.every=1,0"], "'sync.every=0'.*greater than or equal to 1"),
        ({}, ["compare", "--sweep", "sync.every="], "needs a list of values"),
        ({}, ["compare", "--sweep", "sync.every=1", "10"], "what is '10'"),
        ({}, ["compare", "--sweep", "seed=1", "--sweep", "seed=2"], "names a key twice"),
        ({}, ["compare", "--sweep", "horizon.x=1"], "only a table has keys"),
        ({}, ["compare", "--sweep", "sync.every=1,2", "--policy", "co-ucb,every=5"], "has its own schedule"),
        ({}, ["compare", "--sweep", "policy.flor=0", "--policy", "thompson"], "none of these policies has"),
        ({}, ["simulate", "--figures", "pdf"], "--figures needs --out"),
        ({}, ["evaluate"], "there is no log to evaluate"),
        ({"agents": UNEVEN}, ["compare", "--policy", "co-ucb", "pf-ucb"], "'pf-ucb': pf-ucb needs every agent"),
    ],
)
def test_bad_input_is_refused_with_the_reason(file, keys, arguments, message):
    with pytest.raises(FedbanditError, match=message):
        invoke(arguments[0], file(**keys), *arguments[1:])


def test_compare_scores_the_same_instances_under_one_objective(file, tmp_path):
    policies = ["feducb-ue", "aae-lcb", "thompson", "pf-ucb,personalization=1"]
    shown = invoke("compare", file(), "--policy", *policies, "--trials", 4, "--out", tmp_path / "both")
    rows = list(csv.DictReader((tmp_path / "both" / "comparison.csv").read_text().splitlines()))
    assert "objective sites" in shown and {row["objective"] for row in rows} == {"sites"}
    assert [row["schedule"] for row in rows] == ["every 10", "every 1", "growth 1.2", "its own"]
    assert min(float(row["excess"]) for row in rows) == 0 and rows[3]["bytes_up"] == ""
    assert {path.name for path in (tmp_path / "both").glob("*.png")} == {"regret.png", "regret_bytes.png"}
    invoke("simulate", file("aae-lcb", objective="sites"), "--trials", 4, "--out", tmp_path / "alone")
    assert read_result(tmp_path / "both")["policies"][1] == read_result(tmp_path / "alone") | {"label": "aae-lcb"}


def test_compare_does_not_score_pf_ucb_on_its_own_aim(file):
    source = {"kind": "gaussian", "means": [[9, 0, 0, 0], [9, 0, 0, 0], [0, 9, 0, 0]], "noise": 0}
    experiment = load_experiment(file({"name": "pf-ucb", "personalization": 1}, source=source, horizon=2000))
    regrets = simulate(plans_for(experiment, ["pf-ucb"], None)["pf-ucb"], range(1)).regrets
    assert regrets[0, -1] - regrets[0, -2] == pytest.approx(3 * 20)  # the third site keeps to its own best


def test_the_files_settings_go_to_its_policy_and_its_schedule_to_all(file):
    experiment = load_experiment(file({"name": "feducb-ue", "scale": 0.5}, sync={"every": 7}))
    plans = plans_for(experiment, ["feducb-ue,co-ucb", "thompson,growth=1.5,mode=live,floor=0.1"], "traffic")
    assert [(plan.spec.policy, schedule(plan.spec)) for plan in plans.values()] == [
        ({"name": "feducb-ue", "scale": 0.5}, "every 7"),
        ({"name": "co-ucb"}, "every 7"),
        ({"name": "thompson", "floor": 0.1}, "growth 1.5, live"),
    ]


def test_a_policy_is_found_by_its_entry_point(file, tmp_path, monkeypatch):
    shutil.copy(OWN_POLICY / "exact_ucb.py", tmp_path)
    (installed := tmp_path / "mine-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[fedbandit.policies]\nexact = exact_ucb:ExactUcb\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = file("exact", sync={"extras": {"inverse_counts": "sum"}})
    lines = invoke("compare", path, "--policy", "exact", "exact_ucb:ExactUcb", "co-ucb", "--trials", 2).splitlines()
    by_name, by_class, other = (line.split()[1:] for line in lines[-3:])
    assert by_name == by_class != other


def test_a_sweep_gives_what_files_with_those_values_give(file, tmp_path):
    sweeps = "--sweep", "sync.every=1,50", "--sweep", "source.means=[0,0,0,1],[2,0,0,0]"
    shown = invoke("compare", file(sync={"growth": 2}), *sweeps, "--trials", 3, "--out", tmp_path / "all")
    rows = list(csv.DictReader((tmp_path / "all" / "comparison.csv").read_text().splitlines()))
    assert [(row["sync.every"], row["source.means"][1]) for row in rows] == [
        ("1", "0"),
        ("1", "2"),
        ("50", "0"),
        ("50", "2"),
    ]
    assert "sync.every" in shown and (tmp_path / "all" / "sweep.png").exists()
    source = REAL["source"] | {"means": [2, 0, 0, 0]}
    invoke("simulate", file(sync={"every": 50}, source=source), "--trials", 3, "--out", tmp_path / "one")
    assert read_result(tmp_path / "all")["policies"][3] == read_result(tmp_path / "one") | {
        "label": "feducb-ue, sync.every=50, source.means=[2,0,0,0]",
        "sweep": {"sync.every": 50, "source.means": [2, 0, 0, 0]},
    }


def test_figures_come_in_the_formats_asked_for_and_no_earlier_one_stays(file, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "regret.png").touch()
    invoke("simulate", file(), "--out", out, "--figures", "pdf,SVG")
    assert sorted(path.name for path in out.glob("regret.*")) == ["regret.pdf", "regret.svg"]
    assert (out / "regret.pdf").read_bytes().startswith(b"%PDF") and "<svg" in (out / "bytes.svg").read_text()
    with pytest.raises(FedbanditError, match="any of png,pdf,svg; not 'jpg'"):
        invoke("simulate", file(), "--out", out, "--figures", "jpg")


@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        ("unfinished", "x = 1\ndef f(:\n", "line 2: SyntaxError"),
        ("failing", "import json\n\njson.loads('{')\n", "line 3: JSONDecodeError"),
        ("lacking", "import no_such_library\n", "line 1: ModuleNotFoundError"),
    ],
)
def test_a_policy_that_cannot_be_loaded_names_its_file_and_line(file, tmp_path, module, code, message):
    (tmp_path / f"{module}.py").write_text(code)
    with pytest.raises(FedbanditError, match=f"{module}.py, {message}"):
        invoke("simulate", file(f"{module}:Mine"))
