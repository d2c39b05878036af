"""Tables with no site, or with counts, times or probabilities; workbooks, data frames and decision logs."""

import json
import re
import sys
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas
import pytest
from openpyxl.cell.cell import ERROR_CODES

from fedbandit_agent.config.site_file import load_experiment, read_site_file
from fedbandit_agent.rows import Rows
from fedbandit_agent.sources.table.source import Table
from fedbandit_lab.simulation.trials import Plan, simulate
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import parse
from tests.support.commands import fedbandit, read_result, read_trace, write_file
from tests.support.needs import shared_data

BINARY = {"reward": {"kind": "binary"}}
SHOP = {"arm": "variant", "reward": "orders", "count": "visitors"}
DAILY = (
    "day,variant,visitors,orders\n2024-02-28,A,1200,36\n2024-02-28,B,1000,50\n2024-03-01,A,100,9\n2024-03-01,B,80,2\n"
)


def load(folder, table, source, name="t.csv", **keys):
    if table is not None:
        (folder / name).write_text(table)
    source = {"kind": "table", "path": name} | source
    return load_experiment(write_file(folder / "e.toml", name="e", source=source, **keys))


def opened(experiment, trials=(0,), positions=None):
    return experiment.file.source.open(experiment.spec, Rows.of(experiment.spec, trials, positions))


def traced(experiment):
    return simulate(Plan.of(experiment), range(1), trace=True).trace


def drawn(rewards, arm, trials=4000):
    return rewards.pull(np.full((trials, 1), arm), 1, None).ravel()


def means_by_round(experiment):
    rewards = opened(experiment)
    return [rewards.go_to(t) or rewards.means.ravel().tolist() for t in range(1, experiment.spec.horizon + 1)]


def test_without_a_site_there_is_one_agent_and_more_share_the_rows(tmp_path):
    table, source = "variant,converted\nB,1\nA,0\nA,1\nB,1\n", {"arm": "variant", "reward": "converted"}
    spec = load(tmp_path, table, source).spec
    assert (spec.arms, len(spec.agents)) == (["A", "B"], 1)
    assert opened(load(tmp_path, table, source, agents=["x", "y"])).means.tolist() == [[[0.5, 1], [0.5, 1]]]
    with pytest.raises(InputError, match="no rewards for the arm 'a'; did you mean 'A'"):
        load(tmp_path, table, source, arms=["a", "B"])


def test_one_pass_deals_shared_rows_to_the_agents_so_that_each_counts_once(tmp_path):
    table = "arm,gain\n" + "".join(f"{'abc'[i % 7 % 3]},{i}\n" for i in range(50))
    experiment = load(tmp_path, table, {"arm": "arm", "reward": "gain", "order": "sequential"}, agents=3)
    trace = traced(experiment)
    assert sorted(trace["reward"]) == list(range(50))
    assert (experiment.spec.horizon, sorted(np.bincount(trace["agent"]))) == (17, [16, 17, 17])
    assert opened(experiment, positions=[2]).supply.tolist() == opened(experiment).supply[:, 2:].tolist()


@pytest.mark.parametrize("keys", [BINARY, {}])
def test_a_row_with_a_count_stands_for_so_many_zeros_and_ones(tmp_path, keys):
    table = "day;variant;visitors;orders\n1.3.2024;A;1.200;36\n1.3.2024;B;0;0\n2.3.2024;A;7;7\n"
    rewards = traced(load(tmp_path, table, SHOP | {"order": "sequential"}, **keys))["reward"]
    assert (len(rewards), set(rewards), rewards[:1200].sum(), rewards[1200:].sum()) == (1207, {0, 1}, 36, 7)


def test_resampling_favours_rows_by_their_counts(tmp_path):
    rewards = opened(load(tmp_path, "variant,visitors,orders\nA,900,90\nA,100,90\n", SHOP, **BINARY), range(4000))
    assert rewards.means.item() == pytest.approx(0.18)
    assert set(drawn(rewards, 0)) == {0, 1}
    assert drawn(rewards, 0).mean() == pytest.approx(0.18, abs=0.025)  # four standard errors


def test_a_sum_of_real_rewards_gives_their_mean_and_says_so(tmp_path):
    experiment = load(tmp_path, "variant,visitors,orders\nA,4,2\nA,2,7\n", SHOP | {"order": "sequential"})
    assert traced(experiment)["reward"].tolist() == [0.5] * 4 + [3.5] * 2
    assert "line 3: the reward is not a number of successes" in experiment.notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A;30;36", "line 3: 'orders' is 36, but the sum of binary rewards is a whole number from 0 to their count"),
        ("A;30;1,5", "line 3: 'orders' is 1.5"),
        ("A;2,5;1", "line 3: the count '2,5' is not a whole number"),
        ("A;-2;0", "line 3: the count '-2' is below 0"),
        ("A;;1", "line 3: the row has a reward but no count"),
        ("A;0;1", "line 3: the row has a count of 0, but a reward of '1'"),
        ("A;1e300;1", "line 3: with the count '1e300', the table stands for over 1e+15 rewards"),
        ("A;1.000;1", "line 3: the count '1.000' is ambiguous: under [source], set decimal"),
    ],
)
def test_a_count_that_cannot_be_is_named_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, f"variant;visitors;orders\nA;10;1\n{row}\n", SHOP, **BINARY)


def test_a_row_of_totals_is_not_taken_for_an_arm(tmp_path):
    table = "variant,visitors,orders\nA,10,1\nB,10,2\nTotal,20,3\n"
    assert load(tmp_path, table, SHOP).spec.arms == ["A", "B"]
    with pytest.raises(InputError, match="line 2: 'Total' is the total of the other rows"):
        load(tmp_path, "variant,visitors,orders\nTotal,20,3\nA,10,1\nB,10,2\n", SHOP)
    assert opened(load(tmp_path, table, SHOP, arms=["A", "B"])).means.tolist() == [[[0.1, 0.2]]]
    assert load(tmp_path, table.replace("20,3", "20,4"), SHOP).spec.arms == ["A", "B", "Total"]


def test_the_horizon_is_spread_evenly_over_the_times_and_regret_follows(tmp_path):
    table = "t,arm,gain\n10,a,3\n9,a,1\n9,b,2\n10,b,0\n11,a,5\n"
    experiment = load(tmp_path, table, {"arm": "arm", "reward": "gain", "time": "t"}, horizon=7)
    expected = [[1, 2]] * 3 + [[3, 0]] * 2 + [[5, 0]] * 2
    assert means_by_round(experiment) == expected
    assert "in 1 of 6 cases, a site and arm have no row" in experiment.notes[0]
    result = simulate(Plan.of(experiment), range(1), trace=True)
    pulls = [(expected[max(t, 1) - 1], arm, reward) for t, _, arm, reward in result.trace.tolist()]
    assert all(reward == means[arm] for means, arm, reward in pulls)
    assert result.regrets[0, -1] == sum(max(means) - means[arm] for means, arm, _ in pulls) > 0


def test_a_site_that_keeps_only_its_own_rows_spreads_the_horizon_as_the_others_do(tmp_path):
    source = {"site": "s", "arm": "a", "reward": "r", "time": "t"}
    experiment = load(tmp_path, "s,t,a,r\nx,1,a,1\ny,2,a,2\ny,3,a,3\n", source, horizon=3)
    own = read_site_file(tmp_path / "e.toml").source
    own.prepare(tmp_path, "y")
    rewards = own.open(experiment.spec, Rows.of(experiment.spec, [0], [1]))
    assert [rewards.go_to(t) or rewards.means.item() for t in (1, 2, 3, 4)] == [2, 2, 3, 3]


@pytest.mark.parametrize(("source", "keys"), [({"time": "day"}, {"horizon": 40}), ({"order": "sequential"}, {})])
def test_real_agents_get_from_a_shared_table_what_simulated_ones_do(tmp_path, source, keys):
    table = "day,variant,visitors,orders\n1,A,20,3\n1,B,15,9\n2,A,10,9\n2,B,8,2\n"
    experiment = load(tmp_path, table, SHOP | source, agents=2, **BINARY, **keys)
    fedbandit("run", tmp_path / "e.toml", "--out", tmp_path, "--trace")
    simulated = simulate(Plan.of(experiment), range(1), trace=True)
    assert [reward for *_, reward in read_trace(tmp_path)] == simulated.trace["reward"].tolist()
    assert read_result(tmp_path)["regret"] == pytest.approx(simulated.regrets[0, -1])


def in_order(folder, times, **source):
    """The rows' numbers in the order of their times. The file has them backwards."""
    rows = [f'"{time}",a,{i}\n' for i, time in enumerate(times)]
    source = {"arm": "arm", "reward": "gain", "time": "when"} | source
    experiment = load(folder, "when,arm,gain\n" + "".join(reversed(rows)), source, horizon=len(times))
    return [mean for (mean,) in means_by_round(experiment)]


@pytest.mark.parametrize(
    "times",
    [
        ["9", "10", "10.5"],
        ["week 9", "Week 10", "week 11"],
        ["2023-12-31", "2024-01-01T05:00:00+06:00", "2024-01-01 00:00:01"],
        ["31.12.2023", "2.1.2024", "1.2.24"],
        ["12/31/2023", "1/2/2024", "2/1/2024"],
        ["31/12/2023", "2/1/2024", "1/2/2024"],
        ["1/1/2024", "1/2/2024", "1/3/2024"],
        ["1/13/24 12:30 AM", "1/13/24 9:00 AM", "1/13/24 1:00 PM"],
        ["31-Dec-23", "Jan 2, 2024", "Thursday, 1 February 2024"],
        ["12.2023", "1.2024", "2.2024"],
        ["2023-12", "2024/1", "Feb 2024"],
        ["9:30", "10:00", "10:00:01"],
        ["2024/2/1", "2024/03/01", "2024.3.2"],
        ["Tues 2 Jan 2024", "Thurs 1 Feb 2024", "Fri, 1st Mar 24"],
        ["1 Mar 2024 12:00 GMT+0100", "1 Mar 2024 11:30 UTC", "1 Mar 2024 11:00 -01:00"],
        ["market 2023", "market 2024", "market 2025"],
        ["t9", "t45", "t100"],
        ["9,5", "10,55", "11,25"],
    ],
    ids=str,
)
def test_times_are_put_in_order_however_they_are_written(tmp_path, times):
    assert in_order(tmp_path, times) == [0, 1, 2]


def test_a_time_that_is_unclear_is_refused_until_its_pattern_is_named(tmp_path):
    with pytest.raises(InputError, match=r"line 2: the time '1/2/2024' may have the day or the month first"):
        in_order(tmp_path, ["2/1/2024", "1/2/2024"])
    assert in_order(tmp_path, ["2/1/2024", "1/2/2024"], time_format="%d/%m/%Y") == [0, 1]
    for times in (["soon", "2024-01-01"], ["", "2024-01-01"], ["13/1/2024", "1/13/2024"], ["", "5"]):
        with pytest.raises(InputError, match="line 3: cannot read the time"):
            in_order(tmp_path, times)


@pytest.mark.parametrize(
    "odd", ["market 2024", "junk 2024", "3 decoys 2024", "1 Mar 2024 12:00 CST", "1.13.2024", "3 March", "17"]
)
def test_what_only_looks_like_a_date_is_refused_among_dates(tmp_path, odd):
    with pytest.raises(InputError, match=f"line 3: cannot read the time '{odd}'"):
        in_order(tmp_path, [odd, "Feb 2024"])


@pytest.mark.parametrize(
    ("source", "message"),
    [({"order": "sequential"}, '`time`.*order = "sequential"'), ({}, "source.time .* needs `horizon`")],
)
def test_what_cannot_go_with_time_is_refused(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, DAILY, SHOP | {"time": "day"} | source)


def shifting_log(first_share, rows=4000):
    """`a` is 0.1 worse throughout, but the second half is better for both arms."""
    random, late = np.random.default_rng(1), np.arange(rows) >= rows / 2
    share = np.where(late, 1 - first_share, first_share)
    is_a = random.random(rows) < share
    cells = zip(np.where(is_a, "a", "b"), 0.5 * late + 0.1 * ~is_a, np.where(is_a, share, 1 - share), strict=True)
    return ["arm,gain,p\n", *(f"{arm},{gain},{p}\n" for arm, gain, p in cells)]


def test_moving_shares_are_warned_of_and_probabilities_undo_them(tmp_path):
    table, source = "".join(shifting_log(0.1)), {"arm": "arm", "reward": "gain"}
    plain = load(tmp_path, table, source)
    assert "shares move over time" in plain.notes[0]
    assert opened(plain).means.argmax() == 0
    weighted = load(tmp_path, table, source | {"probability": "p"})
    rewards = opened(weighted, range(4000))
    assert not weighted.notes
    assert rewards.means.ravel() == pytest.approx([0.25, 0.35], abs=0.03)
    assert [drawn(rewards, arm).mean() for arm in (0, 1)] == pytest.approx(rewards.means.ravel(), abs=0.016)


def test_steady_shares_are_not_warned_of_even_if_sorted_by_arm(tmp_path):
    header, *rows = shifting_log(0.5)
    for lines in (rows, sorted(rows)):
        assert not load(tmp_path, header + "".join(lines), {"arm": "arm", "reward": "gain"}).notes


@pytest.mark.parametrize("source", [{}, {"time": "day"}])
def test_a_roll_out_in_a_table_of_counts_is_warned_of(tmp_path, source):
    assert "shares move" not in str(load(tmp_path, DAILY, SHOP | source, horizon=2).notes)
    assert "shares move" in load(tmp_path, DAILY.replace(",80,", ",800,"), SHOP | source, horizon=2).notes[0]


@pytest.mark.parametrize("cell", ["0", "1.01", "-0.5", "", "150%"])
def test_a_probability_that_cannot_be_is_named_with_its_line(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 3: the (probability of a logged|row has a reward but no probability)"):
        load(tmp_path, f"a,p,r\nx,1,0\nx,{cell},1\n", {"arm": "a", "reward": "r", "probability": "p"})


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


CELLS = [
    [],
    [None, "Orders by day"],
    [None, "Day", "Variant", "Visitors", "Orders"],
    [None, date(2024, 2, 28), "A", 1200, 36],
    [None, date(2024, 2, 28), "B", "1,000", 50.0],
    [],
    [None, date(2024, 3, 1), "A", 100, 9],
    [None, date(2024, 3, 1), "B", 80, "2"],
]
DAILY_MEANS = [[0.03, 0.05], [0.09, 0.025]]


@pytest.mark.parametrize("error", ERROR_CODES)
def test_a_formulas_error_is_no_reward_in_a_workbook_and_in_its_csv(tmp_path, error):
    rows = [["rate", "variant"], [0.25, "A"], [error, "A"], [0.5, "B"]]
    save_workbook(tmp_path / "t.xlsx", data=rows)
    (tmp_path / "t.csv").write_text("".join(f"{rate},{variant}\n" for rate, variant in rows))
    for name in ("t.xlsx", "t.csv"):
        experiment = load(tmp_path, None, {"arm": "variant", "reward": "rate"}, name)
        assert opened(experiment).means.tolist() == [[[0.25, 0.5]]]
        assert re.search(r"skipped 1 row with no reward, the first at \w+ 3", experiment.notes[0])


def test_a_workbook_gives_what_its_csv_gives(tmp_path):
    save_workbook(tmp_path / "t.xlsx", notes=[["day", "read me"]], data=CELLS)
    assert means_by_round(load(tmp_path, DAILY, SHOP | {"time": "day"}, horizon=2)) == DAILY_MEANS
    assert means_by_round(load(tmp_path, None, SHOP | {"time": "day"}, "t.xlsx", horizon=2)) == DAILY_MEANS


def test_a_merged_cell_is_read_in_both_kinds_of_workbook(tmp_path):
    """A title spans the table, and one heading two columns."""
    book = openpyxl.Workbook()
    for row in (["Rates"], ["variant", None, "rate"], ["A", None, 0.25], ["B", None, 0.5]):
        book.active.append(row)
    for cells in ("A1:C1", "A2:B2", "A3:B3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")

    def row(name, rate):
        wide = f'<table:table-cell table:number-columns-spanned="2" office:value-type="string"><text:p>{name}</text:p>'
        last = f'<table:table-cell office:value-type="string"><text:p>{rate}</text:p></table:table-cell>'
        return f"<table:table-row>{wide}</table:table-cell><table:covered-table-cell/>{last}</table:table-row>"

    rows = row("variant", "rate") + row("A", 0.25) + row("B", 0.5)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:document><table:table table:name="s">{rows}</table:table></office:document>'
        )
    for name in ("t.xlsx", "t.ods"):
        assert opened(load(tmp_path, None, {"arm": "variant", "reward": "rate"}, name)).means.tolist() == [
            [[0.25, 0.5]]
        ]


def test_a_workbook_names_its_sheets_its_row_and_its_extra(tmp_path, monkeypatch):
    save_workbook(tmp_path / "t.xlsx", good=CELLS, bad=[*CELLS, [None, None, "A", "many", 1]])
    for source, message in [
        ({}, "the sheets 'good', 'bad' all have these columns"),
        ({"sheet": "Good"}, "there is no sheet 'Good'; did you mean 'good'"),
        ({"sheet": "bad"}, "t.xlsx, row 9: the count 'many'"),
        ({"sheet": "good", "count": "visits"}, "row 3: there is no column 'visits'; did you mean 'Visitors'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, None, SHOP | source, "t.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[excel]"')):
        load(tmp_path, None, SHOP, "t.xlsx")


def test_a_data_frame_gives_what_its_csv_gives(tmp_path):
    experiment = load(tmp_path, DAILY + "2024-03-01,B,5,\n", SHOP | {"time": "day"}, horizon=2)
    frame = pandas.read_csv(tmp_path / "t.csv", parse_dates=["day"], dtype={"variant": "category", "visitors": "Int64"})
    for keys in ({"data": frame}, {"path": frame.set_index(["day", "variant"])}):
        table = parse(Table, {"kind": "table", "time": "day"} | SHOP | keys)
        assert table.prepare(tmp_path).notes == ["the data frame: skipped 1 row with no reward, the first at iloc[4]"]
        rewards = table.open(experiment.spec, Rows.of(experiment.spec, [0]))
        assert [rewards.go_to(t) or rewards.means.ravel().tolist() for t in (1, 2)] == DAILY_MEANS


def decision(arm="a", **more):
    line = {"format": 2, "experiment": "e", "agent": "x", "time": "2030-01-01T00:00:00+00:00", "id": "1", "key": None}
    return json.dumps(line | {"arm": arm, "probability": 0.5, "type": "decision"} | more) + "\n"


@pytest.mark.parametrize("source", [{}, {"site": "agent", "arm": "arm", "reward": "reward"}])
def test_a_decision_log_is_a_table_as_it_stands(tmp_path, source):
    closed = [decision(type="outcome", reward=1, probability=0.25), decision(type="outcome", reward=0, probability=1)]
    log = decision(format=1) + decision("b") + "".join(closed) + decision()[:40]
    experiment = load(tmp_path, log, source, "decisions.log")
    assert (experiment.spec.agents[0].name, experiment.spec.arms, experiment.notes) == ("x", ["a"], [])
    assert opened(experiment).means.item() == 0.8


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (decision(format=1), "holds no rewards: it is of format 1"),
        (decision(), "holds no rewards: no decision has closed yet"),
        (decision() + decision(format=3), "line 2: a decision log of format 3 needs a newer fedbandit"),
        (decision() + decision(experiment="f"), "line 2: the log mixes the experiments 'e' and 'f'"),
    ],
)
def test_a_decision_log_that_cannot_serve_says_why(tmp_path, log, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, log, {}, "decisions.jsonl")


def test_the_flights_run_as_they_are(tmp_path):
    path = shared_data("flights_daily.csv")
    source = {"site": "origin", "arm": "carrier", "reward": "on_time", "count": "flights", "time": "date"}
    experiment = load(tmp_path, None, source, str(path), horizon=730, **BINARY)
    rewards, flights = opened(experiment), pandas.read_csv(path)
    assert list(rewards.change_rounds) == list(range(3, 731, 2))
    rewards.go_to(730)
    for row in flights[flights.date == "2013-12-31"].itertuples():
        place = 0, experiment.spec.agent_index[row.origin], experiment.spec.arm_index[row.carrier]
        assert rewards.means[place] == pytest.approx(row.on_time / row.flights)
    result = simulate(Plan.of(experiment), range(2))
    assert result.observations.tolist() == [3 * 730] * 2
    assert (result.regrets[:, -1] > 0).all()


@pytest.mark.parametrize(("name", "warned"), [("obd_bts_men.csv", True), ("obd_random_men.csv", False)])
def test_the_bandits_log_is_warned_of_and_the_random_one_is_not(tmp_path, name, warned):
    experiment = load(tmp_path, None, {"site": "position", "arm": "item_id", "reward": "click"}, str(shared_data(name)))
    assert any("shares move" in note for note in experiment.notes) == warned
