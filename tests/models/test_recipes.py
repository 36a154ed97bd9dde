import json
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models import training
from nirvana_core.models.networks import build, copy_of
from nirvana_core.models.recipes import recipe_for
from nirvana_core.parallel import each

X = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)


def one_output(shape, classes):
    return keras.Sequential([layers.Dense(8, "tanh"), layers.Dropout(0.3), layers.Dense(1)])


def test_widths_give_hidden_layers_with_dropout_after_each():
    recipe = recipe_for("dense", {"widths": [7, 4], "optimizer": "aDaM"})
    network = build(recipe, (5,), 3, seed=0)
    assert [getattr(layer, "units", "dropout") for layer in network.layers] == [7, "dropout", 4, "dropout", 3]
    assert "7 and 4 units, trained by Adam" in recipe.describe()
    assert json.loads(json.dumps(recipe.settings()))["widths"] == [7, 4]


def test_a_builder_may_be_named_and_is_described(tmp_path, monkeypatch):
    (tmp_path / "my_networks.py").write_text("def tiny(shape, classes): ...")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = recipe_for("table", "my_networks:tiny")
    assert recipe.settings()["build"] == "my_networks:tiny"
    assert "widths" not in recipe.settings()
    assert "tiny builds" in recipe.describe()
    with pytest.raises(InputError, match="must return a Keras model"):
        build(recipe, (5,), 2, seed=0)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"width": [3]}, 'Did you mean "widths"'),
        ({"widths": 64}, "list of whole numbers"),
        ({"widths": []}, "needs a hidden layer"),
        ({"optimizer": "adan"}, 'Did you mean "Adam"'),
        ({"learning_rate": "0.1"}, "number above 0"),
        ({"dropout_in_training": "false"}, "true or false"),
        ({"batch": 0}, "batch must be"),
        ({"widths": [3], "build": one_output}, "not both"),
        ("absent:build", "Cannot import"),
        ("pointnet", 'Did you mean "PointNet"'),
        ([64, 32], "dict of settings"),
    ],
)
def test_a_mistaken_network_is_named(network, message):
    with pytest.raises(InputError, match=message):
        recipe_for("table", network)


def test_a_builders_initial_weights_depend_on_the_seed_alone_even_in_threads():
    recipe = recipe_for("table", one_output)
    kernels = list(each(lambda seed: build(recipe, (5,), 2, seed).get_weights()[0], [0, 1] * 3))
    np.testing.assert_array_equal(kernels, kernels[:2] * 3)
    assert not np.allclose(kernels[0], kernels[1])


def test_one_output_is_a_logit_for_two_classes_and_a_value_for_a_regression():
    recipe = recipe_for("table", {"build": one_output, "batch": 32})
    labels, values = (X[:, 0] > 0).astype(int), 400 + 50 * X[:, 0]
    classifier = training.fit(recipe, (X, labels), (X, labels), 2, epochs=10, seed=0)
    assert np.mean(predict(classifier, X).argmax(axis=1) == labels) > 0.95
    regression = training.fit(recipe, (X, values), (X, values), 0, epochs=10, seed=0)
    assert np.abs(predict(regression, X)[:, 0] - values).mean() < 10
    with pytest.raises(InputError, match="has 2 classes, and the data has 3"):
        build(recipe, (5,), 3, seed=0)


def test_a_rate_reaches_a_builders_layers():
    recipe = recipe_for("table", one_output)
    own, changed = (build(given, (5,), 2, seed=0) for given in (recipe, replace(recipe, rate=0.6)))
    np.testing.assert_array_equal(nirvana.sample(changed, X[:2]), nirvana.sample(own, X[:2], rate=0.6))


@pytest.mark.parametrize("make", [layers.Identity, layers.Normalization, lambda: layers.Lambda(lambda x: 2 * x)])
def test_a_copy_gives_the_same_answers_and_has_weights_of_its_own(make):
    x, first = keras.Input((5,)), make()
    if isinstance(first, layers.Normalization):
        first.adapt(3 * X + 1)
    model = keras.Model(x, layers.Dense(1)(first(x)))
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    expected, copied = predict(model, X), copy_of(model)
    model.set_weights([0 * weight for weight in model.get_weights()])
    np.testing.assert_allclose(predict(copied, X), expected, atol=1e-6)


class WithoutConfig(keras.Model):
    def __init__(self, first):
        super().__init__()
        self.stack = [first, keras.Sequential([layers.Dropout(0.1), layers.Dense(2, "softmax")])]

    def call(self, x):
        return self.stack[1](self.stack[0](x))


def test_a_model_that_keras_cannot_save_is_copied_and_trained_apart_from_the_original():
    model, labels = WithoutConfig(layers.Dense(4)), (X[:, 0] > 0).astype(int)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(X, labels, verbose=0)
    before, copied = predict(model, X), copy_of(model)
    np.testing.assert_array_equal(predict(copied, X), before)
    training.Trainer(copied, recipe_for("table", {"batch": 16}), seed=0).fit((X, labels), epochs=10)
    copied.fit(X, labels, verbose=0)
    assert np.mean(copied(X).numpy().argmax(axis=1) == labels) > 0.9
    np.testing.assert_array_equal(predict(model, X), before)
