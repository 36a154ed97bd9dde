"""What a traced graph assumes about a model: whether the model has changed since, and which models can share it."""

import json
import operator
import types
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana.mc_dropout.replica import is_built_in, layers_of


class Snapshot:
    """The attributes of a model's layers at one moment. Weights need none, since graphs read them on every call."""

    def __init__(self, model: keras.Model) -> None:
        self.layers = layers_of(model)
        self.attributes = self._attributes()

    def _attributes(self) -> list[Any]:
        attributes: list[Any] = []
        for layer in self.layers:
            attributes.extend(vars(layer).values())
        return attributes

    def renew(self) -> None:
        self.attributes = self._attributes()

    def is_current(self) -> bool:
        now = self._attributes()
        return len(now) == len(self.attributes) and all(map(operator.is_, now, self.attributes))

    def user_code(self) -> list[Any]:
        """The classes and functions in the model that are not built in."""
        functions = [value for value in self.attributes if isinstance(value, types.FunctionType | types.MethodType)]
        return [code for code in [*map(type, self.layers), *functions] if not is_built_in(code)]

    def has_user_code(self) -> bool:
        """Whether the model runs code of the user's, which may depend on anything."""
        return bool(self.user_code()) or any(isinstance(layer, keras.layers.Lambda) for layer in self.layers)

    def has_state_besides_weights(self) -> bool:
        """Whether a layer holds numbers that a trace takes for constants, such as adapted means or a vocabulary."""
        return any(
            isinstance(value, tf.Tensor | np.ndarray | tf.saved_model.experimental.TrackableResource)
            for value in self.attributes
        )


def _without_names(config: Any, names: dict[str, int]) -> Any:
    """A config in which layers are numbered rather than named, and which has no seeds."""
    if isinstance(config, dict):
        if isinstance(config.get("name"), str):
            names.setdefault(config["name"], len(names))
        ignored = ("name", "seed", "shared_object_id")
        return {key: _without_names(value, names) for key, value in config.items() if key not in ignored}
    if isinstance(config, list | tuple):  # a functional model refers to a layer as [name, node, tensor]
        return [names.get(item, item) if isinstance(item, str) else _without_names(item, names) for item in config]
    return config


def architecture_key(model: keras.Model, snapshot: Snapshot) -> str | None:
    """A text that is equal for models that differ only in their weights, or None if that cannot be told."""
    if snapshot.has_user_code() or snapshot.has_state_besides_weights():
        return None
    precisions = [layer.dtype_policy.name for layer in snapshot.layers]  # the config holds these as names
    return json.dumps([_without_names(model.get_config(), {}), precisions], default=repr)
