import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirvana_core.data.tables.schema import Column, Schema

SCHEMA = Schema(
    (
        Column("flow", "number", gap_markers=(-999.9,), gap_words=("Bad",), unit="m3/h"),
        Column("on", "number", binary=True, optional=True, gap_share=0.1),
        Column("mode", "category", ("07", "NA", "auto"), rare_categories=("turbo",)),
    ),
    time_columns=("day", "clock"),
    date_order="day first",
)


def test_a_schema_survives_json():
    assert Schema.from_dict(json.loads(json.dumps(SCHEMA.to_dict()))) == SCHEMA


def test_a_schema_of_format_1_reads_rows_as_it_did():
    stored = json.loads((Path(__file__).parents[2] / "released/format1/validator.json").read_text())["inputs"]["schema"]
    row = {"flow": "-999", "level": "2,5", "heat": "", "mode": "MANUAL"}
    x, problem = Schema.from_dict(stored).read_row(row)
    np.testing.assert_array_equal(x, [-999, 2.5, np.nan, 0, 1])
    assert problem == "missing value in heat"
    # Format 1 stored every code as a plain number, and took NA for a gap.
    old = Schema((Column("code", "category", ("0.5", "7", "100", "x"), optional=True),))
    X, problems = old.read_frame(pd.DataFrame({"code": ["0.50", "007", "1E2", "NA"]}))
    assert X.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]] and not problems.any()


@pytest.mark.parametrize(
    ("row", "inputs", "problem"),
    [
        (["61.5 m3/h", "TRUE", "auto"], [61.5, 1, 0, 0, 1], ""),
        ([61.5, None, 7], [61.5, np.nan, 1, 0, 0], ""),
        ([np.float32(-999.9), False, "NA"], [np.nan, 0, 0, 1, 0], "missing value in flow"),
        (["Bad", 1, "turbo"], [np.nan, 1, 0, 0, 0], "missing value in flow"),
        (["3 l/s", 1, "007"], [np.nan, 1, 0, 0, 0], 'unreadable value "3 l/s" in flow; unseen category "007" in mode'),
    ],
)
def test_a_row_is_read_with_the_units_and_gap_markers_of_training(row, inputs, problem):
    x, found = SCHEMA.read_row(dict(zip(["Flow ", "on", "mode"], row, strict=True)))
    np.testing.assert_array_equal(x, inputs)
    assert found == problem


cells = st.sampled_from(
    [1, 2.5, -999.9, True, None, np.nan, np.inf, "", "Bad", "2,5 m3/h", "yes", "NA", "auto", "turbo"]
)


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(SCHEMA.columns, cells)), min_size=2, max_size=6))
def test_a_row_alone_is_read_as_in_a_table(rows):
    rows = [row | {"flow": 1} if row["flow"] is True else row for row in rows]
    X, problems = SCHEMA.read_frame(pd.DataFrame(rows, dtype=object))
    alone = [SCHEMA.read_row(row) for row in rows]
    np.testing.assert_array_equal(X, [x for x, _ in alone])
    assert problems.tolist() == [problem for _, problem in alone]


def test_a_column_that_often_had_gaps_may_have_some_but_not_be_empty():
    table = pd.DataFrame({"flow": 1.0, "on": [np.nan, 1] * 20, "mode": "auto"})
    assert not SCHEMA.read_frame(table)[1].any()
    assert set(SCHEMA.read_frame(table.assign(on=np.nan))[1]) == {"missing value in on"}


def test_new_dates_are_read_in_the_order_of_training():
    table = pd.DataFrame({"day": ["01/03/2024", "01/02/2024"], "clock": ["10:00", "11:00"]})
    assert pd.to_datetime(SCHEMA.times(table), unit="s").strftime("%b %d %H").tolist() == ["Mar 01 10", "Feb 01 11"]
    assert SCHEMA.times(table.drop(columns="day")) is None
