import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import nirvana
from nirvana_core.errors import InputError


def rows(count, seed):
    """One value is far apart between the classes. Twenty more tell the class too, but little noise overturns them."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    sign = 2 * y[:, None] - 1
    return np.hstack([rng.normal(2 * sign, 0.3), rng.normal(0.05 * sign, 0.01, (count, 20))]).astype(np.float32), y


def fragile():
    """One logit, which leans on the twenty."""
    model = keras.Sequential([keras.Input((21,)), layers.Dense(1)])
    model.set_weights([np.append(0.01, np.full(20, 0.1))[:, None], np.zeros(1)])
    return model


def accuracy_under_attack(model, X, y, epsilon):
    """Exactly, for a linear model."""
    kernel, bias = model.get_weights()
    return np.mean((2 * y - 1) * (X @ kernel + bias)[:, 0] > epsilon * np.linalg.norm(kernel))


@pytest.mark.parametrize(("method", "least_gain"), [("friendly", 0.2), ("pgd", 0.2), ("attack", 0.1), ("nsga2", 0)])
def test_a_hardened_copy_withstands_more_than_the_control_and_the_model_is_left_alone(method, least_gain):
    model, test = fragile(), rows(200, seed=1)
    settings = {"rows_per_round": 10, "rounds": 3, "epochs": 3, "training": {"learning_rate": 0.005}}
    hardened, control = (nirvana.retrain(model, *rows(64, seed=0), 1.5, name, **settings) for name in (method, "none"))
    np.testing.assert_array_equal(model.get_weights()[0], fragile().get_weights()[0])
    assert accuracy_under_attack(hardened, *test, 0) == 1
    assert accuracy_under_attack(hardened, *test, 0.5) > accuracy_under_attack(control, *test, 0.5) + least_gain


def test_named_inputs_batch_normalisation_and_frozen_layers_are_hardened_repeatably_and_saved(tmp_path):
    keras.utils.set_random_seed(0)
    inputs = {"weak": keras.Input((20,), name="weak"), "strong": keras.Input((1,), name="strong")}
    hidden = layers.Dense(8, "relu", trainable=False, name="fixed")(layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, layers.Dense(2, "softmax")(layers.Dropout(0.1)(layers.BatchNormalization()(hidden))))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    X, y = rows(64, seed=0)
    X, seen = {"strong": X[:, :1], "weak": X[:, 1:]}, []
    settings = {"rounds": 2, "epochs": 5, "training": {"learning_rate": 0.01}}
    hardened = nirvana.retrain(model, X, np.eye(2)[y], 0.3, callback=lambda number, _: seen.append(number), **settings)
    assert seen == [0, 1, 2]
    np.testing.assert_array_equal(hardened.get_layer("fixed").kernel, model.get_layer("fixed").kernel)
    assert hardened.evaluate(X, y, verbose=0, return_dict=True)["accuracy"] > 0.95
    hardened.save(tmp_path / "hardened.keras")
    again = nirvana.retrain(model, X, y, 0.3, **settings)
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "hardened.keras")(X), again(X))


def test_lost_accuracy_is_told():
    X, y = rows(64, seed=0)
    with pytest.warns(UserWarning, match="lowered the accuracy on the clean rows of X from 1.00 to 0.00"):
        nirvana.retrain(fragile(), X, y, 0, augment=lambda X, rng: -X, training={"learning_rate": 0.01})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"method": "PGD"}, 'Did you mean "pgd"'),
        ({"rounds": 0}, "rounds must be a whole number"),
        ({"training": {"widths": [3]}}, 'no setting "widths"'),
        ({"X": np.zeros((0, 21)), "y": []}, "no rows"),
    ],
)
def test_mistakes_are_named(mistake, message):
    X, y = rows(8, seed=0)
    with pytest.raises(InputError, match=message):
        nirvana.retrain(**{"model": fragile(), "X": X, "y": y, "epsilon": 1} | mistake)


def test_the_manuals_example_hardens_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/lidar.md").read_text()
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", manual)), found := {})
    assert (found["after"] > found["epsilon"]).mean() > (found["before"] > found["epsilon"]).mean() + 0.1
    assert (found["after"] > 0).mean() > (found["before"] > 0).mean() - 0.02
    assert (tmp_path / "hardened.keras").is_file()
