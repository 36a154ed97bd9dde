"""The papers' networks, with the settings that each is trained with."""

from dataclasses import dataclass

import keras
from keras import layers

DROP = 0  # in a list of widths: a Dropout layer


@dataclass(frozen=True)
class Recipe:
    widths: tuple[int, ...]
    per_point: tuple[int, ...] = ()  # layers applied to each point alike, then pooled by their maximum
    rate: float = 0.1
    dropout_in_training: bool = False
    optimizer: str = "rmsprop"
    learning_rate: float = 0.01
    batch: int = 256
    patience: int = 20


RECIPES = {
    "table": Recipe((100, DROP, 200, DROP, 100, DROP)),
    "images": Recipe((128, DROP, 64, DROP), learning_rate=0.001, batch=32),
    "dense": Recipe((100, DROP, 200, DROP, 100), (), 0.09, True, "adam", 0.001, 128, 10),
    "PointNet": Recipe((64, DROP, 32, DROP), (32, 64), 0.09, True, "adam", 0.001, 32, 10),
}


def build(recipe: Recipe, shape: tuple[int, ...], classes: int, seed: int) -> keras.Model:
    """An untrained network for rows of `shape`. With no classes, a regression.

    A regression ends in a frozen layer, which training sets so that it turns standard scores into the target's units.
    """
    stack: list[keras.Layer] = []

    def add(kind: type[keras.Layer], *args: object, **settings: object) -> None:
        if kind is layers.Dense:
            settings["kernel_initializer"] = keras.initializers.GlorotUniform(seed=100 * seed + len(stack))
        stack.append(kind(*args, name=f"{kind.__name__.lower()}_{len(stack)}", **settings))

    for width in recipe.per_point:
        add(layers.Dense, width, "relu")
    if len(shape) > 1:
        add(layers.GlobalMaxPooling1D if recipe.per_point else layers.Flatten)
    for width in recipe.widths:
        if width == DROP:
            add(layers.Dropout, recipe.rate, seed=len(stack))
        else:
            add(layers.Dense, width, "relu")
    add(layers.Dense, classes or 1, "softmax" if classes else None)
    if not classes:
        add(layers.Dense, 1, trainable=False)
    network = keras.Sequential([keras.Input(shape), *stack], name="network")
    network.nirvana_architecture = repr((recipe.widths, recipe.per_point, recipe.rate, shape, classes))
    return network
