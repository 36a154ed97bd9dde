"""The papers' networks, with the settings that each is trained with."""

from dataclasses import dataclass, replace

import keras
from keras import layers

from nirvana.models.pointnet import PointFeatures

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
    stop_on_errors: bool = False  # on few objects, the loss rises from the first epochs while accuracy still improves


LIDAR = Recipe((), rate=0.09, dropout_in_training=True, optimizer="adam", learning_rate=0.001, patience=15)
RECIPES = {
    "table": Recipe((100, DROP, 200, DROP, 100, DROP)),
    "images": Recipe((128, DROP, 64, DROP), learning_rate=0.001, batch=32),
    "dense": replace(LIDAR, widths=(100, DROP, 200, DROP, 100), batch=128, stop_on_errors=True),
    "PointNet": replace(LIDAR, widths=(64, DROP, 32, DROP), per_point=(32, 64), batch=32, patience=10),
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

    if recipe.per_point:
        add(PointFeatures, recipe.per_point, seed=100 * seed + 50)
    elif len(shape) > 1:
        add(layers.Flatten)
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
