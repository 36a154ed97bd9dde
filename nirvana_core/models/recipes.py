"""How a network is built and trained: the papers' settings, and a user's changes to them."""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from nirvana_core.errors import InputError, check_known, check_whole_number, suggest

Builder = Callable[[tuple[int, ...], int], keras.Model]  # the shape of a row and the number of classes -> a model
SETTINGS = ("widths", "optimizer", "learning_rate", "dropout_in_training", "batch", "patience", "build")
WRAPPERS = ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")  # these need another optimiser inside them
OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(keras.optimizers).items()
    if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and name not in WRAPPERS
}


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 1


def _listed(numbers: tuple[int, ...]) -> str:
    *earlier, last = map(str, numbers)
    return f"{', '.join(earlier)} and {last}" if earlier else last


@dataclass(frozen=True)
class Recipe:
    """A network of hidden layers with dropout after each, or the one that `build` makes, and how to train it."""

    widths: tuple[int, ...] = ()
    per_point: tuple[int, ...] = ()  # layers that are applied to each point alike, and then pooled by their maximum
    dropout_after_last: bool = True  # whether dropout also follows the last hidden layer
    build: Builder | None = None
    rate: float | None = 0.1  # None keeps the rates that `build` gave its layers
    dropout_in_training: bool = False
    optimizer: str = "rmsprop"
    learning_rate: float = 0.01
    batch: int = 256
    patience: int = 20  # training stops after this many epochs without improvement
    stop_on_errors: bool = False  # on few objects, the loss rises from the first epochs while accuracy still improves
    balanced: bool = False  # whether each class weighs the same in the loss, however rare it is

    def __post_init__(self) -> None:
        if not isinstance(self.widths, list | tuple) or not all(map(_is_count, self.widths)):
            raise InputError(f"widths must be a list of whole numbers above 0, such as [64, 32], not {self.widths!r}.")
        if str(self.optimizer).lower() not in OPTIMIZERS:
            hint = suggest(str(self.optimizer), [kind.__name__ for kind in OPTIMIZERS.values()], "Its optimisers")
            raise InputError(f'Keras has no optimiser named "{self.optimizer}". {hint}')
        if not isinstance(self.learning_rate, int | float) or not 0 < self.learning_rate < np.inf:
            raise InputError(f"learning_rate must be a number above 0, such as 0.001, not {self.learning_rate!r}.")
        if not isinstance(self.dropout_in_training, bool):
            raise InputError(f"dropout_in_training must be true or false, not {self.dropout_in_training!r}.")
        check_whole_number("batch", self.batch, least=1)
        check_whole_number("patience", self.patience, least=1)
        # One spelling for each, so that equal recipes share their cached results.
        object.__setattr__(self, "widths", tuple(map(int, self.widths)))
        object.__setattr__(self, "optimizer", self.optimizer.lower())

    def _builder_name(self) -> str:
        function = getattr(self.build, "func", self.build)  # behind a functools.partial
        return getattr(function, "__name__", type(function).__name__)

    def describe(self) -> str:
        """A phrase for captions."""
        if self.build is not None:
            network = f"the network that {self._builder_name()} builds"
        elif self.per_point:
            network = f"a PointNet of {_listed(self.per_point)} units a point, then {_listed(self.widths)} units"
        else:
            layers = "hidden layers" if len(self.widths) > 1 else "a hidden layer"
            network = f"a network with {layers} of {_listed(self.widths)} units"
        optimizer = OPTIMIZERS[self.optimizer].__name__
        dropout = "with dropout" if self.dropout_in_training else "without dropout"
        return f"{network}, trained by {optimizer} at a learning rate of {self.learning_rate:g} {dropout}"

    def settings(self) -> dict[str, Any]:
        """The settings that are in force, as JSON can hold them."""
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if self.build is None:
            del settings["build"]
            return settings | {"widths": list(self.widths), "per_point": list(self.per_point)}
        for unused in ("widths", "per_point", "dropout_after_last"):
            del settings[unused]
        return settings | {"build": f"{self.build.__module__}:{self._builder_name()}"}


LIDAR = Recipe(
    rate=0.09, dropout_in_training=True, optimizer="adam", learning_rate=0.001, batch=32, patience=30, balanced=True
)
RECIPES = {
    "table": Recipe((100, 200, 100)),
    "images": Recipe((32,), optimizer="adam", learning_rate=0.001, batch=32),
    "dense": replace(LIDAR, widths=(100, 200, 100), dropout_after_last=False, stop_on_errors=True),
    "PointNet": replace(LIDAR, widths=(64, 32), per_point=(32, 64)),
}


def _builder(given: Any) -> Builder:
    if isinstance(given, str):
        if ":" not in given:
            raise InputError(
                f'There is no network "{given}". Name a function that builds one as "module:function", or a built-in '
                f"network. {suggest(given, RECIPES, 'Those')}"
            )
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f'Cannot import the function "{given}" that builds the network: {error}.') from error
    if isinstance(given, keras.Model) or not callable(given):
        raise InputError(
            "The network must be a dict of settings, or a function build(shape, classes) that returns a new Keras "
            f"model, not a {type(given).__name__}."
        )
    return given


def recipe_for(default: str, network: Mapping[str, Any] | Builder | str | None = None) -> Recipe:
    """The built-in recipe named `default`, with the changes that a notebook's or a case file's `network` asks for.

    >>> recipe_for("table", {"widths": [32], "optimizer": "SGD"}).describe()
    'a network with a hidden layer of 32 units, trained by SGD at a learning rate of 0.01 without dropout'
    """
    check_known("built-in network", default, RECIPES)
    if network is None:
        return RECIPES[default]
    if isinstance(network, str) and network in RECIPES:
        return RECIPES[network]
    changes: dict[str, Any] = dict(network) if isinstance(network, Mapping) else {"build": network}
    for name in changes:
        if name not in SETTINGS:
            raise InputError(f'A network has no setting "{name}". {suggest(str(name), SETTINGS, "Its settings")}')
    if "build" in changes:
        if "widths" in changes:
            raise InputError("Give a network either widths or a function that builds it, not both.")
        changes |= {"build": _builder(changes["build"]), "widths": (), "per_point": (), "rate": None}
    elif "widths" in changes:
        if changes["widths"] in ([], ()):
            raise InputError("widths is empty. A network needs a hidden layer for its dropout to act on.")
        changes["dropout_after_last"] = True
    return replace(RECIPES[default], **changes)
