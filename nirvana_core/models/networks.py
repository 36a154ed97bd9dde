"""New networks: from a recipe, with weights that depend on a seed alone, or as the copy of a model."""

import copy
import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.reading import Snapshot, architecture_key, prepare
from nirvana_core.mc_dropout.replica import DROPOUT_LAYERS, frozen_copy, layers_of
from nirvana_core.models.recipes import Builder, Recipe

TARGET_UNITS = "target_units"  # the name of a regression's last layer


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A layer that is given no seed takes one from Python's `random`, which all threads share, so they take turns."""
    with tracing.LOCK:
        state = random.getstate()
        random.seed(int(seed))
        try:
            yield
        finally:
            random.setstate(state)


def _stack_of(recipe: Recipe, shape: tuple[int, ...], classes: int, seed: int) -> list[keras.Layer]:
    stack: list[keras.Layer] = []

    def add_dense(width: int, activation: str | None) -> None:
        initializer = keras.initializers.GlorotUniform(seed=100 * seed + len(stack))
        stack.append(layers.Dense(width, activation, kernel_initializer=initializer, name=f"dense_{len(stack)}"))

    if recipe.per_point:
        stack.append(PointFeatures(recipe.per_point, seed=100 * seed + 50, name="point_features"))
    elif len(shape) > 1:
        stack.append(layers.Flatten(name="flatten"))
    for number, width in enumerate(recipe.widths, start=1):
        add_dense(width, "relu")
        if recipe.dropout_after_last or number < len(recipe.widths):
            stack.append(layers.Dropout(recipe.rate, seed=len(stack), name=f"dropout_{len(stack)}"))
    add_dense(classes or 1, "softmax" if classes else None)
    return stack


def _set_dropout_rates(model: keras.Model, rate: float) -> None:
    for layer in layers_of(model):
        if isinstance(layer, DROPOUT_LAYERS) and layer.rate > 0:
            layer.rate = rate
        for name in ("dropout", "recurrent_dropout"):  # of recurrent cells and of attention
            if isinstance(vars(layer).get(name), float) and vars(layer)[name] > 0:
                setattr(layer, name, rate)


def _users_network(builder: Builder, rate: float | None, shape: tuple[int, ...], classes: int, seed: int) -> Any:
    blank = np.zeros((1, *shape), np.float32)
    with _seeded(seed):
        model = builder(shape, classes)
        if not isinstance(model, keras.Model):
            raise InputError(f"The function that builds the network must return a Keras model, not {model!r}.")
        if rate is not None:
            _set_dropout_rates(model, rate)
        forward, _ = prepare(model, blank, "classification" if classes else "regression")  # creates missing weights
    if forward.classes != classes:
        raise InputError(f"The network that was built has {forward.classes} classes, and the data has {classes}.")
    if (
        classes and forward.readout.width == 1 and forward.readout.ending == "logits"
    ):  # or it would pass for a regression
        return keras.Sequential([keras.Input(shape), model, layers.Activation("sigmoid")])
    return model


def build(recipe: Recipe, shape: tuple[int, ...], classes: int, seed: int) -> keras.Model:
    """An untrained network for rows of `shape`. With 0 classes it is a regression.

    A regression ends in a frozen layer, which training sets so that it turns standard scores into the target's units.
    """
    shape = tuple(shape)
    if recipe.build is None:
        stack = _stack_of(recipe, shape, classes, seed)
    else:
        stack = [_users_network(recipe.build, recipe.rate, shape, classes, seed)]
        if classes:
            return stack[0]
    if not classes:
        stack.append(layers.Dense(1, kernel_initializer="ones", trainable=False, name=TARGET_UNITS))
    return keras.Sequential([keras.Input(shape), *stack], name="network")


def _from_config(model: keras.Model) -> keras.Model:
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


def _by_saving(model: keras.Model, snapshot: Snapshot) -> keras.Model:
    """Keras' `deepcopy` saves a model and opens it, for which it must be told of the user's classes and functions."""
    with keras.saving.custom_object_scope({code.__name__: code for code in snapshot.user_code()}):
        return copy.deepcopy(model)


def _with_new_variables(model: keras.Model, snapshot: Snapshot) -> keras.Model:
    """The result can be run and trained, but like its original it cannot be saved."""
    replacements = {id(variable): copy.deepcopy(variable) for variable in model.variables}
    for value in snapshot.attributes:
        if isinstance(value, keras.random.SeedGenerator):
            generator = replacements[id(value)] = copy.copy(value)
            generator.state = replacements[id(value.state)]
    result = frozen_copy(model, replacements)
    result.train_function = result.test_function = result.predict_function = None  # those were traced for the original
    return result


def copy_of(model: keras.Model) -> keras.Model:
    """A model with the same layers and loss, and its own copy of the weights."""
    snapshot = Snapshot(model)
    with tracing.LOCK:  # new layers draw seeds, which would disturb a network that another thread is building
        if architecture_key(model, snapshot) is not None:  # its config and its weights are all there is to it
            result = _from_config(model)
        else:
            try:
                return _by_saving(model, snapshot)
            except TypeError, ValueError, NotImplementedError:  # such as a subclassed model without get_config
                result = _with_new_variables(model, snapshot)
    if model.compiled and (not result.compiled or result.optimizer is model.optimizer):
        optimizer = model.optimizer and type(model.optimizer).from_config(model.optimizer.get_config())
        result.compile(optimizer, model.loss)
    return result


def _each_point(points: tf.Tensor, weights: list[tf.Tensor]) -> tf.Tensor:
    """(objects, points, 3) -> (objects, points, width), through pairs of kernel and bias."""
    x = tf.reshape(points, (-1, points.shape[-1]))
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        x = tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))
    return tf.reshape(x, (-1, points.shape[1], x.shape[-1]))


@tf.custom_gradient
def _pooled(points: tf.Tensor, kernel: tf.Tensor, *earlier: tf.Tensor) -> Any:
    """Each feature's maximum over the points, before the last bias and ReLU. `earlier` holds the other weights."""
    hidden = _each_point(points, list(earlier))
    features = tf.reshape(tf.reshape(hidden, (-1, kernel.shape[0])) @ kernel, (-1, points.shape[1], kernel.shape[1]))

    def gradient(upstream: tf.Tensor) -> Any:
        sources = [points, kernel, *earlier]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            winners = tf.gather(points, tf.argmax(features, axis=1), batch_dims=1)  # one point for each feature
            maxima = tf.reduce_sum(_each_point(winners, list(earlier)) * tf.transpose(kernel), axis=-1)
        return [tf.convert_to_tensor(part) for part in tape.gradient(maxima, sources, upstream)]

    return tf.reduce_max(features, axis=1), gradient


@keras.saving.register_keras_serializable("nirvana")
class PointFeatures(keras.Layer):
    """The same as `Dense(width, "relu")` for each of `widths` and then `GlobalMaxPooling1D`, with the same weights."""

    def __init__(self, widths: tuple[int, ...], seed: int = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.widths = tuple(widths)
        self.seed = seed

    def build(self, shape: tuple[int, ...]) -> None:
        for depth, size in enumerate(itertools.pairwise((shape[-1], *self.widths))):
            self.add_weight(shape=size, initializer=keras.initializers.GlorotUniform(self.seed + depth))
            self.add_weight(shape=size[1:], initializer="zeros")

    def call(self, points: tf.Tensor) -> tf.Tensor:
        *earlier, kernel, bias = map(tf.convert_to_tensor, self.weights)
        # Adding the bias and applying the ReLU keep the order of the points, so both can wait until after the maximum.
        return tf.nn.relu(_pooled(points, kernel, *earlier) + bias)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], self.widths[-1]
