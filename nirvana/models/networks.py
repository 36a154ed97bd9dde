"""From a recipe to an untrained network whose initial weights depend on a seed alone."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import layers

from nirvana.errors import InputError
from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.reading import prepare
from nirvana.mc_dropout.replica import DROPOUT_LAYERS, layers_of
from nirvana.models.pointnet import PointFeatures
from nirvana.models.recipes import Builder, Recipe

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
