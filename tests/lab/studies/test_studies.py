"""The reproductions: their instances, their rule for claims, and their files."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from fedbandit_agent.rows import Rows
from fedbandit_lab.results.result import checkpoints, standard_error
from fedbandit_lab.simulation.trials import simulate
from fedbandit_lab.studies.claims import below
from fedbandit_lab.studies.conjecture import JointGaussian, lagging_rounds
from fedbandit_lab.studies.instances import MODELS, partial_observation, sites_differ
from fedbandit_lab.studies.rates import read_rates
from fedbandit_protocol.errors import InputError
from tests.support.commands import fedbandit
from tests.support.needs import shared_data

pytestmark = pytest.mark.slow

RATES = [i / 40 for i in range(30)]


@pytest.mark.parametrize("pool", [None, RATES], ids=["uniform", "given"])
@pytest.mark.parametrize("worst", [False, True])
def test_the_deal_covers_every_arm_and_gives_each_agent_twelve(worst, pool):
    plan = partial_observation("aae-lcb", 5, 10, seed=1, rates=pool, worst=worst)
    observes, rates = plan.deal(range(5)), plan.source.rates(range(5))[:, 0]
    assert (observes.sum(-1) == 12).all() and observes.any(1).all() and (rates[0] != rates[1]).any()
    assert pool is None or (np.sort(rates) == pool).all()
    better = rates > np.median(rates, axis=-1, keepdims=True)
    assert ((observes[:, :10].any(1) == better).all() and (observes[:, 10:].any(1) != better).all()) == worst


def test_the_conjectures_count_is_that_of_the_trace():
    source = JointGaussian(kind="gaussian", means=[[0.04, 0.03, 0.02]], spread=1.0)
    plan = replace(sites_differ([0] * 3, {"name": "feducb-ue"}, 200, seed=1), source=source)
    assert source.open(plan.spec, Rows.of(plan.spec, [0])).means.mean(1)[0] == pytest.approx([0.04, 0.03, 0.02])
    trace, counts, lagged = simulate(plan, range(1), trace=True).trace, np.zeros((20, 3)), []
    for t in range(201):
        np.add.at(counts, (trace["agent"][trace["t"] == t], trace["arm"][trace["t"] == t]), 1)
        if t % 10 == 0:
            top = counts.max(0)
        lagged.append((counts < top / 2 - 1).mean(0))
    expected = np.cumsum(lagged, axis=0)[checkpoints(200)].T
    assert lagging_rounds(plan, range(1))[0] == pytest.approx(expected) and expected.any()


def test_feducb_ue_meets_an_independent_prototypes_regret():
    result = simulate(sites_differ(MODELS["Model 1"], {"name": "feducb-ue"}, 10_000, seed=1), range(30))
    regrets = result.regrets[:, -1] - result.regrets[:, 0]  # its figure leaves out the opening pulls
    assert regrets.mean() == pytest.approx(1212, abs=3 * standard_error(regrets))


@pytest.mark.parametrize(
    ("shifts", "options", "verdict"),
    [
        ([5], {}, "holds"),
        ([-5], {}, "fails"),
        ([1], {}, "unclear"),
        ([5, 1], {}, "unclear"),
        ([5, 1, -5], {}, "fails"),
        ([-5], {"factor": 1.25}, "holds"),
    ],
)
def test_a_claim_is_as_strong_as_its_weakest_case(shifts, options, verdict):
    first = np.linspace(100, 200, 16)
    second = first + np.tile([-3, 3], 8)  # paired, the standard error is 0.77
    assert below("", {str(shift): (first, second + shift) for shift in shifts}, **options).verdict == verdict


def test_equal_figures_are_not_less():
    same = {"": (np.arange(4.0), np.arange(4.0))}
    assert (below("", same).verdict, below("", same, or_equal=True).verdict) == ("fails", "holds")


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{rate}\n" for rate in RATES),
        "\ufeffRates of 2020\r\n Rate ;id\r\n\r\n" + "".join(f"{rate};x\r\n".replace(".", ",") for rate in RATES),
        "mean\n" + "".join(f"{rate:.1%}\n" for rate in RATES),
        "id\timpressions\tclicks\n" + "".join(f"a\t40\t{i}\n" for i in range(30)),
    ],
    ids=["bare", "spreadsheet", "percent", "counts"],
)
def test_rates_as_people_save_them(text, tmp_path):
    (tmp_path / "rates.csv").write_text(text, newline="", encoding="utf-8")
    assert read_rates(tmp_path / "rates.csv") == pytest.approx(RATES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at least 24 rates, not 0"),
        ("rate\n0.5\n", "at least 24 rates, not 1"),
        ("rate\n0.5\n1.5\n", "line 3: a rate lies between 0 and 1, not 1.5"),
        ("clicks,impressions\n0,0\n", "line 2: a rate lies"),
        ("clicks,impressions\n,10\n", "line 2: the row lacks"),
        ("clicks,impressions\n" + "1,10\n" * 24 + "24,240\n", "line 26 is the total"),
        ("a,b\n1,2\n", "line 1: .* a column `rate`"),
    ],
)
def test_bad_rates_are_refused(text, message, tmp_path):
    (tmp_path / "rates.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_rates(tmp_path / "rates.csv")


def test_real_click_rates():
    rates = read_rates(shared_data("upworthy_100_rates.csv"))
    assert (len(rates), round(min(rates), 4), round(max(rates), 4)) == (100, 0.0011, 0.0773)


@pytest.mark.parametrize(
    ("paper", "figures", "remark"),
    [
        ("feducb-ue", {"figure2": 2, "figure3": 2, "figure4": 2, "tuning": 2}, "other trials, with seed 2"),
        ("aae-lcb", {"figure1": 6, "figure2": 1, "delay": 1}, "uniform in (0, 1)"),
    ],
)
def test_a_reproduction_writes_its_figures_numbers_and_claims(paper, figures, remark, tmp_path):
    def rows(name):
        return list(csv.DictReader((tmp_path / "results" / paper / name).read_text(encoding="utf-8").splitlines()))

    shown = fedbandit("reproduce", paper, "--quick", "--horizon", 100, "--trials", 2, cwd=tmp_path).stdout
    assert remark in shown and "smaller than the paper's" in shown
    assert {path.stem for path in tmp_path.rglob("*.png")} == set(figures)
    assert {name: len({row["panel"] for row in rows(f"{name}.csv")}) for name in figures} == figures
    assert all(claim["claim"] in shown and "±" in claim["our figure"] for claim in rows("claims.csv"))
    assert all(float(row["regret"]) > 0 for row in rows("regrets.csv"))
