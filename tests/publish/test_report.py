import json
import warnings
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import seaborn as sns
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from nirvana.cases import BUILT_IN
from nirvana.publish.figures import _family_that_has
from nirvana.publish.ownership import RECORD
from nirvana.publish.report import Report
from nirvana.publish.tables import Grid, stacked, to_latex, to_markdown
from nirvana.study.profiles import PROFILES
from nirvana_core.errors import InputError
from nirvana_core.text import markdown

ROWS = pd.DataFrame({"kind": list("aabb"), "rate": [0.1, 0.3] * 2, "step": [1, 1, 2, 2], "f1": [0.5, 0.6, 0.7, 0.8]})


@pytest.fixture
def report(tmp_path):
    return Report(
        SimpleNamespace(case=BUILT_IN["robot"], sizes=PROFILES["default"], departures=[], record=dict), tmp_path
    )


def shown(report):
    return Grid(**json.loads((report.out / RECORD).read_text().splitlines()[-1])["grid"])


@pytest.mark.parametrize(
    ("table", "headings", "first_row"),
    [
        (ROWS[ROWS.f1 > 0.55], ["kind", "rate", "step", "f1"], ["a", "0.300", "1", "0.600"]),
        (ROWS.groupby("step").f1.mean(), ["step", "f1"], ["1", "0.550"]),
        (ROWS.groupby(["kind", "rate"])[["f1"]].mean(), ["kind", "rate", "f1"], ["a", "0.100", "0.500"]),
        (
            ROWS.pivot(index="kind", columns="rate", values="f1"),
            ["kind", "rate 0.1", "rate 0.3"],
            ["a", "0.500", "0.600"],
        ),
        (ROWS[["f1"]].describe(), ["", "f1"], ["count", "4.000"]),
        (ROWS.groupby(pd.cut(ROWS.f1, [0, 1])).f1.size(), ["f1", "f1"], ["(0, 1]", "4"]),
        (pd.Series({"rows": 4, "name": "x"}), ["", "value"], ["rows", "4"]),
    ],
)
def test_a_table_keeps_its_row_labels(report, table, headings, first_row):
    report.table("t", table, "A table.")
    assert (shown(report).headings, shown(report).rows[0]) == (headings, first_row)
    saved = pd.read_csv(report.out / "tables/t.csv", dtype=str)
    assert saved.shape == (len(table), len(headings) + 1)
    assert saved.iloc[0, 1] == first_row[0]


def test_two_levels_of_headings_stay_two_levels(report):
    report.table("t", ROWS.groupby("kind")[["rate", "f1"]].agg(["min", "max"]), "A table.")
    read_back = pd.read_csv(report.out / "tables/t.csv")
    assert list(read_back) == ["case", "kind", "rate: min", "rate: max", "f1: min", "f1: max"]
    assert '<th colspan="2">f1</th>' in to_markdown(shown(report))
    assert r"\multicolumn{2}{c}{f1}" in (report.out / "tables/t.tex").read_text()


def test_intervals_are_spread_over_columns_beside_the_papers_number(report):
    summary = ROWS.drop(columns="step").rename(columns={"f1": "mean"}).assign(low=0.0, high=1.0)
    report.table("t", summary.assign(published=[0.9, 0.9, np.nan, np.nan]), "A table.", across="rate")
    assert shown(report).headings == ["kind", "the paper prints", "0.1", "0.3"]
    assert shown(report).rows[1] == ["b", "", "0.700 (0.000 to 1.000)", "0.800 (0.000 to 1.000)"]
    report.table("u", summary, "A table.", across=["kind", "rate"])
    assert shown(report).spans() == [("a", 2), ("b", 2)]


def test_stacked_tables_are_matched_by_heading():
    one, other = Grid(["g", "h"], ["a", "a"], [["1", "2"]]), Grid(["h", "g"], ["a", "b"], [["3", "4"]])
    assert stacked({"one": one, "other": other}, "case") == Grid(
        ["", "g", "g", "h"], ["case", "a", "b", "a"], [["one", "1", "", "2"], ["other", "", "4", "3"]]
    )


def test_a_spreadsheet_runs_no_label(report):
    report.table("t", pd.DataFrame({"=a": pd.Categorical(["@b"]), "c": ["-1.5"]}, index=["+d"]), "A table.")
    assert (report.out / "tables/t.csv").read_text() == "case,,'=a,c\nrobot,'+d,'@b,-1.5\n"


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plt.subplots(layout="constrained")[0],
        lambda: plt.subplots(1, 2)[1],
        lambda: ROWS.plot(x="rate", y="f1"),
        lambda: sns.relplot(ROWS, x="rate", y="f1", col="kind", height=2),
    ],
    ids=["figure", "array of axes", "axes", "grid"],
)
def test_any_kind_of_plot_is_saved_and_closed(report, draw):
    open_before = plt.get_fignums()
    report.figure("f", draw(), "A figure.")
    assert np.asarray(Image.open(report.out / "figures/f.png").convert("L")).min() < 100
    assert (report.out / "figures/f.pdf").read_bytes().startswith(b"%PDF")
    assert plt.get_fignums() == open_before


def test_labels_in_another_script_are_drawn(report):
    if not _family_that_has("故"):
        pytest.skip("no installed font has Chinese characters")
    axes = plt.subplots()[1]
    axes.bar(["故障", "Авария"], [1, 2])
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing character
        report.figure("f", axes, "A figure.")


def test_a_name_cannot_lead_out_of_the_folder(report):
    with pytest.raises(InputError, match="cannot name a file"):
        report.table("../t", ROWS, "A table.")


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|$&~#!-+=%1. a\n", "&amp;", "<b>", "](x)", "1. "]), min_size=1).map("".join)
)
def test_markdown_shows_any_text_as_it_is(text):
    tokens = MarkdownIt("commonmark").enable("strikethrough").parse(markdown(text))
    inline = [child for token in tokens for child in token.children or []]
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    assert {child.type for child in inline} <= {"text"}
    assert "".join(child.content for child in inline) == " ".join(text.split())


def test_latex_compiles_and_fits_whatever_the_table(latex):
    awkward = ["[1] *a*", r"\input{x} $y_1^2$ & 100% #3 ~", '<|> "q"', "故障 Авария λ é ą ð ±", "word " * 40]
    grids = [
        Grid([""] * 5, awkward, [awkward, awkward[::-1]]),
        Grid([group for group in awkward for _ in range(4)], ["heading"] * 20, [["0.912 (0.900 to 0.924)"] * 20]),
        Grid(["", ""], ["a", "b"], [["x", awkward[-1]], *[["[", "y"]] * 150]),
        Grid([""], ["no rows"], []),
    ]
    latex([to_latex(grid, "A note\nof two lines.") for grid in grids])
