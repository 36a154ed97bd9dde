import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from generated_logs import xy
from keras import layers

import nirvana
from nirvana_core import scores
from nirvana_core.errors import InputError
from nirvana_core.models.training import fit
from nirvana_core.validator.default_network import DEFAULT_RECIPES, class_weights

TABLE, NAMES = xy(900)
X, Y = TABLE.to_numpy(np.float32), (NAMES == "ok").to_numpy(int)


def validated(model, X, y=Y, **settings):
    def rows(part):
        return keras.tree.map_structure(lambda array: array[part], X)

    validator = nirvana.Validator(model, passes=10, **settings).fit(rows(slice(400)), y[:400])
    return validator.calibrate(rows(slice(400, 450)), y[400:450])


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((3,)), layers.Dense(16, "relu"), layers.Dropout(0.2), layers.Dense(2, "softmax")]
    )


def test_it_judges_the_answer_without_dropout_and_reports_the_uncertainty_with_it(model):
    checked = validated(model, X, np.eye(2)[Y], seed=3).check(X)
    np.testing.assert_array_equal(checked.prediction, model(X).numpy().argmax(axis=1))
    measures = ["entropy", "variance"]
    np.testing.assert_allclose(checked[measures], nirvana.uncertainty(model, X, 10, seed=3)[measures])


def test_a_shuffling_dataset_and_a_negative_seed(model):
    train, calibration = (
        tf.data.Dataset.from_tensor_slices((X[rows], Y[rows])) for rows in (slice(400), slice(400, 450))
    )
    validator = nirvana.Validator(model, passes=10, seed=-1).fit(train.shuffle(400).batch(64))
    checked = validator.calibrate(calibration.batch(64)).check(tf.data.Dataset.from_tensor_slices(X[450:]).batch(64))
    assert scores.auroc(checked.prediction != Y[450:], checked.p_wrong) > 0.85
    with pytest.raises(InputError, match="without end"):
        validator.check(train.batch(8).repeat())


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_and_no_dropout(activation):
    keras.utils.set_random_seed(0)
    checked = validated(keras.Sequential([keras.Input((3,)), layers.Dense(1, activation)]), X).check(X[450:])
    assert scores.auroc(checked.prediction != Y[450:], checked.p_wrong) > 0.85
    assert checked.variance.isna().all()


def test_named_inputs_and_nine_digit_identifiers(tmp_path):
    keras.utils.set_random_seed(0)
    known = list(range(123_456_701, 123_456_709))
    speed, part = keras.Input((3,), name="speed"), keras.Input((1,), dtype="int64", name="part")
    joined = layers.Concatenate()([speed, layers.IntegerLookup(vocabulary=known, output_mode="one_hot")(part)])
    model = keras.Model([speed, part], layers.Dense(2, "softmax")(layers.Dropout(0.1)(joined)))
    named = {"part": np.random.default_rng(0).choice(known, (900, 1)), "speed": X}
    validated(model, named).save(tmp_path)
    validator = nirvana.load(tmp_path)
    checked = validator.explain(named)
    np.testing.assert_array_equal(checked.prediction, model([X, named["part"]]).numpy().argmax(axis=1))
    assert set(validator.explain(named | {"speed": X + 50}).reason) == {"far from the training data in speed"}
    pd.testing.assert_frame_equal(validator.explain([X, named["part"]]), checked)
    row = validator.monitor().check({name: array[5] for name, array in named.items()})
    assert row.p_wrong == pytest.approx(checked.p_wrong[5], abs=1e-5)


def test_outputs_that_cannot_be_judged_are_refused(model):
    values = keras.Sequential([keras.Input((3,)), layers.Dense(3)])
    values.compile(loss="mse")
    for call, message in (
        (lambda: validated(values, X, X), "several labels or several values"),
        (lambda: validated(values, X), "3 values a row"),
        (lambda: validated(model, X, X[:, :2] > 0), "several labels or several values"),
        (lambda: validated(model, X, Y + 1), "2 classes, numbered from 0"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_a_model_that_could_not_be_opened_again_is_not_saved(tmp_path):
    class AlwaysOnDropoutOfOurOwnMaking(layers.Dropout):
        pass

    model = keras.Sequential([keras.Input((3,)), AlwaysOnDropoutOfOurOwnMaking(0.1), layers.Dense(2, "softmax")])
    with pytest.raises(InputError, match="AlwaysOnDropoutOfOurOwnMaking"):
        validated(model, X).save(tmp_path / "v")
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]


def test_the_default_network_finds_a_rare_fault_whatever_the_seed():
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.02).astype(int)
    X = (rng.normal(size=(6000, 3)) + 1.3 * y[:, None]).astype(np.float32)
    recalls = []
    for seed, weights in ((0, None), (0, class_weights(y, 2)), (1, class_weights(y, 2))):
        network = fit(
            DEFAULT_RECIPES["table"], (X[:2500], y[:2500]), (X[2500:3000], y[2500:3000]), 2, 15, seed, weights
        )
        recalls.append(network(X[3000:][y[3000:] == 1]).numpy().argmax(axis=1).mean())
    unweighted, *weighted = recalls
    assert min(weighted) > unweighted + 0.15
    assert np.ptp(weighted) < 0.15
