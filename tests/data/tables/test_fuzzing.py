"""Whatever a file holds, the readers give a result or an InputError."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirvana.cases import own_case
from nirvana_core.data.datasets import load
from nirvana_core.data.tables.categories import distinct, to_codes
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.data.tables.numbers import parse_number, to_numbers
from nirvana_core.data.tables.times import holds_times, read_log_times, time_order
from nirvana_core.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def pieces(*options, most=8):
    return st.lists(st.sampled_from(options), max_size=most).map("".join)


numbers = pieces(*"0179.,-+e() '%$\u2212\u202f\u0663²", "999", "1e400", "inf", "nan", " kg", " days ", "00:00:01")
clocks = pieces("10:30", "24:00", ":61", ".5", " pm", "Z", " CET", " Europe/Berlin", " A/B", "+01", "-99:99", most=4)
years = st.sampled_from(["2024", "24", "0000", "0001", "9999", "1", "13", "Feb"])
dates = st.builds(
    lambda parts, separator, clock: f"{separator.join(parts)} {clock}".strip(),
    st.lists(years | st.sampled_from(["01", "2", "31", "00"]), min_size=2, max_size=3),
    st.sampled_from("-/. "),
    clocks,
)
cells = numbers | dates | clocks | st.text(max_size=5) | st.sampled_from(["NA", "ok", "true", "Total", "007"])


@given(
    st.lists(numbers | st.text(max_size=5), min_size=1),
    st.sampled_from([".", ",", "", "?"]),
    st.sampled_from(["", "kg"]),
)
def test_a_column_of_numbers_is_read_as_each_cell_is(texts, mark, unit):
    column = pd.Series([text.strip() for text in texts], name="x", dtype="str")
    column.attrs["decimal"] = {"x": mark}
    with contextlib.suppress(InputError):
        np.testing.assert_array_equal(to_numbers(column, "a.csv", unit), [parse_number(c, mark, unit) for c in column])


@given(st.lists(cells, min_size=1))
def test_every_cell_is_one_of_its_columns_categories_or_missing(texts):
    column = pd.Series([text.strip() for text in texts], dtype="str")
    assert to_codes(column, distinct(column)).min() >= -1


@given(st.lists(dates, min_size=1, max_size=4) | st.lists(cells, min_size=1, max_size=4))
def test_any_text_gives_times_that_order_every_row(texts):
    column = pd.Series(texts, name="when", dtype="str")
    holds_times(column)
    with contextlib.suppress(InputError):
        assert sorted(time_order(read_log_times([column], "a.csv").seconds)) == list(range(len(texts)))


@given(pieces(*',;\t| "\n\r#', "\n", "a", "state", "1", "2.5", "sep=", "\ufeff", most=30).map(str.encode) | st.binary())
def test_any_file_gives_named_columns(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes(content)
    for expect in [], ["state"], ["2"]:
        with contextlib.suppress(InputError):
            assert all(chunk.columns.is_unique and len(chunk) for chunk in read_chunks(path, expect))


@given(
    st.lists(st.lists(cells, min_size=1, max_size=3), min_size=3, max_size=3),
    st.sampled_from(["x", "time", "id", "", "1"]),
    st.sampled_from([{}, {"time": "other"}, {"group": "other"}, {"keep": ["other"]}]),
)
def test_any_cells_give_a_data_set(tmp_path_factory, values, name, settings):
    folder = tmp_path_factory.getbasetemp()
    columns = [(column * 40)[:40] for column in values]
    table = pd.DataFrame(dict(zip([name, "other", "state"], columns, strict=True)))
    table.loc[20:, "state"] = "2"
    table.to_csv(folder / "fuzzed.csv", index=False, escapechar="\\")
    with contextlib.suppress(InputError):
        data = load(own_case("fuzzed", folder, data=["fuzzed.csv"], label="state", **settings))
        assert data.X.shape == (len(data.y), len(data.schema.input_names)) and not np.isinf(data.X).any()
