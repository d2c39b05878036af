"""`simulate`, `compare` and their results, from Python."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure

import fedbandit
from tests.support.commands import fedbandit as command
from tests.support.commands import read_result, write_file
from tests.support.plans import keys_of

FRAME = pandas.DataFrame({"arm": ["<b>", "<b>", "$x$", "$x$"], "reward": [1, 1, 0, 1]})


class Always(fedbandit.Policy):
    arm: int = 0

    def probabilities(self, s):
        return np.arange(len(s.spec.arms)) == self.arm


def test_an_agent_loads_nothing_that_only_analysis_needs():
    code = "from fedbandit import Agent; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"pandas", "matplotlib", "joblib", "typer", "python_calamine", "pyarrow", "fedbandit_lab"}
    assert "fedbandit_agent.agent" in loaded and not heavy.intersection(loaded)
    assert [name for name in loaded if name.startswith("fedbandit.")] == []


def test_a_dict_a_file_and_the_command_give_the_same(tmp_path):
    file = write_file(tmp_path / "e.toml", **keys_of())
    shown = command("simulate", file, "--trials", 3, "--out", tmp_path).stdout
    source = {"kind": "gaussian", "means": np.array([0.2, 1.0, 0.6, 0.0]), "spread": np.float64(0.3)}
    result = fedbandit.simulate(keys_of(source=source, arms=range(4), objective=None), trials=np.int64(3))
    assert result.to_dict() == fedbandit.simulate(str(file), 3).to_dict() == read_result(tmp_path)
    assert str(result).split() == shown.split()
    assert result.regret == result.curves["regret"][-1] == read_result(tmp_path)["regret"]
    assert result.regret_se == pytest.approx(result.curves["regret_se"][-1])
    assert callable(fedbandit.simulate)


def test_notes_are_logged_kept_and_shown(caplog):
    result = fedbandit.simulate(keys_of(horizon=5, sync={"every": 2}))
    assert "regret bound needs" in result.notes[0]
    assert caplog.messages == result.notes and str(result).endswith(f"note: {result.notes[0]}")


def test_results_give_tables_and_figures_and_names_stay_text():
    result = fedbandit.simulate({"source": FRAME, "horizon": 50, "agents": 2}, 4, trace=True)
    assert list(result.to_pandas()) == ["round", "regret", "regret_se", "bytes"]
    assert result.to_pandas("trials").regret.mean() == pytest.approx(result.regret)
    decisions = result.to_pandas("decisions")
    assert 0.5 * (decisions.arm == "$x$").sum() == result.regrets[0]
    figure = result.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    assert figure.axes[0].lines[0].get_ydata().tolist() == pytest.approx(result.curves["regret"].tolist())
    evaluation = fedbandit.evaluate(FRAME)
    for each in (result, evaluation):
        assert "<b>" in repr(each) and "<b>" not in each._repr_html_() and "&lt;b&gt;" in each._repr_html_()
    assert [text.get_text() for text in evaluation.plot().axes[0].get_yticklabels()][::2] == [
        r"always:\$x\$",
        "always:<b>",
    ]


@pytest.mark.parametrize(("policy", "regret"), [(Always, 25), (Always(arm=1), 0), ({"name": Always, "arm": 1}, 0)])
def test_a_policy_may_be_a_class(policy, regret):
    assert fedbandit.simulate({"source": FRAME, "horizon": 50, "policy": policy}).regret == regret


def test_a_class_from_a_notebook_and_a_data_frame_reach_other_processes():
    code = """
import numpy, pandas, fedbandit
class First(fedbandit.Policy):
    def probabilities(self, s):
        return numpy.array([1.0, 0.0])
frame = pandas.DataFrame({"arm": ["a", "b"], "reward": [0, 1]})
print(fedbandit.simulate({"source": frame, "horizon": 7, "policy": First}, 4, jobs=2).regret)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "7.0\n", done.stderr


def test_a_swept_setting_goes_to_the_policies_that_have_it(tmp_path):
    experiment = {"source": FRAME, "horizon": 50}
    comparison = fedbandit.compare(experiment, [Always, "thompson"], 2, sweep={"policy.arm": np.arange(2)})
    assert list(comparison) == ["Always, policy.arm=0", "thompson", "Always, policy.arm=1"]
    assert comparison["thompson"].to_dict() == fedbandit.simulate(experiment, 2).to_dict()
    table, curves = comparison.to_pandas(), comparison.to_pandas("curves")
    assert table.query("policy == 'Always'")[["policy.arm", "regret"]].values.tolist() == [[0, 25], [1, 0]]
    assert curves.query("round == 50").regret.tolist() == table.regret.tolist()
    always, thompson = comparison.plot().axes[0].lines
    assert always.get_xydata().tolist() == [[0, 25], [1, 0]] and set(thompson.get_ydata()) == {table.regret[1]}
    comparison.save(tmp_path, ["svg"])
    assert {path.name for path in tmp_path.glob("*.svg")} == {"regret.svg", "regret_bytes.svg", "sweep.svg"}


def test_a_sweep_may_be_over_words():
    comparison = fedbandit.compare(keys_of(horizon=20), trials=2, sweep={"policy.name": ["gossip-ucb", "co-ucb"]})
    assert [text.get_text() for text in comparison.plot().axes[0].get_xticklabels()] == ["gossip-ucb", "co-ucb"]
    assert [result.to_dict()["policy"] for result in comparison.results.values()] == ["gossip-ucb", "co-ucb"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fedbandit.simulate(FRAME), "a file's path or a dict of its keys, not a DataFrame"),
        (lambda: fedbandit.simulate(Path("absent.toml")), "cannot read absent.toml"),
        (lambda: fedbandit.simulate(keys_of(), trials=0), "`trials` is a whole number from 1"),
        (lambda: fedbandit.simulate(keys_of(horizn=5)), "unknown key 'horizn'; did you mean 'horizon'"),
        (lambda: fedbandit.simulate(keys_of({"name": dict})), "'dict' must be a subclass of fedbandit.Policy"),
        (lambda: fedbandit.simulate({"source": FRAME}), "needs `horizon`"),
        (lambda: fedbandit.simulate({"source": FRAME[["arm"]]}), "name its column of rewards as `reward`"),
        (lambda: fedbandit.simulate(keys_of(horizon=5)).plot("regrets"), "did you mean 'regret'"),
        (lambda: fedbandit.simulate(keys_of(horizon=5)).to_pandas("decisions"), "trace=True"),
        (lambda: fedbandit.compare(keys_of(), sweep={"seed": 3}), "needs a list of values"),
        (lambda: fedbandit.compare(keys_of(), sweep={"seed": range(1001)}), "at most 1,000"),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, message):
    with pytest.raises(fedbandit.InputError, match=message):
        call()


def test_only_to_pandas_needs_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    result = fedbandit.simulate(keys_of(horizon=5))
    with pytest.raises(fedbandit.InputError, match=r"pip install .*\[pandas\]"):
        result.to_pandas()


CHANGING = {"kind": "bernoulli", "means": [0.8, 0.2], "changes": [{"round": 150, "means": [0.2, 0.8]}]}


def test_thompson_may_forget_beside_policies_that_cannot_and_a_note_says_when_it_does_not():
    keys = {"arms": 2, "agents": 2, "horizon": 300, "reward": {"kind": "binary"}, "source": CHANGING}
    swept = fedbandit.compare(keys, ["thompson", "co-ucb"], 2, sweep={"reward.half_life": ["never", 20]})
    assert list(swept) == ["thompson, reward.half_life=never", "co-ucb", "thompson, reward.half_life=20"]
    named = fedbandit.compare(keys, ["thompson", "thompson,half_life=20"], 2)
    assert named["thompson,half_life=20"].regret == swept["thompson, reward.half_life=20"].regret
    assert named["thompson,half_life=20"].regret < named["thompson"].regret and "never forgets" in named.notes[0]


def test_excess_is_within_one_world_and_a_label_never_shows_a_setting_that_a_sweep_overrules():
    keys = {"arms": 2, "agents": 2, "horizon": 50, "source": {"kind": "gaussian", "means": [1, 0]}}
    rows = fedbandit.compare(keys, ["thompson", "fixed"], 2, sweep={"horizon": [50, 200]}).to_pandas()
    assert (rows["excess"] == 0).tolist() == [True, False, True, False]
    with pytest.raises(fedbandit.InputError, match="give 'scale' or sweep it"):
        fedbandit.compare(keys, "thompson,scale=1", 2, sweep={"policy.scale": [0.5, 2]})
