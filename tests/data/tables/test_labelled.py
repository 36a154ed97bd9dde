import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from nirvana_core.data.tables import rows
from nirvana_core.data.tables.labelled import read_labelled
from nirvana_core.data.tables.labels import match_labels, typed_classes
from nirvana_core.errors import InputError

ROWS = 120
MOMENTS = pd.date_range("2024-01-10 22:00", periods=ROWS, freq="90min")


@pytest.fixture
def plant():
    rng = np.random.default_rng(0)
    choices = {"mode": ["auto", "off"], "state": ["ok", "fault"]}
    return pd.DataFrame({"flow": rng.normal(size=ROWS).round(4)} | {k: rng.choice(v, ROWS) for k, v in choices.items()})


@pytest.fixture
def read(tmp_path):
    def saved(*frames, label="state", **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        return read_labelled(paths, label, **options)

    return saved


def noted(data, *words):
    return any(all(word in note for word in words) for note in data.notes)


def test_a_clean_table_is_read_as_it_is_and_without_notes(read, plant):
    data = read(plant, label="State ")
    assert data.features.to_dict("list") == plant[["flow", "mode"]].to_dict("list")
    assert [data.classes[code] for code in data.y] == plant.state.tolist()
    assert (data.classes, data.time, data.groups, data.notes) == (["fault", "ok"], None, None, [])


def test_files_are_joined_by_name_each_in_its_own_convention(plant, tmp_path):
    plant["state"] = (plant.state == "ok").astype(int)
    plant[:60].to_csv(tmp_path / "a.csv", index=False)
    other = plant[60:].astype({"state": float}).rename(columns=str.upper).iloc[:, ::-1]
    other.to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    data = read_labelled([tmp_path / "a.csv", tmp_path / "b.csv"], "state")
    assert data.features.flow.tolist() == plant.flow.tolist()
    assert (data.classes, data.y.tolist()) == (["0", "1"], plant.state.tolist())


def test_spellings_of_a_label_merge_under_the_commonest(read, plant):
    plant.loc[:1, "state"] = ["F ault", "OK"]
    data = read(plant)
    assert (data.classes, data.y[:2].tolist()) == (["fault", "ok"], [0, 1])
    assert noted(data, "F ault")


@given(st.lists(st.sampled_from([("ok", 0), (" O K", 0), ("1.0", 1), ("1", 1), ("", -1), ("other", -1)]), min_size=1))
def test_a_label_matches_whatever_stands_beside_it(pairs):
    text, codes = zip(*pairs, strict=True)
    assert match_labels(pd.Series(text), ["OK", "1"]).tolist() == list(codes)


def test_without_classes_labels_match_as_numbers():
    np.testing.assert_array_equal(match_labels(pd.Series(["2,5", "", "x"]), []), [2.5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (range(20), None, 20),
        (range(21), None, 0),
        ([0.5, 1], None, 0),
        (range(21), "classification", 21),
        ([0, 1], "regression", 0),
    ],
)
def test_few_whole_numbers_are_classes_unless_told_otherwise(read, plant, values, task, classes):
    y = np.resize(list(values), ROWS)
    data = read(plant.assign(state=y), task=task)
    assert data.classes == [str(value) for value in range(classes)]
    assert data.y.tolist() == y.tolist() and data.y.dtype.kind == ("i" if classes else "f")


def test_rows_that_are_not_data_are_left_out_with_a_note(read, plant):
    plant = plant.assign(level=plant.flow * 2, when=MOMENTS).astype(object)
    plant.loc[0] = ["l/s", "text", "class", "m", "UTC"]
    plant.loc[5, "state"] = ""
    plant.loc[ROWS - 1, "flow"] = "Total"
    data = read(plant)
    assert data.features.flow.tolist() == plant.flow.drop([0, 5, ROWS - 1]).tolist()
    assert len(data.y) == len(data.time) == ROWS - 3
    assert noted(data, "units") and noted(data, 'no "state"') and noted(data, "totals")


def test_stray_words_leave_a_column_numeric(read, plant):
    data = read(plant.assign(flow=plant.flow.astype(object).mask(plant.index < 3, "offline")))
    assert data.features.flow.isna().sum() == 3 and data.features.flow.dtype == float
    assert noted(data, "flow", "offline")


@pytest.mark.parametrize(
    "columns",
    [
        {"when": MOMENTS.strftime("%d/%m/%Y %I:%M:%S %p")},
        {"timestamp": 1.7e9 + 5400 * np.arange(ROWS)},
        {"Time (s)": 5400 * np.arange(ROWS)},
        {"hour": MOMENTS.strftime("%H:%M"), "day": MOMENTS.strftime("%d.%m.%Y")},
        {"clock": MOMENTS.strftime("%H:%M:%S")},
    ],
)
def test_timestamps_become_the_time_and_never_an_input(read, plant, columns):
    data = read(plant.assign(**columns), keep_all=True)
    assert set(np.diff(data.time)) == {5400}
    assert data.schema.columns == ["flow", "mode"] and noted(data, "split by time")


def test_a_duration_is_an_input(read, plant):
    data = read(plant.assign(response_time=plant.flow.abs()))
    assert data.time is None and "response_time" in data.features


def test_a_group_takes_the_place_of_the_time(read, plant):
    data = read(plant.assign(when=MOMENTS), group="mode")
    assert data.time is None and data.schema.columns == ["flow"]
    assert data.groups.tolist() == (plant["mode"] == "off").tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", lambda plant: plant.index + 1),
        ("ticket", lambda plant: [f"T-{row}" for row in plant.index]),
        ("orderId", lambda plant: plant.index * 7919 % 10007),
        ("alarm", lambda plant: (plant.state == "fault") * 5),
        ("verdict", lambda plant: plant.state.map({"ok": "pass", "fault": "fail"})),
    ],
)
def test_identifiers_and_copies_of_the_label_are_named_and_left_out_unless_inputs_are_fixed(read, plant, name, values):
    plant[name] = values(plant)
    default, fixed = read(plant), read(plant, keep_all=True)
    assert name not in default.features and noted(default, name, "left out")
    assert name in fixed.features and noted(fixed, name, "kept")


def test_row_names_are_left_out_even_when_inputs_are_fixed(plant, tmp_path):
    plant.to_csv(tmp_path / "a.csv")
    assert read_labelled([tmp_path / "a.csv"], "state", keep_all=True).schema.columns == ["flow", "mode"]


def test_a_strong_sensor_is_kept(read, plant):
    iris = load_iris(as_frame=True)
    assert read(iris.frame, label="target").schema.columns == iris.feature_names
    data = read(plant.assign(state=plant.flow > 0))
    assert "flow" in data.features and noted(data, "flow", "almost perfectly")


def test_a_numeric_label_in_other_units_is_left_out_but_a_close_measurement_is_not(read, plant):
    noise = np.random.default_rng(1).normal(0, 0.02, ROWS)
    data = read(plant.assign(state=plant.flow * 1.8 + 32, probe=plant.flow + noise))
    assert data.schema.columns == ["mode", "probe"]


def test_calibration_rows_follow_the_given_schema_and_classes(read, plant):
    schema = read(plant).schema
    data = read(plant.assign(mode="fast", extra=1), schema=schema, classes=["ok", "fault"], drop=["gone"])
    assert data.schema == schema and data.features["mode"].isna().all() and noted(data, "unseen category")
    assert data.y.tolist() == (plant.state == "fault").tolist()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"label": "stat"}, 'Did you mean "state"'),
        (lambda t: t, {"label": "fault"}, 'no column "fault"'),
        (lambda t: t, {"drop": ["flo"]}, 'no column "flo"'),
        (lambda t: t, {"drop": ["flow", "mode"]}, "no column to predict"),
        (lambda t: t, {"classes": ["ok", "bad"]}, '"fault" in "state" is no known class'),
        (lambda t: t, {"classes": ["ok", "OK", "fault"]}, "twice"),
        (lambda t: t, {"task": "regression"}, "is not a number"),
        (lambda t: t, {"time": "mode"}, "does not give each row a time"),
        (lambda t: t, {"group": "state"}, "is the label"),
        (lambda t: t[:29], {}, "29 usable rows"),
        (lambda t: t.assign(state="", when=MOMENTS), {}, "0 usable rows"),
        (lambda t: t.assign(state="ok"), {}, 'always "ok"'),
        (lambda t: t.assign(state=[f"s{row}" for row in t.index]), {}, "120 different values"),
        (lambda t: t.assign(flow=t.flow.astype(str) + np.resize([" kg", " g"], ROWS)), {}, 'mixes numbers in "'),
        (lambda t: t, {"keep": ["flo"]}, 'no column "flo"'),
        (lambda t: t, {"keep": ["flow"], "drop": ["Flow"]}, "cannot also be kept"),
    ],
)
def test_a_mistake_is_explained_in_one_line(read, plant, change, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(change(plant), **options)
    assert "\n" not in str(error.value)


def test_too_many_rows_are_refused(read, plant, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 200)
    with pytest.raises(InputError, match="over 200 rows"):
        read(plant, plant)


@pytest.mark.parametrize(
    ("case", "label", "drop", "inputs", "counts", "timed"),
    [
        ("skab", "anomaly", ["changepoint"], 8, [4468, 2296], True),
        ("swat", "Normal/Attack", [], 51, [5418, 39582], True),
        ("robot", "25", [], 24, [2205, 2097, 328, 826], False),
        ("jhipster", "Test", [], 17, [9376, 16880], False),
    ],
)
def test_real_tables_give_their_published_counts(real, case, label, drop, inputs, counts, timed):
    data = read_labelled(sorted(p for p in real(case).iterdir() if p.suffix in (".csv", ".zip")), label, drop=drop)
    assert (len(data.schema.columns), np.bincount(data.y).tolist(), data.time is not None) == (inputs, counts, timed)


@pytest.fixture
def long_plant():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"flow": rng.normal(60, 2, 1000).round(2), "state": rng.choice(["ok", "fault"], 1000)})


@pytest.mark.parametrize("markers", [[-999], [9999], [-1], [4711], [3.4e38], [-999, 999]])
@pytest.mark.parametrize("every", [100, 7])
def test_a_repeated_far_value_is_a_named_gap_unless_the_column_is_kept(read, long_plant, markers, every):
    marked = long_plant.index % every == 0
    long_plant.loc[marked, "flow"] = np.resize(markers, marked.sum())
    data = read(long_plant)
    assert data.features.flow.isna().tolist() == marked.tolist()
    assert noted(data, "flow", f"{markers[0]:.10g}", "read as a gap")
    assert read(long_plant, keep=["flow"]).features.flow.tolist() == long_plant.flow.tolist()


@pytest.mark.parametrize(("marker", "low", "high"), [(-999, 0, 5000), (-999, -3000, 3000), (-777, 0, 4), (255, 0, 2)])
def test_a_marker_is_found_in_a_wide_column_and_among_codes(read, long_plant, marker, low, high):
    values = np.where(long_plant.index % 50, np.random.default_rng(0).integers(low, high, 1000), marker)
    assert read(long_plant.assign(flow=values)).features.flow.isna().tolist() == (values == marker).tolist()


def test_long_tails_idle_zeros_and_readings_that_go_with_the_label_are_no_gaps(read, long_plant):
    rng = np.random.default_rng(1)
    table = long_plant.assign(
        visits=rng.pareto(0.8, 1000).round(),
        amount=rng.lognormal(3, 2, 1000).round(-1),
        pump=long_plant.flow.where(rng.random(1000) < 0.6, 0),
        spoofed=long_plant.flow.mask((long_plant.state == "fault") & (rng.random(1000) < 0.05), 255),
    )
    data = read(table)
    assert data.features.shape[1] == 5 and not data.features.isna().any(axis=None)
    assert noted(data, "spoofed", "255", "real reading")


@pytest.mark.parametrize("label", [lambda table: table.flow + table.index % 7, lambda table: table.index % 2])
def test_a_gap_marker_in_a_label_means_no_label(read, long_plant, label):
    labels = np.where(long_plant.index % 100 == 5, -999, label(long_plant))
    data = read(long_plant.assign(state=labels))
    assert data.y.tolist() == labels[labels != -999].tolist() and noted(data, "-999")
    assert data.file_rows.tolist() == (np.flatnonzero(labels != -999) + 1).tolist()


@pytest.mark.parametrize(
    ("form", "gap"), [("{} m3/h", "0 m3/h"), ("{}%", ""), ("${}", ""), ("{}°C", "n/a"), ("{}", "I/O Timeout")]
)
def test_numbers_with_a_unit_or_with_many_gaps_are_numbers(read, long_plant, form, gap):
    down = (long_plant.index % 5 < 3) & (gap != "0 m3/h")
    data = read(long_plant.assign(flow=long_plant.flow.map(form.format).mask(down, gap)))
    np.testing.assert_array_equal(data.features.flow, long_plant.flow.mask(down))


def test_one_gap_in_training_does_not_excuse_gaps_in_new_rows(read, plant):
    schema = read(plant.assign(flow=plant.flow.mask(plant.index == 3))).schema
    assert schema.read_row({"flow": None, "mode": "off"})[1] == "missing value in flow"


@pytest.mark.parametrize("names", [["007", "010", "07", "1E2"], ["1.1", "1.10", "other"], ["APAC", "EU", "NA"]])
def test_codes_stay_as_they_are_written(read, plant, names):
    codes = np.resize(names, ROWS)
    data = read(plant.assign(state=codes))
    assert sorted(data.classes) == names and [data.classes[index] for index in data.y] == codes.tolist()
    assert read(plant.assign(mode=codes)).features["mode"].tolist() == codes.tolist()


def test_na_is_a_gap_in_a_file_that_writes_it_among_numbers(read, plant):
    plant = plant.astype(object)
    plant.loc[:9, ["flow", "mode"]] = "NA"
    assert read(plant).features["mode"].isna().sum() == 10


def test_classes_come_back_in_the_type_of_their_column():
    for values in [0, 1], [0.5, 2.0], [False, True], ["a", "1"]:
        assert typed_classes(list(map(str, values))).tolist() == values


@pytest.mark.parametrize("name", ["cycle", "k"])
def test_a_counter_that_starts_again_for_each_machine_is_its_age(read, plant, name):
    assert name in read(plant.assign(unit=plant.index // 40, **{name: plant.index % 40})).features


def test_keep_overrides_each_reason_to_leave_a_column_out(read, plant):
    table = plant.assign(n=plant.index, alarm=plant.state == "ok", due=MOMENTS)
    data = read(table, keep=["N", "alarm", "due"])
    assert data.schema.columns == ["flow", "mode", "n", "alarm", "due"]
    np.testing.assert_allclose(np.diff(data.features.due), 1.5 / 24)


@pytest.mark.parametrize(("name", "shuffled"), [("birth_date", False), ("birth_date", True), ("Taufe", True)])
def test_a_date_that_describes_the_row_does_not_make_a_time_series(read, plant, name, shuffled):
    dates = pd.date_range("1950-01-01", periods=ROWS, freq="100D")
    data = read(plant.assign(**{name: np.random.default_rng(0).permutation(dates) if shuffled else dates}))
    assert data.time is None and noted(data, name, "left out")
