from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from nirvana.mc_dropout.sampling import predict
from nirvana.models import training
from nirvana.models.networks import RECIPES, build
from nirvana.models.pointnet import PointFeatures

X = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
y = X[:, :3].argmax(axis=1)


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
def test_updates_are_those_of_keras_optimisers(optimizer):
    recipe = replace(RECIPES["table"], widths=(8,), rate=0, optimizer=optimizer, batch=len(y))
    ours, theirs = (build(recipe, (5,), 3, seed=0) for _ in range(2))
    training.Trainer(ours, recipe, seed=0).fit((X, y), epochs=5)
    theirs.compile(
        keras.optimizers.get({"class_name": optimizer, "config": {"learning_rate": 0.01}}),
        "sparse_categorical_crossentropy",
    )
    theirs.fit(X, y, batch_size=len(y), epochs=5, verbose=0)
    for mine, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-4)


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
    stack = [keras.layers.Dense(8, "relu"), keras.layers.Dense(16, "relu"), keras.layers.GlobalMaxPooling1D()]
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
