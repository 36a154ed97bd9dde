"""A network that a notebook gives as a list of Keras layers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import keras
from keras.layers import Dense, Dropout, Flatten, GlobalMaxPooling1D

from nirvana_core.models.recipes import RECIPES, Recipe, recipe_for

HiddenLayers = Callable[[], list[keras.Layer]]


def _plain_layers(name: str) -> list[keras.Layer]:
    """The hidden layers of a built-in network, as a reader would write them."""
    recipe, stack = RECIPES[name], [Flatten()] if name == "dense" else []
    if recipe.per_point:
        stack = [*(Dense(width, "relu") for width in recipe.per_point), GlobalMaxPooling1D()]
    for width in recipe.widths:
        stack += [Dense(width, "relu"), Dropout(recipe.rate)]
    return stack if recipe.dropout_after_last else stack[:-1]


def _settings(stack: list[keras.Layer]) -> list[tuple[type, dict[str, Any]]]:
    return [(type(layer), layer.get_config() | {"name": None}) for layer in stack]


def recipe_from(name: str, network: Any, layers: Mapping[str, HiddenLayers] | None) -> Recipe:
    """The built-in recipe of that name, with a notebook's `layers` and the changes that `network` asks for.

    Layers that equal the built-in ones are left to the library, whose version of them trains faster.
    """
    recipe = recipe_for(name, network)
    keeps_the_layers = network is None or (isinstance(network, Mapping) and not {"widths", "build"} & set(network))
    if layers is None or not keeps_the_layers or _settings(layers[name]()) == _settings(_plain_layers(name)):
        return recipe
    hidden_layers = layers[name]

    def build(shape: tuple[int, ...], classes: int) -> keras.Model:
        output = Dense(classes, "softmax") if classes else Dense(1)
        return keras.Sequential([keras.Input(shape), *hidden_layers(), output])

    build.__name__ = hidden_layers.__name__
    return replace(recipe, build=build, widths=(), per_point=(), rate=None)
