import csv
import gzip
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirvana_core.data.tables import blocks, delimited, workbooks
from nirvana_core.data.tables.columns import ROW_NAMES
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.data.tables.schema import Column, Schema
from nirvana_core.errors import InputError

PLAIN = "flow,level,mode\n1.5,20,auto\n2.5,30,off\n3.5,40,auto\n"
CELLS = {"flow": ["1.5", "2.5", "3.5"], "level": ["20", "30", "40"], "mode": ["auto", "off", "auto"]}
SCHEMA = Schema((Column("flow", "number"), Column("mode", "category", ("auto", "off"))))


@pytest.fixture
def write(tmp_path):
    def file(content, name="plant.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return file


def cells(path, expect=(), say=print):
    return pd.concat(read_chunks(path, expect, say)).to_dict("list")


def parse(path, schema=SCHEMA):
    parts = [schema.parse(chunk, path.name) for chunk in read_chunks(path, schema.columns)]
    return pd.concat(part[0] for part in parts), [problem for part in parts for problem in part[1]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("expect", [(), ["Mode"]])
@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.replace(",", separator) for separator in [",", ";", "\t", "|", ", ", " ", "   "]),
        *(PLAIN.encode(encoding) for encoding in ["utf-16", "cp1252"]),
        PLAIN.replace("auto", '"auto"'),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "# " + PLAIN.replace(",", " "),
        PLAIN.replace("off", "off\0\0"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Pump 4, east hall\n\n" + PLAIN,
        "Pump 4,,\nExported,2024-01-31,\n,,\n" + PLAIN,
        PLAIN.replace("\n", "\n,,\n  \n"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\n", ",\n").replace("mode,", "mode"),
        PLAIN.replace(",", ",,"),
        PLAIN.replace("level", " level ").rstrip(),
    ],
)
def test_the_way_a_file_was_saved_does_not_change_its_cells(write, content, expect):
    assert cells(write(content), expect) == CELLS


def test_every_format_gives_the_same_cells(write, tmp_path):
    frame = pd.read_csv(write(PLAIN))
    frame.to_parquet(tmp_path / "plant.parquet")
    with zipfile.ZipFile(tmp_path / "plant.zip", "w") as archive:
        for name in ("logs/plant.csv", "__MACOSX/logs/._plant.csv", "README.txt"):
            archive.writestr(name, PLAIN)
    workbook(tmp_path / "plant.XLSX", notes=[["About"]], data=[["Pump 4"], [], list(frame), *frame.to_numpy().tolist()])
    write(gzip.compress(PLAIN.encode()), "plant.csv.gz")
    for name in ("plant.parquet", "plant.zip", "plant.XLSX", "plant.csv.gz"):
        assert cells(tmp_path / name) == CELLS


@pytest.mark.parametrize(
    "content", ["1.5,20,auto\n", "1,5;20;auto\n2,5;30;off\n", "1.5,,auto\n2.5,3,off\n", "a,b,c\n", "NA,NA,a\n1,2,b\n"]
)
def test_without_a_header_no_row_is_lost_and_columns_are_numbered(write, content):
    read = cells(write(content), ["1", "2"])
    assert list(read) == ["1", "2", "3"]
    assert len(read["1"]) == content.count("\n")


@pytest.mark.parametrize("header", [",flow,mode", "flow,mode"])
def test_row_names_do_not_shift_the_columns(write, header):
    read = cells(write(f"{header}\n1,0.5,auto\n2,0.7,off\n"))
    assert read == {ROW_NAMES: ["1", "2"], "flow": ["0.5", "0.7"], "mode": ["auto", "off"]}


def test_an_expected_name_that_is_only_a_value_does_not_make_its_row_the_header(write):
    assert cells(write(PLAIN), ["off"]) == CELLS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "flow,mode\n", "no rows"),
        ("a.csv", "flow,flow\n1,2\n", 'more than one column "flow"'),
        ("a.csv", PLAIN + "4,5,50,off\n", "line 5 has 4 cells"),
        ("a.csv", PLAIN + "4.5,off\n", "line 5 has 2 cells"),
        ("a.csv", PLAIN + '4.5,50,"off\n5.5,60,off\n', "quotes"),
        ("a.csv", "a,,b\n" + "1,,2\n" * 300 + "1,5,2\n", "line 302 has a value"),
        ("a.csv", b"PK\3\4\0\0" * 9, "not a table of text"),
        ("a.csv", ",".join(f"c{i}" for i in range(2001)) + "\n" + "1," * 2000 + "1", "2,001 columns"),
        *((f"a.{suffix}", PLAIN, "cannot be read") for suffix in ("zip", "gz", "xlsx", "parquet")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused_in_one_line(write, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        cells(write(content, name))
    assert name in str(error.value) and "\n" not in str(error.value)


def test_oversized_files_are_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_UNPACKED_BYTES", 10)
    monkeypatch.setattr(workbooks, "MAX_BYTES", 10)
    pd.DataFrame(CELLS).to_csv(tmp_path / "a.zip")
    for path, message in [(tmp_path / "a.zip", "unpacks"), (workbook(tmp_path / "a.xlsx"), "limit")]:
        with pytest.raises(InputError, match=message):
            cells(path)


def test_sheets_that_continue_a_table_are_read_and_every_other_visible_one_is_named(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx",
        Jan=[["flow", "level", "mode"], [1, 5, "auto"], [2, 6, "off"], [3, 7, "off"]],
        Feb=[["Mode", "flow", "heat", "level"], ["off", 4, 70, 8]],
        Summary=[["mode", "count"], ["off", 3]],
        Old=[["flow", "level", "mode"], *[[0, 0, "auto"]] * 9],
    )
    book = openpyxl.load_workbook(path)
    book["Old"].sheet_state = "hidden"
    book.save(path)
    said = []
    assert cells(path, ["mode"], said.append)["flow"] == ["1", "2", "3", "4"]
    assert all(name in " ".join(said) for name in ('"Feb"', '"heat"', '"Summary"'))
    assert "Old" not in " ".join(said)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(("plain_rows", "word"), [(1, "défaut €"), (1, "±²"), (60_000, "Ölstand")])
def test_each_usual_encoding_is_read_also_if_it_shows_only_late_in_the_file(write, encoding, plain_rows, word):
    content = "flow\tmode\n" + "1\tok\n" * plain_rows + f"2\t{word}\n"
    assert cells(write(content.encode(encoding)))["mode"][-1] == word


def test_a_quoted_cell_may_cross_from_one_chunk_to_the_next(write, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 2)
    content = 'n,remark\n1,"a\nb\nc"\n2,d\n3,e\n'
    assert cells(write(content))["remark"] == ["a\nb\nc", "d", "e"]
    with pytest.raises(InputError, match="line 7 has 3 cells"):
        cells(write(content + "4,f,g\n"))


def test_a_duration_is_seconds_in_any_format(tmp_path):
    waits = pd.Series([timedelta(seconds=1), timedelta(seconds=90)])
    schema = Schema((Column("wait", "number"),))
    workbook(tmp_path / "a.xlsx", data=[["wait", "n"], *([wait.to_pytimedelta(), 1] for wait in waits)])
    pd.DataFrame({"wait": waits, "n": 1}).to_csv(tmp_path / "a.csv", index=False)
    for unit in ("s", "us", "ns"):
        pd.DataFrame({"wait": waits.dt.as_unit(unit)}).to_parquet(tmp_path / f"{unit}.parquet")
    for path in tmp_path.iterdir():
        assert parse(path, schema)[0].wait.tolist() == [1, 90]


@given(st.lists(st.text('ab ,;|"\n\té', max_size=6).map(str.strip), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "remark"), *enumerate(texts)])
    assert cells(path, ["remark"])["remark"] == texts


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u202f", ","), ("'", ".")]),
)
def test_numbers_are_read_in_every_convention(tmp_path_factory, cents, marks):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    written = [f"{value / 100:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]}) for value in cents]
    path.write_text("flow;mode\n" + "".join(f"{cell};off\n" for cell in written), encoding="utf-8")
    assert parse(path)[0].flow.tolist() == [value / 100 for value in cents]


@pytest.mark.parametrize(
    ("first", "last", "value"), [("0,5", "1,234", 1.234), ("0,5", "1.234", 1234), ("0.5", "1.234", 1.234)]
)
def test_a_later_chunk_keeps_the_decimal_mark_of_its_file(write, monkeypatch, first, last, value):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 2)
    features, _ = parse(write(f"flow;mode\n{first};off\n7;off\n{last};off\n"))
    assert features.flow.to_dict() == {0: 0.5, 1: 7, 2: value}


@pytest.mark.parametrize(
    "content", ['flow,mode\n"1,234",off\n', "flow;mode\n1.234;off\n987;off\n", "flow\tmode\n1.234\toff\n987\toff\n"]
)
def test_a_number_with_two_readings_is_refused(write, content):
    with pytest.raises(InputError, match=r'"flow" could be 1\.234 or 1234'):
        parse(write(content))


def test_typed_numbers_are_never_ambiguous(tmp_path):
    pd.DataFrame({"flow": [1.234, 2.0], "mode": ["0,5", "0,7"]}).to_parquet(tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", data=[["flow", "mode"], [1.234, "0,5"], ["2,0", "0,7"]])
    for name in ("a.parquet", "a.xlsx"):
        assert parse(tmp_path / name)[0].flow.tolist() == [1.234, 2.0]


def test_a_bad_cell_is_reported_and_its_row_kept(write):
    features, problems = parse(write(" MODE,x,Flow\nA uto,0,1\nfast,0,abc\noff,0,n/a\noff,0,inf\n,0,1e39\n"))
    assert problems == [
        "",
        'unreadable value "abc" in flow; unseen category "fast" in mode',
        "missing value in flow",
        'unreadable value "inf" in flow',
        'unreadable value "1e39" in flow; missing value in mode',
    ]
    np.testing.assert_array_equal(features.flow, [1, np.nan, np.nan, np.nan, np.nan])
    assert features["mode"].cat.codes.tolist() == [0, -1, 1, 1, -1]


def test_gaps_and_truth_values_are_fine_where_training_had_them(write):
    schema = Schema((Column("a", "number", optional=True, binary=True), Column("b", "category", ("FALSE", "TRUE"))))
    features, problems = parse(write("a,b\nTrue,0\n,yes\n"), schema)
    assert problems == ["", ""]
    assert (features.a[0], features.b.tolist()) == (1, ["FALSE", "TRUE"])


def test_a_missing_column_is_named(write):
    with pytest.raises(InputError, match='no column "flow"'):
        parse(write("flux,mode\n1,off\n"))
    with pytest.raises(InputError, match='no column "T"'):
        parse(write("t,x\n1,2\n"), Schema((Column("t", "number"), Column("T", "number"))))


@pytest.mark.parametrize("content", ["ok,4,5\n", "4,5\n"])
def test_a_headerless_file_matches_by_position_with_or_without_its_label(write, content):
    features, _ = parse(write(content), Schema((Column("2", "number"), Column("3", "number"))))
    assert features.to_dict("list") == {"2": [4], "3": [5]}


def test_a_point_between_tabs_is_decimal_where_no_whole_number_stands_beside_it(write):
    assert parse(write("flow\tmode\n1.805\toff\n2.310\toff\n"))[0].flow.tolist() == [1.805, 2.31]


def test_spaces_separate_numbers_with_decimal_commas_but_not_a_date_from_its_time(write):
    assert cells(write("a b\n1,5 2,5\n3,5 4,5\n")) == {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}
    assert list(cells(write("Pump report\nDate Time,a\n2024-01-01 10:00,1\n2024-01-01 11:00,2\n"))) == [
        "Date Time",
        "a",
    ]
