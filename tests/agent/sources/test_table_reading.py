"""Tables as people save them give the clean table's rewards, or a message that names the cause and the line."""

import csv
import json
import re
import sys
import uuid

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_agent.rows import Rows
from fedbandit_agent.sources.table.source import Table
from fedbandit_agent.tables import cells
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

CLEAN = "site,arm,gain,note\nköln,10,1234.5,a\nköln,2,0.25,b\nköln,2,-3,c\nlima,2,,d\nlima,10,0.125,e\n"
REWARDS = {("köln", "2"): [0.25, -3], ("köln", "10"): [1234.5], ("lima", "10"): [0.125]}
RECORDS = [
    {"site": site, "arm": int(arm), "gain": float(gain) if gain else None}
    for site, arm, gain, _ in csv.reader(CLEAN.splitlines()[1:])
]


def prepared(folder, content, name="t.csv", **keys):
    if content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = parse(Table, {"kind": "table", "path": name, "site": "site", "arm": "arm", "reward": "gain"} | keys)
    return table, table.prepare(folder)


def read(folder, content, name="t.csv", **keys):
    """Each pair's rewards, as they are pulled in order."""
    table, outline = prepared(folder, content, name, order="sequential", **keys)
    spec = parse(Spec, {"name": "x", "arms": outline.arms, "agents": list(outline.observes)})
    found = {}
    for position, site in enumerate(outline.observes):
        rewards = table.open(spec, Rows.of(spec, [0], [position]))
        for arm, size in enumerate(rewards.supply[0, 0]):
            for count in range(size):
                reward = rewards.pull(np.array([[arm]]), 0, np.full((1, 1), count))
                found.setdefault((site, spec.arms[arm]), []).append(reward.item())
    return found


def column(folder, *values, delimiter=";", **keys):
    rows = "".join(f'a{delimiter}b{delimiter}"{value}"\n' for value in values)
    return read(folder, delimiter.join(["site", "arm", "gain\n"]) + rows, **keys)["a", "b"]


HABITS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n \n,,\n"),
    "padding": CLEAN.replace(",", " , "),
    "cased header": CLEAN.replace("site,arm,gain", " SITE ,Arm,\xa0Gain"),
    "title": 'Gain, by site; "final\n\nexported today,,,\n' + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": re.sub("([a-e])\n(?!köln,10)", "\\1,\n", CLEAN),
    "footnote": CLEAN + "\nSource: our logs\n",
    "joined files": CLEAN.replace("lima,2", "\ufeffsite,arm,gain,note\nlima,2"),
    "lines within a cell": CLEAN.replace(",b\n", ',"b,\n""b"""\n'),
    "decomposed letters": CLEAN.replace("ö", "o\u0308", 1),
    "na": CLEAN.replace(",,", ",NA,"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_changes_nothing(tmp_path, habit):
    assert read(tmp_path, HABITS[habit]) == REWARDS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match=f"line {1 if encoding == 'utf-16' else 2}: this is not utf-8.*{encoding}"):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, None, encoding=encoding) == REWARDS


def test_json_lines_and_parquet_give_the_same(tmp_path):
    lines = "\r\n\r\n".join(json.dumps({"SITE": r["site"], "arm": r["arm"] * 1.0, "r": r}) for r in RECORDS)
    assert read(tmp_path, "\ufeff" + lines, "t.JSONL", reward="r.gain") == REWARDS
    table = pyarrow.Table.from_pylist(RECORDS)
    pyarrow.parquet.write_table(table.set_column(0, "Site", table["site"].dictionary_encode()), tmp_path / "t.data")
    assert read(tmp_path, None, "t.data", format="parquet") == REWARDS


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1.234,5", "1.234", "1 000", "1'000'000"], [1234.5, 1234, 1000, 1e6]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1,234", "2,500"], [1.234, 2.5]),
        (["1.234", "0.500"], [1.234, 0.5]),
        (["7,5 %", "−2", "(3)", "1,50 €", "-$4", "1,5E-3", ",5"], [0.075, -2, -3, 1.5, -4, 0.0015, 0.5]),
        (["TRUE", "false", "Yes", "n/a", "NULL", " 1 "], [1, 0, 1, 1]),
        (["1", "#WERT!", "#¡DIV/0!", "#¿NOMBRE?", "#ДЕЛ/0!", "#NV", "#N/D", "Err:502", "2"], [1, 2]),
    ],
)
def test_numbers_as_spreadsheets_write_them(tmp_path, written, meant):
    assert column(tmp_path, *written) == meant


@pytest.mark.parametrize("cell", ["####", "#12", "#ff0000"])
def test_a_number_too_wide_for_its_column_is_not_taken_for_a_formulas_error_nor_is_other_text(tmp_path, cell):
    with pytest.raises(InputError, match=f"line 3: the reward '{cell}' is not a finite number"):
        column(tmp_path, "1", cell)


def test_the_cell_that_tells_the_decimal_mark_may_come_late(tmp_path):
    assert column(tmp_path, *["1.000"] * (cells.BATCH_ROWS + 1), "0,5")[-2:] == [1000, 0.5]


@pytest.mark.parametrize(("cell", "delimiter"), [("1.234", ";"), ("1,234", ","), ("1,234", "\t")])
def test_an_ambiguous_number_is_refused_until_the_mark_is_named(tmp_path, cell, delimiter):
    with pytest.raises(InputError, match=r"line 3: the reward '1.234' is ambiguous.*decimal ="):
        column(tmp_path, "5", cell, delimiter=delimiter)
    assert {column(tmp_path, cell, delimiter=delimiter, decimal=mark)[0] for mark in ".,"} == {1.234, 1234}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=8), st.booleans(), st.booleans())
def test_every_number_comes_back_exactly(tmp_path_factory, values, commas, padded):
    written = [repr(value).replace(".", ".,"[commas]) + "\t" * padded for value in values]
    assert column(tmp_path_factory.mktemp("t"), *written, delimiter=",;"[commas]) == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("gain", "gains"), "line 1: there is no column 'gain'; did you mean 'gains'?"),
        ("Title\n\n" + CLEAN.replace("arm", "x"), "line 3: there is no column 'arm'; known: 'site', 'x'"),
        (CLEAN.replace("note", "gain"), "line 1: columns 3 and 4 are both called 'gain'"),
        (CLEAN.replace("0.25", "-inf"), "line 3: the reward '-inf' is not a finite"),
        (CLEAN.replace("0.25", "1e999"), "line 3: the reward '1e999' is not a finite"),
        (CLEAN.replace("0.25", "1_0"), "line 3: the reward '1_0' is not a finite"),
        (CLEAN.replace("0.25", "1e16"), "line 3: the reward 1e+16 is outside"),
        (CLEAN.replace("0.25", "0,25"), "line 3: the row has 5 cells, but the header on line 1 has 4"),
        (CLEAN.replace("köln,2,-3", "2,-3"), "line 4: the row has 3 cells"),
        (
            CLEAN.replace("0.25", '"0,25"'),
            "line 3: the reward '0,25' does not fit the decimal mark '.', which '1234.5'",
        ),
        (CLEAN.replace(",b\n", ',"b\n'), "line 3: cannot read the row"),
        (HABITS["lines within a cell"].replace("0.125", "?"), "line 7: the reward '?'"),
        (CLEAN + "Total,,1.5,\n", "line 7: the row has a reward but no arm"),
        (CLEAN.replace("lima,10", "li\x1bma,10"), "line 6: the name 'li\\x1bma' holds a control character"),
        ("site,arm,gain\n", "no row has a reward"),
        ("", "there is no header"),
        pytest.param("x" * 2**21, "line 1: the line is longer than", id="long"),
        pytest.param(CLEAN + "a,b,1,c\n" * 9000 + "a,b,x,c\n", "line 9007: the reward 'x'", id="late"),
        pytest.param(
            "site,arm,gain\n" + "".join(f"a,{i},1\n" for i in range(10_001)),
            "line 10002: a table takes at most 10,000 arms",
            id="arms",
        ),
    ],
    ids=lambda value: value[-40:],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=r"t\.csv.*" + re.escape(message)):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"site": "a", "arm": 1, "gain": 1}\n\n{"site"', "line 3: JSON Lines holds one whole"),
        ("t.jsonl", '{"site": "a", "arm": 1, "gain": Infinity}', "line 1: the reward 'inf' is not a finite"),
        ("t.jsonl", '{"site": "a", "arm": [1], "gain": 1}', "line 1: a cell holds one value"),
        ("t.jsonl", '{"site": "a", "arm": 1, "gains": 1}', "did you mean 'gains'"),
        ("t.jsonl", '{"sites": "a", "arm": 1, "gain": 1}', "did you mean 'sites'"),
        pytest.param("t.jsonl", "[" * 100_000, "line 1: JSON Lines", id="deep"),
        ("t.parquet", "site,arm,gain", "cannot read it as Parquet"),
        ("t.xlsx", "site,arm,gain", "cannot read it as a workbook"),
        ("t.csv.gz", "", "unpack the table in it"),
        ("absent.csv", None, "No such file"),
    ],
)
def test_a_fault_in_another_format_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content, name)


def test_parquet_names_the_row_and_its_extra(tmp_path, monkeypatch):
    records = [*RECORDS, {"site": "a", "arm": 1, "gain": float("inf")}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="row 6: the reward 'inf'"):
        read(tmp_path, None, "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[parquet]"')):
        read(tmp_path, None, "t.parquet")


def test_skipped_rows_and_lookalike_names_are_said_aloud(tmp_path):
    _, outline = prepared(tmp_path, CLEAN + "\n,,,\nLima,02,1,\nlima,2,NA,\n")
    assert [note.split("t.csv")[1] for note in outline.notes] == [
        ", line 9: '02' counts as another arm than '2'",
        ", line 9: 'Lima' counts as another site than 'lima'",
        ": skipped 2 rows with no reward, the first at line 5",
    ]


def test_names_from_several_columns_are_joined_and_must_not_collide(tmp_path):
    content = "site,arm,size,gain\na,red,s,1\na,red,x-l,2\n"
    assert read(tmp_path, content, arm=["arm", "size"]) == {("a", "red-s"): [1], ("a", "red-x-l"): [2]}
    with pytest.raises(InputError, match=r"line 4: .* both give the name 'red-x-l'"):
        read(tmp_path, content + "a,red-x,l,3\n", arm=["arm", "size"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text('ab1.,;"\n\r\t -\0é', max_size=30))
def test_no_content_gives_anything_but_a_result_or_a_message(tmp_path_factory, body):
    try:
        found = read(tmp_path_factory.mktemp("t"), "note,gain,site,arm\nx,1,a,b\n" + body)
    except InputError as error:
        assert re.search(r"line \d+", str(error))
    else:
        assert found["a", "b"][0] == 1


def test_parquet_may_be_a_folder_and_have_uuid_columns(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    arms = [uuid.UUID(int=i) for i in (1, 2)]
    for site in "xy":
        (tmp_path / "log" / f"site={site}").mkdir(parents=True)
        table = pyarrow.table({"arm": pyarrow.array([arm.bytes for arm in arms], pyarrow.uuid()), "reward": [0.5, 1.5]})
        parquet.write_table(table, tmp_path / "log" / f"site={site}" / "part-0.parquet")
    (tmp_path / "log" / "_SUCCESS").touch()
    outline = Table(kind="table", path="log", site="site", arm="arm", reward="reward").prepare(tmp_path)
    assert outline.observes == {site: [str(arm) for arm in arms] for site in "xy"}
