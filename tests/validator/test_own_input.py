"""A model gets the user's own input: `prediction` is what its `predict` gives, on every row that it accepts."""

import datetime

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from generated_logs import readings
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import nirvana
from nirvana_core.errors import InputError

TABLE = readings(240)
Y, STEP = TABLE.state, np.digitize(TABLE.strain, [0, 1])  # STEP says much about Y, so that a change to it shows
TRAIN, CALIBRATION, FRESH = slice(150), slice(150, 200), slice(200, None)
WORDS = np.array(["calm", "noisy", "smoking"])[STEP]
TEXTS = [f"pump {number} is {word}" for number, word in enumerate(WORDS)]
TREES = {"n_estimators": 5, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}


def pipeline(step):
    """A model of the flow, and of whatever `step` makes of the column "x"."""
    columns = make_column_transformer((step, ["x"]), ("passthrough", ["flow"]))
    return make_pipeline(columns, LogisticRegression())


def by_column(function):
    return pipeline(FunctionTransformer(lambda table: function(table.x).to_frame()))


def with_x(values, dtype=None):
    return pd.DataFrame({"flow": TABLE.flow, "x": pd.Series(values, dtype=dtype)})


def with_first(value):
    """Changes the first fresh row's "x", in whatever type pandas then gives the column."""
    return lambda X: X.assign(x=[value, *X.x[1:]])


LENIENT, STRICT = pipeline(OneHotEncoder(handle_unknown="ignore")), pipeline(OneHotEncoder())
CODES = (101 + STEP).astype(str)
LEVELS = pd.CategoricalDtype(["calm", "noisy", "smoking"], ordered=True)
SECONDS = pd.to_timedelta(1 + STEP, unit="s")
CASES = {
    "list of texts": (make_pipeline(TfidfVectorizer(), LogisticRegression(C=9)), TEXTS, None),
    "series of texts": (
        make_pipeline(FunctionTransformer(lambda texts: texts.str.upper()), TfidfVectorizer(), LogisticRegression(C=9)),
        pd.Series(TEXTS),
        None,
    ),
    "column of texts": (
        make_pipeline(make_column_transformer((TfidfVectorizer(), "x")), LogisticRegression(C=9)),
        with_x(TEXTS),
        None,
    ),
    "identifier": (pipeline("drop"), with_x(TEXTS), None),
    "ignored category": (LENIENT, with_x(WORDS), with_first("turbo")),
    "rejected category": (STRICT, with_x(WORDS), with_first("turbo")),
    "ignored code": (LENIENT, with_x(CODES), with_first("10A")),
    "rejected code": (STRICT, with_x(CODES), with_first("10A")),
    "rejected number": (STRICT, with_x(101 + STEP), with_first(107)),
    "int32 categories": (lightgbm.LGBMClassifier(**TREES), with_x(STEP.astype("int32"), "category"), None),
    "ordered categories": (by_column(lambda x: x > "calm"), with_x(WORDS, LEVELS), None),
    "intervals": (LENIENT, with_x(pd.cut(TABLE.strain, 4)), None),
    "durations": (
        by_column(lambda x: x.dt.total_seconds()),
        with_x(SECONDS.as_unit("us")),
        lambda X: X.assign(x=X.x.dt.as_unit("s")),
    ),
    "timestamps": (
        by_column(lambda x: x.dt.hour),
        with_x(pd.Timestamp("2024-01-01", tz="Europe/Berlin") + pd.to_timedelta(STEP, unit="h")),
        None,
    ),
    "dates": (
        by_column(lambda x: x.map(datetime.date.weekday)),
        with_x([datetime.date(2024, 1, 1 + n) for n in STEP]),
        None,
    ),
    "booleans": (pipeline("passthrough"), with_x(STEP > 1, "boolean"), None),
    "nullable integers": (
        pipeline(SimpleImputer(strategy="constant", fill_value=9)),
        with_x(STEP, "Int64"),
        lambda X: X.assign(x=X.x.mask(X.index % 3 == 0)),
    ),
    "accepted gap": (HistGradientBoostingClassifier(max_iter=5), with_x(TABLE.strain), with_first(np.nan)),
    "rejected gap": (LogisticRegression(), with_x(TABLE.strain), with_first(np.nan)),
    "sparse": (LogisticRegression(), scipy.sparse.csr_matrix(np.eye(3)[STEP]), None),
    "regression": (make_pipeline(STRICT[0], LinearRegression()), with_x(WORDS), with_first("turbo")),
}


def own_answer(model, X):
    try:
        return model.predict(X)[0]
    except ValueError, TypeError:
        return None


@pytest.mark.parametrize("name", CASES)
def test_the_prediction_is_the_models_own_and_another_model_is_refused(name, tmp_path):
    template, X, change = CASES[name]
    y = TABLE.strain if name == "regression" else Y
    model, fresh = clone(template).fit(X[TRAIN], y[TRAIN]), change(X[FRESH]) if change else X[FRESH]
    nirvana.Validator(model).fit(X[TRAIN], y[TRAIN]).calibrate(X[CALIBRATION], y[CALIBRATION]).save(tmp_path)
    validator = nirvana.load(tmp_path, model)
    checked = validator.explain(fresh).reset_index(drop=True)

    expected = pd.Series([own_answer(model, fresh[row : row + 1]) for row in range(len(checked))])
    accepted = expected.notna()
    assert list(~accepted) == [row == 0 and name.startswith(("rejected", "regression")) for row in checked.index]
    pd.testing.assert_series_equal(
        checked.prediction[accepted], expected[accepted], check_dtype=False, check_names=False
    )
    assert checked.flagged[~accepted].all()
    assert checked.reason[~accepted].str.match("missing value in x|unseen category in x|rejected by the model").all()
    assert checked.reason.str.match("unseen|far").sum() <= 1
    if isinstance(fresh, pd.DataFrame) and name != "regression":
        monitor = validator.monitor()
        assert [monitor.check(row).prediction for row in fresh[1:9].to_dict("records")] == list(expected[1:9])

    opposite = -y if name == "regression" else y.map({"ok": "fault", "fault": "ok"})
    with pytest.raises(InputError, match="not the model that the validator was calibrated for"):
        nirvana.load(tmp_path, clone(template).fit(X[TRAIN], opposite[TRAIN]))


def test_a_constant_is_not_taken_for_a_model_of_large_values(tmp_path):
    X, y = TABLE[["flow"]], 101_325 + TABLE.strain
    validator = nirvana.Validator(lambda X: 101_325 + X.flow).fit(X[TRAIN], y[TRAIN])
    validator.calibrate(X[CALIBRATION], y[CALIBRATION]).save(tmp_path)
    with pytest.raises(InputError, match="not the model"):
        nirvana.load(tmp_path, lambda X: np.full(len(X), 101_325.0))


def test_many_rejected_rows_take_few_calls_of_the_model():
    X, calls = TABLE[["flow", "level"]], []
    model = LogisticRegression().fit(X, Y)
    validator = nirvana.Validator(lambda X: calls.append(len(X)) or model.predict_proba(X))
    validator.fit(X[TRAIN], Y[TRAIN]).calibrate(X[CALIBRATION], Y[CALIBRATION])
    gappy = pd.concat([X] * 20, ignore_index=True).assign(level=lambda rows: rows.level.mask(rows.index % 2 == 0))
    calls.clear()
    assert list(validator.explain(gappy).reason == "missing value in level") == list(gappy.level.isna())
    assert len(calls) < 10


class Module:
    __module__ = "torch.nn.modules.module"

    def __call__(self, X):
        raise TypeError("linear(): argument 'input' must be Tensor")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Module(), "A PyTorch module takes tensors"),
        (lambda X: (X.flow.rolling(5).mean() > 0.6)[4:], "For a model of windows"),
        (lambda X: X.pressure, "The model fails on these rows with AttributeError"),
    ],
)
def test_a_model_that_cannot_answer_is_named(model, message):
    X = TABLE[["flow"]]
    with pytest.raises(InputError, match=message):
        nirvana.Validator(model).fit(X[TRAIN], Y[TRAIN]).calibrate(X[CALIBRATION], Y[CALIBRATION])
