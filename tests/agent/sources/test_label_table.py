"""A table whose rows are visitors with a label."""

import pytest

import fedbandit

ROWS = [("phone", 1200.5, "a"), ("desktop", 17, "b"), ("phone", "", "a"), ("tablet", -3, "b")] * 50
CLEAN = "device,spent,likes\n" + "".join(f"{device},{spent},{likes}\n" for device, spent, likes in ROWS)


def played(folder, table, context=None, **source):
    (path := folder / "t.csv").write_bytes(table.encode())
    keys = {"horizon": 300, "agents": 2, "context": context or {"device": ["phone", "desktop"], "spent": "number"}}
    source = {"kind": "table", "path": str(path), "label": "likes"} | source
    return fedbandit.simulate(keys | {"reward": {"kind": "binary"}, "source": source}, trace=True)


def test_the_labels_are_the_arms_and_regret_is_the_misses(tmp_path):
    decisions = (result := played(tmp_path, CLEAN)).to_pandas("decisions")
    assert set(decisions.arm) == {"a", "b"} and 0 < result.regret == (decisions.reward == 0).sum() < 60


def test_it_reads_the_same_as_a_spreadsheet_saves_it(tmp_path):
    saved = "\ufeff" + CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("\n", "\r\n").replace(
        "device", " Device"
    )
    assert played(tmp_path, saved).to_pandas("decisions").equals(played(tmp_path, CLEAN).to_pandas("decisions"))


@pytest.mark.parametrize("blank", ["\n", "  \n", ",,\n"])
def test_blank_rows_are_skipped(blank, tmp_path):
    header, *rows = CLEAN.splitlines(keepends=True)
    spaced = header + blank + blank.join(rows) + 2 * blank
    assert played(tmp_path, spaced).to_pandas("decisions").equals(played(tmp_path, CLEAN).to_pandas("decisions"))


@pytest.mark.parametrize(
    ("row", "note"),
    [("phone,1,A", "'A' counts as another label than 'a'"), (",9000,Total", "'Total' counts as a label; remove")],
)
def test_a_label_that_looks_like_a_slip_draws_a_note(row, note, tmp_path):
    assert not played(tmp_path, CLEAN).notes
    assert f"line 202: {note}" in played(tmp_path, CLEAN + row).notes[0]


@pytest.mark.parametrize(
    ("table", "context", "message"),
    [
        (CLEAN + "phone,much,a\n", None, "line 202.*'much'"),
        (CLEAN + "phone,1,\n", None, "line 202.*no label"),
        (CLEAN, {"age": "number"}, "'age'"),
        (CLEAN, {"likes": ["a"]}, "give the answer away"),
    ],
    ids=range(4),
)
def test_a_fault_is_named(table, context, message, tmp_path):
    with pytest.raises(fedbandit.InputError, match=message):
        played(tmp_path, table, context)
