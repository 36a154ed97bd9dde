"""The validator's own trees."""

import copy

import numpy as np
import pandas as pd
import pytest
from generated_logs import xy
from lightgbm import LGBMClassifier

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.validator import training_rows
from nirvana_core.validator.past_verdicts import PastPredictions

X, Y = xy(4000, slow=True)


def fitted(X, y, **settings):
    return nirvana.Validator("trees", **settings).fit(X[:1200], y[:1200]).calibrate(X[1200:2000], y[1200:2000])


@pytest.fixture(scope="module")
def on_a_log():
    return fitted(X, Y)


def test_under_a_guarantee_the_calibration_labels_change_no_prediction():
    rows, y = xy(3000)
    shuffled = y.copy()
    shuffled[1200:2000] = np.random.default_rng(0).permutation(y[1200:2000])
    validator = fitted(rows, y)
    assert validator.promise_.kind == "guarantee"
    assert (validator.check(rows).prediction == fitted(rows, shuffled).check(rows).prediction).all()
    plain = LGBMClassifier(verbose=-1, n_jobs=1).fit(rows[:1200], y[:1200]).predict(rows[2000:])
    assert np.mean(validator.check(rows[2000:]).prediction != y[2000:]) <= np.mean(plain != y[2000:])


def test_on_a_log_they_use_history_and_in_the_end_learn_from_the_calibration_rows():
    rng = np.random.default_rng(0)
    y = np.arange(3000) // 100 % 2 + 2 * (np.arange(3000) // 100 % 10 == 7) * (np.arange(3000) > 1200)
    rows = y[:, None] + 0.8 * rng.normal(size=(3000, 1))  # Alone, a row is misjudged over a quarter of the time.
    labels = np.array(["a", "b", "c", "c"])[y]
    labels[:3], rows[:3] = "c", 3
    found = fitted(rows, labels, ordered=True).check(rows[2000:]).prediction
    assert np.mean(found != labels[2000:]) < 0.12
    assert np.mean(found[labels[2000:] == "c"] == "c") > 0.8


def test_a_rare_fault_is_found_more_often_than_by_plain_lightgbm():
    rng = np.random.default_rng(0)
    y = (rng.random(12_000) < 0.02).astype(int)
    rows = rng.normal(size=(12_000, 3)) + 1.3 * y[:, None]
    validator = nirvana.Validator("trees").fit(rows[:3000], y[:3000]).calibrate(rows[3000:4000], y[3000:4000])
    faults = rows[4000:][y[4000:] == 1]
    plain = LGBMClassifier(verbose=-1, n_jobs=1).fit(rows[:3000], y[:3000])
    assert validator.check(faults).prediction.mean() > plain.predict(faults).mean() + 0.1


def test_a_regression_beats_its_mean_and_a_wide_table_keeps_its_telling_column():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2200, 300))).add_prefix("s")
    y = 1e-7 * (rows.s290 + 0.1 * rng.normal(size=2200))
    assert fitted(rows, y).check(rows[2000:]).prediction.corr(y[2000:]) > 0.95


def test_a_regression_on_a_log_keeps_its_miss_rate_without_flagging_every_row():
    strain = xy(4000, slow=True, label="strain")[1]
    validator = fitted(X, strain, miss_rate=0.2)
    checked = validator.check(X[2000:])
    wrong = (checked.prediction - strain[2000:]).abs() > validator.tolerance_
    assert (~checked.flagged[wrong]).mean() < 0.2
    assert checked.flagged.mean() < 0.9


def test_updates_refresh_the_trees(on_a_log):
    validator, changed = copy.copy(on_a_log), Y.mask(X.heat < -0.3, "fault")
    before = np.mean(validator.check(X[3500:]).prediction != changed[3500:])
    for start in range(2000, 3500, 500):
        validator.update(X[start : start + 500], changed[start : start + 500])
    assert np.mean(validator.check(X[3500:]).prediction != changed[3500:]) < 0.8 * before
    shares = [validator.with_threshold(miss_rate=rate).promise_.flagged for rate in (0.05, 0.2, 0.4)]
    assert shares[0] > validator.promise_.flagged > shares[1] > shares[2]


@pytest.mark.parametrize("passes_predictions", [False, True])
def test_late_labels_count_against_the_predictions_of_the_time(on_a_log, passes_predictions):
    validator, changed = copy.copy(on_a_log), Y.mask(X.heat < -0.3, "fault")
    monitor = validator.monitor()
    batches = [monitor.check(X[start : start + 500]) for start in range(2000, 4000, 500)]
    for batch in batches:
        given = {"predictions": batch.prediction} if passes_predictions else {}
        validator.update(X.loc[batch.index], changed[batch.index], batch.flagged, **given)
    then = pd.concat(batches)
    wrong = then.prediction != changed[2000:]
    assert f"So far {(wrong & ~then.flagged).sum()} of {wrong.sum()} did" in str(validator.promise_)


def test_checking_rows_again_after_an_update_does_not_replace_their_predictions_of_the_time(on_a_log):
    changed = Y.mask(X.heat < -0.3, "fault")
    validator = copy.copy(on_a_log)
    then = validator.check(X[3000:])
    validator.update(X[2000:3000], changed[2000:3000])
    now = validator.check(X[3000:])
    assert (now.prediction != then.prediction).any()
    told = copy.copy(validator).update(X[3000:], changed[3000:], then.flagged, predictions=then.prediction)
    assert validator.update(X[3000:], changed[3000:], then.flagged).promise_ == told.promise_


def test_the_same_flags_with_two_sets_of_predictions_are_refused():
    past, values, flagged = PastPredictions(), np.arange(6.0).reshape(3, 2), np.array([True, False, True])
    past.add(values, flagged, np.array([0, 1, 1]))
    past.add(values, flagged, np.array([0, 1, 0]))
    assert list(past.find(values[:2], flagged[:2])) == [0, 1]
    with pytest.raises(InputError, match="more than once"):
        past.find(values, flagged)
    with pytest.raises(InputError, match="as predictions="):
        past.find(values, ~flagged)


def test_flags_from_elsewhere_need_their_predictions(on_a_log, tmp_path):
    on_a_log.save(tmp_path)
    with pytest.raises(InputError, match="as predictions="):
        nirvana.load(tmp_path).update(X[2000:], Y[2000:], on_a_log.check(X[2000:]).flagged)


def test_they_learn_from_all_rows_and_store_only_some(monkeypatch, tmp_path):
    expected = fitted(X, Y).check(X[2000:])
    monkeypatch.setattr(training_rows, "MOST_ROWS", 600)
    fitted(X, Y).save(tmp_path)
    loaded = nirvana.load(tmp_path)
    assert len(loaded.training_.truth) == 600
    pd.testing.assert_frame_equal(loaded.check(X[2000:]), expected)
