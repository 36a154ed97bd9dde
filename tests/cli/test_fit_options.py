"""Every pair of `fit`'s options and kinds of data, with the reported error rate held against a count of our own."""

import io
import itertools
import re

import keras
import numpy as np
import pandas as pd
import pytest
from generated_logs import SENSORS, readings

import nirvana

pytestmark = pytest.mark.usefixtures("no_figures")
CHOICES = {
    "source": ["network", "model", "predictions", "trees"],
    "target": ["classes", "rates by class", "regression"],
    "rows": ["independent", "time", "named groups", "found groups", "repeats"],
    "calibration": ["split off", "own file"],
}
TOLERANCE = 1


def pairs_in(case):
    return set(itertools.combinations(case, 2))


def covering_cases():
    """Few combinations among which every two choices meet, and each source meets each kind of rows either way."""
    cases = [
        (source, CHOICES["target"][(first + second + third) % 3], rows, calibration)
        for first, source in enumerate(CHOICES["source"])
        for second, rows in enumerate(CHOICES["rows"])
        for third, calibration in enumerate(CHOICES["calibration"])
    ]
    assert set().union(*map(pairs_in, cases)) == set().union(*map(pairs_in, itertools.product(*CHOICES.values())))
    return cases


def table_of(rows, target, part):
    """`part` 0 is for training, and 1 is later rows of other groups. The other system goes by the flow alone."""
    table = readings(400, seed=part, slow=rows == "time")
    if target == "regression":
        table = table.assign(state=table.strain, system=table.flow)
    else:
        table["system"] = np.where(table.flow > 0.6, "fault", "ok")
    members = 100 * part + np.random.default_rng(part).integers(40, size=400)
    if rows == "time":
        table["time"] = pd.date_range(f"2024-0{part + 1}-01", periods=400, freq="min")
    elif rows == "named groups":
        table["plant"] = [f"P{number}" for number in members]
    elif rows == "found groups":
        table["patient_id"] = members
    elif rows == "repeats":
        table = pd.concat([table, table[:40]]).sample(frac=1, random_state=0)
    return table.drop(columns="strain").reset_index(drop=True)


def save_model_of_the_flow(target):
    is_regression = target == "regression"
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, None if is_regression else "sigmoid")])
    model.set_weights([np.array([[1 if is_regression else -5], [0], [0]]), np.array([0 if is_regression else 3])])
    model.save("model.keras")


def are_wrong(prediction, truth, target):
    return (prediction - truth).abs() > TOLERANCE if target == "regression" else prediction != truth


@pytest.mark.parametrize(("source", "target", "rows", "calibration"), covering_cases())
def test_the_reported_errors_are_those_that_a_count_gives(run, source, target, rows, calibration):
    data, later = table_of(rows, target, 0), table_of(rows, target, 1)
    options = ["--predictions", "system"] if source == "predictions" else ["--drop", "system"]
    options += ["--network"] if source == "network" else []
    if source == "model":
        save_model_of_the_flow(target)
        options += ["--model", "model.keras", *(["--drop", "patient_id"] if rows == "found groups" else [])]
    options += {"rates by class": ["--miss-rate", "fault=0.05"], "regression": ["--tolerance", TOLERANCE]}.get(
        target, []
    )
    options += ["--group", "plant"] if rows == "named groups" else []
    options += ["--calibration", "later.csv"] if calibration == "own file" else []
    status, report, notes = run(
        "fit", "data.csv", "--label", "state", "--profile", "smoke", *options, "--out", "v", data=data, later=later
    )
    assert status == 0, notes

    # The calibration rows are a file of their own, or else those that the validator did not keep as training rows.
    validator, given = nirvana.load("v"), later if calibration == "own file" else data
    assert validator.inputs_.names == SENSORS
    checked = pd.read_csv(io.StringIO(run("check", "v", "given.csv", given=given)[1]))
    if source in ("model", "predictions"):
        assert not are_wrong(checked.prediction, given.system, target).any()
    is_calibration = np.full(len(given), True)
    if calibration == "split off":
        inputs = validator.inputs_.read(given).X
        is_calibration = ~(inputs[:, None] == validator.training_.raw).all(axis=2).any(axis=1)
    wrong = are_wrong(checked.prediction, given.state, target)[is_calibration]
    share, count = re.search(r"wrong on ([\d.]+)% of (\d+) calibration rows", report).groups()
    left_between_parts = len(wrong) - int(count)
    assert 0 <= left_between_parts <= (2 if rows == "time" else 0)
    if source == "trees" and rows == "time":  # They have since learnt these rows too.
        assert float(share) / 100 * int(count) > wrong.sum()
    else:
        assert float(share) / 100 * int(count) == pytest.approx(wrong.sum(), abs=0.25 + left_between_parts)

    may_be_training_rows = source == "model" and calibration == "split off"
    kind = "none" if may_be_training_rows else "estimate" if rows == "time" else "guarantee"
    assert validator.promise_.kind == kind
    if kind == "guarantee":
        assert ("groups with errors" in report) == (rows != "independent")
        assert (~checked.flagged[is_calibration][wrong]).mean() <= 0.15
    assert list(validator.promise_.by_class) == (["fault"] if target == "rates by class" else [])
