"""Values that look like something else, read through the documented `Study`."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from generated import plant

from nirvana import Study

ROWS = 300
TABLE = plant(ROWS)[["heat", "state"]]
RANDOM = np.random.default_rng(0)


def data_of(table, file):
    table.to_csv(file, index=False)
    return Study(file, "smoke", label="state").data


@pytest.mark.parametrize("share", [0.02, 0.17, 0.4])
def test_a_flow_of_zero_is_a_reading(share, tmp_path):
    flow = np.where(RANDOM.random(ROWS) < share, 0, RANDOM.normal(60, 2, ROWS)).round(2)
    np.testing.assert_array_equal(data_of(TABLE.assign(flow=flow), tmp_path / "a.csv").rows.flow, flow)


@pytest.mark.parametrize(("marker", "values"), [(-7999, range(-100, 20, 10)), (-8888, range(-3, 4))])
def test_a_marker_among_a_few_values_is_a_gap_also_if_some_are_negative(marker, values, tmp_path):
    setting = np.where(np.arange(ROWS) % 30 == 0, marker, RANDOM.choice(values, ROWS))
    found = data_of(TABLE.assign(setting=setting), tmp_path / "a.csv").rows.setting
    np.testing.assert_array_equal(found, np.where(setting == marker, np.nan, setting))


@pytest.mark.parametrize(("name", "is_time"), [("response_time", False), ("timeNs", True), ("sensor_timestamp", True)])
def test_large_numbers_in_no_order_are_the_time_only_if_they_are_named_so(name, is_time, tmp_path):
    data = data_of(TABLE.assign(**{name: RANDOM.integers(2e8, 2e9, ROWS)}), tmp_path / "a.csv")
    assert (data.ordered, name in data.rows) == (is_time, not is_time)


@pytest.mark.parametrize(("row", "column"), [(0, 0), (2, 3)])
def test_a_percentage_is_the_same_in_a_workbook_as_in_its_csv(row, column, tmp_path):
    load = RANDOM.integers(50, 1000, ROWS) / 10
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        TABLE.assign(load=(load / 100).round(3)).to_excel(book, index=False, startrow=row, startcol=column)
        for cell in book.sheets["Sheet1"][openpyxl.utils.get_column_letter(column + 3)]:
            cell.number_format = "0.0%"
    in_csv = data_of(TABLE.assign(load=[f"{value}%" for value in load]), tmp_path / "a.csv")
    np.testing.assert_array_equal(in_csv.rows.load, load)
    np.testing.assert_array_equal(Study(tmp_path / "a.xlsx", "smoke", label="state").data.X, in_csv.X)
