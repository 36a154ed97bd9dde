import tracemalloc

import numpy as np
import pandas as pd
import pytest
from generated import plant

from nirvana.cases import case_named, own_case
from nirvana.study.loading import load
from nirvana_core.data import datasets
from nirvana_core.data.scaling import Scaling
from nirvana_core.data.tables import kinds
from nirvana_core.errors import InputError


@pytest.fixture
def loaded(tmp_path):
    def save_and_load(table, files=("a.csv",), options=None, **settings):
        table.drop(columns="strain", errors="ignore").to_csv(tmp_path / "a.csv", index=False)
        return load(own_case("mine", tmp_path, data=list(files), label="state", **settings), **(options or {}))

    return save_and_load


def log(rows=2000):
    walks = np.random.default_rng(0).normal(size=(rows, 3)).cumsum(axis=0).round(3)
    return pd.DataFrame(walks, columns=list("abc")).assign(state=np.isin(np.arange(rows) * 10 // rows, [2, 7]))


def test_rows_sorted_by_label_are_independent_and_a_file_named_twice_is_read_once(loaded):
    data = loaded(plant(500).sort_values("state"), files=["a.csv", "*.csv"])
    assert (len(data.y), data.ordered, data.groups) == (500, False, None)


def test_slow_sensors_are_split_by_time_unless_the_user_says_otherwise(loaded):
    assert loaded(log()).ordered
    assert not loaded(log(), split="random").ordered


@pytest.mark.parametrize("split", ["auto", "random"])
def test_copies_of_a_row_form_a_group(loaded, split):
    data = loaded(pd.concat([plant(300)] * 2), split=split)
    assert data.groups.tolist() == list(range(300)) * 2


@pytest.mark.parametrize("stamped", [False, True])
def test_overlapping_exports_of_a_log_are_read_once(loaded, stamped):
    table = log().assign(when=pd.date_range("2024-01-01", periods=2000, freq="min")) if stamped else log()
    data = loaded(pd.concat([table[:1200], table[800:]]))
    assert data.ordered and data.rows.a.tolist() == table.a.tolist()


@pytest.mark.parametrize(("name", "form"), [("patient_id", "{}"), ("Machine", "M-{}")])
def test_an_identifier_that_repeats_names_groups_and_is_no_input(loaded, name, form):
    members = np.random.default_rng(0).integers(40, size=600)
    table = plant(600).assign(**{name: [form.format(member) for member in members]})
    data = loaded(table)
    assert pd.factorize(data.groups)[0].tolist() == pd.factorize(members)[0].tolist()
    assert name not in data.schema.columns and data.X.shape[1] == 5
    assert data.columns.set_index("column")["taken for"][name] == "group"
    assert name in loaded(table, keep=[name]).schema.columns
    assert loaded(table, options={"schema": data.schema, "classes": data.classes}).groups is not None


def test_each_column_is_accounted_for_and_each_row_knows_its_place_in_the_file(loaded):
    table = plant(100).assign(n=range(100), when=pd.date_range("2024-01-01", periods=100, freq="h"))[::-1]
    table.loc[98, "state"] = ""
    data = loaded(table, drop=["heat"])
    uses = ["number", "number", "left out", "category", "label", "left out", "time"]
    assert data.columns[["column", "taken for"]].to_numpy().tolist() == [
        list(pair) for pair in zip(["flow", "level", "heat", "mode", "state", "n", "when"], uses, strict=True)
    ]
    assert data.file_rows.tolist() == [*range(100, 2, -1), 1]
    assert (np.diff(data.times) > 0).all() and data.schema.time_columns == ("when",)


def test_many_categories_take_memory_in_proportion_or_are_refused(loaded, monkeypatch):
    monkeypatch.setattr(kinds, "INDICATOR_CELLS", 200_000)
    table = plant(5000).assign(part=[f"p{number}" for number in np.random.default_rng(0).integers(900, size=5000)])
    tracemalloc.start()
    data = loaded(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.X.shape[1] == 5 + 40 and peak < 5000 * 900 * 8 / 3
    assert not data.schema.read_frame(table)[1].any()
    monkeypatch.setattr(datasets, "MAX_INPUT_CELLS", 1_000_000)
    with pytest.raises(InputError, match=r'limit of 1,000,000 cells.*"part"'):
        loaded(table, options={"keep_all": True})


def test_a_few_wild_readings_do_not_squash_their_column():
    X = np.random.default_rng(0).normal(4000, 10, (2000, 2))
    X[5, 0] = 700_000
    clipped, plain = Scaling.fit(X, "standard", clip_outliers=True)(X), Scaling.fit(X, "standard")(X)
    assert np.delete(clipped[:, 0], 5).std() == pytest.approx(1, abs=0.01) and 20 < clipped[5, 0] < 100
    np.testing.assert_allclose(plain, (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-5)
    np.testing.assert_array_equal(clipped[:, 1], plain[:, 1])


def test_a_case_is_a_table_with_its_label_or_a_file_of_settings(tmp_path):
    for name in ("log10.csv", "log2.csv"):
        plant(50).to_csv(tmp_path / name)
    case = case_named(tmp_path / "log2.csv", label="state")
    assert (case.name, case.label, case.paths) == ("log2", "state", [tmp_path / "log2.csv"])
    (tmp_path / "panel.toml").write_text('data = ["*.csv"]\nlabel = "state"\nkeep = ["flow"]\n[network]\nwidths = [8]')
    case = case_named(tmp_path / "panel.toml")
    assert (case.name, case.keep, case.network) == ("my-panel", ["flow"], {"widths": [8]})
    assert [path.name for path in case.paths] == ["log2.csv", "log10.csv"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "Name the column"),
        ("a.toml", 'data = "a.csv"', r'data = \["a", "b"\]'),
        ("a.toml", 'data = ["a.toml"]\ntolerance = "big"', "tolerance cannot be"),
        ("a.toml", 'data = ["a.toml"]\nlable = "x"', 'Did you mean "label"'),
    ],
)
def test_a_mistake_in_a_case_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        case_named(tmp_path / name)


@pytest.mark.parametrize(
    ("folder", "file", "label", "counts"),
    [
        ("gecco2018", "train.csv.gz", "EVENT", [137840, 1726]),
        ("ur3_cobot", "dataset.xlsx", "grip_lost", [7166, 243]),
        ("room_occupancy", "*.csv", "Room_Occupancy_Count", [8228, 459, 748, 694]),
        ("steel_energy", "*.csv", "Load_Type", [18072, 7272, 9696]),
        ("eeg_eye_state", "*.csv", "class", [8257, 6723]),
        ("robot", "robots.zip", "25", [2205, 2097, 328, 826]),
    ],
)
def test_real_logs_keep_every_row_in_its_order_by_default(real, folder, file, label, counts):
    data = load(own_case("log", real(folder), data=[file], label=label))
    assert data.ordered and np.bincount(data.y).tolist() == counts
    assert data.file_rows.tolist() == list(range(1, sum(counts) + 1))


def test_real_configurations_are_independent_and_real_attacks_are_no_gaps(real):
    data = load(own_case("table", real("jhipster"), data=["*.csv"], label="Test"))
    assert not data.ordered and data.groups is None
    assert not np.isnan(load(own_case("log", real("swat"), data=["*.zip"], label="Normal/Attack")).X).any()


def test_a_column_of_predictions_follows_its_rows_and_is_no_input(loaded):
    table = plant(100).assign(guess=np.arange(100) / 2, when=pd.date_range("2024-01-01", periods=100, freq="h"))
    data = loaded(table[::-1], options={"predictions": "Guess"})
    assert data.predictions.astype(float).tolist() == table.guess.tolist() and "guess" not in data.schema.columns
