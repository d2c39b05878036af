"""Tables and logs as people, pandas and R leave them."""

import json

import openpyxl
import pytest

from fedbandit import InputError, evaluate
from fedbandit_agent.sources.table.labels import LabelTable
from fedbandit_agent.sources.table.source import Table
from fedbandit_agent.tables import delimited


def read(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    table = Table(kind="table", path="t.csv", arm="arm", reward="reward")
    return table, " ".join(table.prepare(tmp_path).notes)


@pytest.mark.parametrize("text", ["kind\nkind\nrude\nKind \n", "age,kind\n1,kind\n2,rude\nage,kind\n3,Kind \n"])
def test_a_label_may_spell_its_heading(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    outline = LabelTable(kind="table", path="t.csv", label="kind", order="sequential").prepare(tmp_path)
    assert set(outline.arms) == {"kind", "rude", "Kind"} and outline.supply == {"": 3}


def test_na_is_an_arm_with_a_note_and_nan_is_no_reward(tmp_path):
    table, notes = read(tmp_path, "arm,reward\nDE,1\nNA,2\nDE,NaN\nDE,nan\n")
    assert (
        list(table.log.arms) == ["DE", "NA"] and "line 3: 'NA' is read as a name" in notes and "skipped 2 rows" in notes
    )


@pytest.mark.parametrize("batch", [2, 3, 4096])
def test_a_last_row_of_totals_is_skipped_and_any_other_with_no_arm_is_refused(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", batch)
    rows = "arm,reward\na,1\nb,5\n"
    for last in (",6", ",3", "Total,6"):
        table, notes = read(tmp_path, f"{rows}{last}\n,\n")
        assert table.log.rewards.tolist() == [1, 5] and "line 4: skipped the last row" in notes
    for rest in (",4\n", ",6\na,1\n"):
        with pytest.raises(InputError, match="line 4: the row has a reward but no arm"):
            read(tmp_path, rows + rest)


@pytest.mark.parametrize(
    ("further", "words"),
    [
        ({"goal": "min"}, "'always:slow' would have done worse"),
        ({"format": "2"}, "'always:slow' would have had a higher mean"),
    ],
)
def test_a_decision_log_says_which_way_is_better_or_nobody_guesses(further, words, tmp_path):
    line = {"format": 2, "experiment": "e", "agent": "x", "id": "1", "probability": 0.5} | further
    lines = [line | {"arm": arm, "reward": seconds} for arm, seconds in [("fast", 1), ("slow", 5)] * 300]
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(each) + "\r\n" for each in lines), "utf-8-sig")
    for given in (log, {"decision_log": str(log)}):
        assert words in (found := evaluate(given)).message and ("does not say" in str(found)) == ("format" in further)


def test_a_label_may_spell_its_heading_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("age", "kind"), (1, "kind"), (2, "rude"), ("age", "kind"), (3, "kind")]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    outline = LabelTable(kind="table", path="t.xlsx", label="kind", order="sequential").prepare(tmp_path)
    assert set(outline.arms) == {"kind", "rude"} and outline.supply == {"": 3}
