"""A reader's edits to the papers' networks and methods: taking them up, and saying how a run then differs."""

import ast
import hashlib
import inspect
import textwrap
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

import keras
from keras.layers import Dense, Dropout, Flatten, GlobalMaxPooling1D

from nirvana.study.chapters import read_from_outside
from nirvana_core.models.recipes import RECIPES, Recipe, recipe_for

HiddenLayers = Callable[[], list[keras.Layer]]
# For each method, what `parts_of` gives for the notebooks as they are shipped.
SHIPPED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PLAIN_VALUES = (bool, int, float, str, type(None))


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


def _is_defined_in(scope: dict[str, Any], value: Any) -> bool:
    return isinstance(value, FunctionType) and value.__globals__ is scope and value.__name__ != "<lambda>"


def _text(value: Any, found: dict[str, str], scope: dict[str, Any]) -> str:
    """A value as text. A notebook's function in it stands there by its name, and is added to `found`."""
    if isinstance(value, dict):
        return _text(list(value.items()), found, scope)
    if isinstance(value, list | tuple):
        return ", ".join(_text(item, found, scope) for item in value)
    if _is_defined_in(scope, value):
        _add(value.__name__, value, found, scope)
    return repr(value) if isinstance(value, PLAIN_VALUES) else getattr(value, "__name__", type(value).__name__)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _add(name: str, value: Any, found: dict[str, str], scope: dict[str, Any]) -> None:
    """Add one of a notebook's names, and those that it reads. Comments and layout do not count."""
    if name in found:
        return
    if isinstance(value, PLAIN_VALUES):
        found[name] = f"= {value!r}"
    elif isinstance(value, dict | list | tuple):
        found[name] = _checksum(_text(value, found, scope))
    elif _is_defined_in(scope, value):
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
        found[name] = _checksum(ast.unparse(tree))
        for other in sorted(read_from_outside(tree) & scope.keys()):
            _add(other, scope[other], found, scope)


def parts_of(function: Callable[..., Any]) -> dict[str, str]:
    """A notebook's function and all that it reads there, by name: each setting's value, and a checksum of the rest."""
    found: dict[str, str] = {}
    _add(function.__name__, function, found, function.__globals__)
    return found


class Departures:
    """What `Study` and `Panel` share: they know how their results depart from the papers' methods."""

    def __init__(self, recipes: dict[str, Recipe], rate: float | None) -> None:
        """`recipes` are the networks that will run, by the names of the built-in ones that they stand for."""
        self._of_network = []
        if any(recipe != RECIPES[name] for name, recipe in recipes.items()):
            self._of_network.append("another network")
        if rate is not None and any(rate != RECIPES[name].rate for name in recipes):
            self._of_network.append(f"dropout rate {rate:g}")
        self._of_method: list[str] = []

    @property
    def departures(self) -> list[str]:
        """Each way in which the network, the rate or the current method is not the paper's."""
        return [*self._of_network, *self._of_method]

    def use_method(self, *functions: Callable[..., Any]) -> None:
        """Name the functions that the next results rest on. If they were edited, each of these results says so."""
        edits = []
        for function in functions:
            shipped = SHIPPED.get(function.__name__, {})
            for name, part in parts_of(function).items():
                if part != shipped.get(name):
                    edits.append(f"{name} {part}" if part.startswith("=") else f"{name} edited")
        self._of_method = list(dict.fromkeys(edits))
