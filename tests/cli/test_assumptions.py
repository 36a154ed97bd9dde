"""What `fit` makes of another system's predictions, and when it has grounds for a guarantee."""

import io

import keras
import numpy as np
import pandas as pd
import pytest
from generated_logs import SENSORS, by_flow, readings

import nirvana

pytestmark = pytest.mark.usefixtures("no_figures")
FIT = ["fit", "data.csv", "--label", "state", "--predictions", "system", "--out", "v"]
TABLE = readings(800).drop(columns="strain").assign(system=lambda rows: by_flow(rows[SENSORS])[:, 1])
MINUTES = pd.date_range("2024-01-01", periods=800, freq="min")


def checked(run, file="data.csv"):
    return pd.read_csv(io.StringIO(run("check", "v", file)[1])).fillna({"reason": ""})


@pytest.mark.parametrize(("column", "options"), [("machine", ["--group", "machine"]), ("patient_id", [])])
def test_calibration_rows_from_the_training_groups_give_no_guarantee(run, column, options):
    data = TABLE.assign(**{column: np.random.default_rng(0).integers(40, size=800)})
    report = run(*FIT, *options, "--calibration", "other.csv", data=data[:400], other=data[400:])[1]
    assert "40 of the 40 calibration groups are also training groups" in report
    assert nirvana.load("v").promise_.kind == "estimate"


def test_so_it_is_in_python_and_when_the_calibration_rows_name_no_group():
    X, y, groups = TABLE[SENSORS], TABLE.state, np.random.default_rng(0).integers(40, size=800)
    validator = nirvana.Validator(by_flow).fit(X[:400], y[:400], groups[:400])
    kinds = [
        validator.calibrate(X[400:], y[400:], each).promise_.kind for each in (groups[400:], None, 40 + groups[400:])
    ]
    assert kinds == ["estimate", "estimate", "guarantee"]


@pytest.mark.parametrize("own_file", [False, True])
def test_readings_that_come_again_at_other_times_are_other_rows(run, own_file):
    log = pd.concat([TABLE[:480], TABLE[:320]]).assign(time=MINUTES)
    tables = {"data": log[:480], "other": log[480:]} if own_file else {"data": log}
    status, report, notes = run(*FIT, *["--calibration", "other.csv"] * own_file, **tables)
    assert status == 0
    assert "of 320 calibration rows" in report
    assert "A log gets an estimate" in report
    assert "training rows" not in report + notes


def test_a_table_of_tags_gets_the_advice_to_pivot(run):
    wide = TABLE[:300].round(1).assign(time=MINUTES[:300])
    _, report, notes = run(*FIT, data=wide.melt(["time", "state", "system"], var_name="tag").sort_values("time"))
    assert "pivot the table" in notes
    assert "A log gets an estimate" in report
    assert "also training rows" not in report


@pytest.mark.parametrize("form", ["probability", "class", "value"])
@pytest.mark.parametrize("ascending", [True, False])
def test_a_table_that_is_sorted_by_its_predictions_keeps_its_guarantee(run, form, ascending):
    table = readings(800)
    score = table.flow + 0.7 * table.level + 0.5 * table.heat
    system = {
        "probability": 1 / (1 + np.exp(score - 0.6)),
        "class": np.where(score > 0.6, "fault", "ok"),
        "value": score,
    }
    data = table[SENSORS].assign(state=table.strain if form == "value" else table.state, system=system[form])
    run(*FIT, data=data.sort_values("system", ascending=ascending, kind="stable"))
    assert nirvana.load("v").promise_.kind == "guarantee"


def test_a_marker_among_a_regressions_predictions_is_flagged_and_leaves_the_tolerance_alone(run):
    table, is_marked = readings(800), np.arange(800) % 40 == 0
    data = table[SENSORS].assign(state=table.strain, system=table.flow.mask(is_marked, -999))
    assert "of no use" not in run(*FIT, data=data)[1]
    error = np.sqrt(np.mean((table.flow - table.strain) ** 2))
    assert nirvana.load("v").tolerance_ == pytest.approx(error, rel=0.15)
    assert list(checked(run).reason == "prediction far outside the range of the labels") == list(is_marked)


def test_an_impossible_probability_flags_its_own_row(run):
    data = TABLE.copy()
    data.loc[[700, 701], "system"] = [1.0000001, -999]
    assert run(*FIT, data=data)[0] == 0
    found = checked(run)
    assert list(found.index[found.reason == "impossible probability"]) == [700, 701]
    assert list(found.prediction.drop(701)) == list(np.where(data.system > 0.5, "ok", "fault")[data.index != 701])


COUNTS = np.random.default_rng(0).poisson(2, 800)


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({"system": 100 * TABLE.system}, "percentages, divide them by 100"),
        ({"system": TABLE.system.map("{:.0%}".format)}, "percentages, divide them by 100"),
        ({"system": 1 - TABLE.system}, '--classes "ok" "fault"'),
        ({"system": -TABLE.flow}, "scores or logits"),
        ({"system": np.where(TABLE.flow > 1.5, -1, 1), "state": (TABLE.state == "fault") * 1}, "outlier detector"),
        ({"system": COUNTS + TABLE.flow / 3, "state": COUNTS}, "--task regression"),
    ],
)
def test_predictions_in_another_form_are_named_and_the_advice_works(run, columns, advice):
    status, _, notes = run(*FIT, data=TABLE.assign(**columns))
    assert status == 1
    assert advice in notes
    if advice.startswith("--"):
        status, report, _ = run(*FIT, *advice.replace('"', "").split())
        assert (status, "of no use" in report) == (0, False)


@pytest.mark.parametrize(("shape", "advice"), [((30, 3), "windows of 30 rows"), ((3,), "--task regression")])
def test_a_model_of_windows_or_of_counts_is_named(run, shape, advice):
    keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(1)]).save("m.keras")
    words = ["fit", "data.csv", "--label", "state", "--model", "m.keras", "--out", "v"]
    assert advice in run(*words, data=TABLE[SENSORS].assign(state=COUNTS))[2]
