from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models import training
from nirvana_core.models.networks import PointFeatures, build, copy_of
from nirvana_core.models.recipes import RECIPES
from nirvana_core.parallel import each

X = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
y = X[:, :3].argmax(axis=1)


def assert_same_weights(ours, theirs):
    for mine, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["RMSprop", "adam", "sgd", "Nadam", "AdamW"])
def test_updates_are_those_of_keras_optimisers(optimizer):
    recipe = replace(RECIPES["table"], widths=(8,), rate=0, optimizer=optimizer, batch=len(y))
    earlier, ours, theirs = (build(recipe, (5,), 3, seed=0) for _ in range(3))
    training.Trainer(earlier, replace(recipe, learning_rate=0.5), seed=0).fit((X, y), epochs=1)  # it shares the trace
    training.Trainer(ours, recipe, seed=0).fit((X, y), epochs=5)
    theirs.compile(optimizer, "sparse_categorical_crossentropy")
    theirs.optimizer.learning_rate = recipe.learning_rate
    theirs.fit(X, y, batch_size=len(y), epochs=5, verbose=0)
    assert_same_weights(ours, theirs)


class NumPyInside(keras.Layer):
    def call(self, x):
        return x if np.isfinite(x.numpy()).all() else 0 * x

    def compute_output_shape(self, shape):
        return shape


@pytest.mark.parametrize(("activation", "extra"), [(None, NumPyInside), ("sigmoid", layers.Identity)])
def test_a_users_classifier_is_trained_as_model_fit_trains_it(activation, extra):
    numbers, codes = keras.Input((5,), name="numbers"), keras.Input((), dtype="int32", name="codes")
    hidden = layers.Dense(4, use_bias=False, kernel_regularizer="l2", kernel_constraint="non_neg")(extra()(numbers))
    both = layers.Concatenate()([layers.BatchNormalization()(hidden), layers.Embedding(3, 2)(codes)])
    ours = keras.Model([numbers, codes], layers.Dense(1, activation)(both))
    theirs, inputs, labels = copy_of(ours), {"codes": y, "numbers": X}, (X[:, 4] > 0).astype(int)
    recipe = replace(RECIPES["table"], optimizer="sgd", learning_rate=0.1, batch=len(y))
    training.Trainer(ours, recipe, 0, class_weights=[1, 3], task="classification").fit((inputs, labels), epochs=3)
    loss = keras.losses.BinaryCrossentropy(from_logits=activation is None)
    theirs.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True)
    theirs.fit([X, y], labels, batch_size=len(y), epochs=3, class_weight={0: 1, 1: 3}, verbose=0)
    assert_same_weights(ours, theirs)


def test_networks_that_train_at_once_do_not_disturb_each_other():
    def weights(seed):
        recipe = replace(RECIPES["table"], widths=(8,), dropout_in_training=True)
        return training.fit(recipe, (X, y), (X, y), 3, epochs=20, seed=seed).get_weights()[0]

    np.testing.assert_array_equal(list(each(weights, range(4))), [weights(seed) for seed in range(4)])


def test_training_that_diverges_says_so():
    recipe = replace(RECIPES["table"], optimizer="sgd", learning_rate=1e6)
    with pytest.raises(InputError, match="diverged at a learning rate"):
        training.fit(recipe, (X, X[:, 0]), (X, X[:, 0]), 0, epochs=3, seed=0)


def test_dropout_acts_in_training_only_if_the_recipe_says_so():
    def weights(rate, in_training):
        recipe = replace(RECIPES["table"], rate=rate, dropout_in_training=in_training)
        return training.fit(recipe, (X, y), (X, y), 3, epochs=1, seed=0).get_weights()[0]

    np.testing.assert_array_equal(weights(0.1, False), weights(0.5, False))
    np.testing.assert_array_equal(weights(0.5, True), weights(0.5, True))
    assert not np.allclose(weights(0.5, False), weights(0.5, True))


def test_early_stopping_keeps_the_best_epoch():
    stop = X, (y + 1) % 3  # the better it learns, the worse these get
    first, stopped = (training.fit(RECIPES["table"], (X, y), stop, 3, epochs, seed=0) for epochs in (1, 40))
    assert training.mean_loss(predict(stopped, X), stop[1]) <= training.mean_loss(predict(first, X), stop[1])


def test_a_regression_answers_in_the_targets_units():
    target = 400 + 50 * X[:, 0].astype(float)
    network = training.fit(RECIPES["table"], (X[:500], target[:500]), (X[500:], target[500:]), 0, epochs=60, seed=0)
    assert np.abs(predict(network, X)[:, 0] - target).mean() < 10


def test_the_pooling_layer_has_the_values_and_gradients_of_plain_keras_layers():
    rng = np.random.default_rng(0)
    stack = [layers.Dense(8, "relu"), layers.Dense(16, "relu"), layers.GlobalMaxPooling1D()]
    plain, ours = (keras.Sequential([keras.Input((40, 3)), *each]) for each in (stack, [PointFeatures((8, 16))]))
    weights = [rng.normal(size=weight.shape) for weight in plain.weights]
    points, results = tf.constant(rng.normal(size=(5, 40, 3)), tf.float32), []
    for model in (plain, ours):
        model.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(points)
            loss = tf.reduce_sum(tf.sin(model(points)))
        results.append([loss, *tape.gradient(loss, [points, *model.weights])])
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_with_balanced_classes_rows_that_tell_nothing_get_even_probabilities():
    rows = np.zeros((400, 2), np.float32), (np.arange(400) < 40).astype(int)
    for balanced, expected in ((False, 0.1), (True, 0.5)):
        recipe = replace(
            RECIPES["table"], widths=(4,), batch=400, optimizer="adam", learning_rate=0.05, balanced=balanced
        )
        network = training.fit(recipe, rows, rows, 2, epochs=100, seed=0)
        assert network(rows[0][:1]).numpy()[0, 1] == pytest.approx(expected, abs=0.03)
