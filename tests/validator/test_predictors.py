import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from generated import plant
from generated_logs import by_flow, xy
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import nirvana
from nirvana_core import scores
from nirvana_core.errors import InputError
from nirvana_core.validator.learners import Forest

X, NAMES = xy(1000)
Y = (NAMES == "ok").to_numpy(int)
TRAIN, CALIBRATION, FRESH = slice(300), slice(300, 350), slice(350, None)
STUMPS = {"n_estimators": 5, "max_depth": 1, "n_jobs": 1}


def validated(model, X, y):
    return nirvana.Validator(model).fit(X[TRAIN], y[TRAIN]).calibrate(X[CALIBRATION], y[CALIBRATION])


@pytest.mark.parametrize(
    "estimator",
    [
        RidgeClassifier(),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.8),
        lightgbm.LGBMClassifier(**STUMPS, verbose=-1),
        xgboost.XGBClassifier(**STUMPS),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_is_judged_on_what_it_predicts(estimator):
    checked = validated(estimator.fit(X[TRAIN], Y[TRAIN]), X, Y).check(X[FRESH])
    np.testing.assert_array_equal(checked.prediction, estimator.predict(X[FRESH]))
    assert scores.auroc(checked.prediction != Y[FRESH], checked.p_wrong) > 0.8
    assert checked.variance.isna().all()


def test_boosters_give_the_probability_of_the_second_class():
    for estimator, booster in (
        (lightgbm.LGBMClassifier(**STUMPS, verbose=-1), lambda fitted: fitted.booster_),
        (xgboost.XGBClassifier(**STUMPS), lambda fitted: fitted.get_booster()),
    ):
        checked = validated(booster(estimator.fit(X[TRAIN], Y[TRAIN])), X, Y).check(X[FRESH])
        np.testing.assert_array_equal(checked.prediction, estimator.predict(X[FRESH]))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_table_with_categories_and_gaps_reaches_the_model_as_it_was_trained(dtype, tmp_path):
    table = plant(500).astype({"mode": dtype})
    X, y = table[["flow", "mode", "heat"]], table.state
    if dtype == "str":
        encoder = make_column_transformer((OneHotEncoder(), ["mode"]), remainder="passthrough")
        model = make_pipeline(encoder, LogisticRegression(max_iter=500)).fit(X[TRAIN], y[TRAIN])
    else:
        model = lightgbm.LGBMClassifier(**STUMPS, verbose=-1).fit(X[TRAIN], y[TRAIN])
    validated(model, X, y).save(tmp_path)
    monitor = nirvana.load(tmp_path, model).monitor()
    assert monitor.check(X.iloc[400].to_dict()).prediction == model.predict(X[400:401])[0]
    odd = monitor.check({"heat": None, "flow": 30, "mode": "turbo"})
    assert odd.reason == "missing value in heat; unseen category in mode"


@pytest.mark.parametrize("form", ["labels", "probabilities", "one probability"])
def test_a_column_of_predictions_needs_no_model(form, tmp_path):
    labels = np.where(X.flow >= 0.6, "fault", "ok")
    given = {"labels": labels, "probabilities": by_flow(X), "one probability": by_flow(X)[:, 1]}[form]
    validator = nirvana.Validator(None).fit(X[TRAIN], NAMES[TRAIN])
    validator.calibrate(X[CALIBRATION], NAMES[CALIBRATION], predictions=given[CALIBRATION]).save(tmp_path)
    validator = nirvana.load(tmp_path)
    checked = validator.check(X[FRESH], given[FRESH])
    assert list(checked.prediction) == list(labels[FRESH])
    assert scores.auroc(checked.prediction != NAMES[FRESH], checked.p_wrong) > 0.85
    assert validator.monitor().check(X.iloc[350], given[350]).p_wrong == pytest.approx(checked.p_wrong.iloc[0])
    assert validator.update(X[FRESH], NAMES[FRESH], predictions=given[FRESH]).promise_.kind == "long run"
    if form == "labels":
        odd = validator.explain(X[:2], ["jam", None])
        assert (odd.prediction[0], list(odd.reason)) == ("jam", ["missing or unknown prediction"] * 2)
        with pytest.raises(InputError, match="calibrated on predictions that are plain labels"):
            validator.check(X, by_flow(X))


def test_nothing_but_a_keras_model_imports_tensorflow(tmp_path):
    program = f"""
import sys, numpy as np, nirvana
X = np.random.default_rng(0).normal(size=(90, 2)); y = (X.sum(axis=1) > 0).astype(int)
model = lambda X: (X[:, 0] > 0).astype(int)
nirvana.Validator(model).fit(X[:50], y[:50]).calibrate(X[50:], y[50:]).save({str(tmp_path)!r})
nirvana.load({str(tmp_path)!r}, model).update(X, y).check(X)
assert not {{"tensorflow", "keras", "open3d"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, ExtraTreesRegressor])
def test_a_forest_as_arrays_predicts_as_scikit_learn_does(kind):
    rows = X.to_numpy(np.float32)
    trees = kind(10, random_state=0).fit(rows[TRAIN], Y[TRAIN])
    forest = Forest.from_trees([tree.tree_ for tree in trees.estimators_], 3)
    expected = trees.predict_proba(rows) if kind is ExtraTreesClassifier else trees.predict(rows)[:, None]
    np.testing.assert_allclose(forest.predict(rows), expected, atol=1e-6)


def test_a_wide_table_still_names_its_inputs():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(360, 300))).add_prefix("s")
    X["s7"] = X["s8"] = X["s9"]
    validator = validated(by_flow, X, np.where(X.s0 + X.s1 > 0.6, "fault", "ok"))
    assert validator.explain(X[FRESH].assign(s7=500)).reason.str.match(r"far from the training data in s[789]\b").all()
