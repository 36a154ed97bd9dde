"""Keras models as pure TensorFlow graphs that take their weights as arguments, so that one trace serves many models."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import tensorflow as tf

R = TypeVar("R")
_TRACING = threading.RLock()
_TWINS: dict[str, keras.Model] = {}


def once_per_architecture(build: Callable[..., R]) -> Callable[..., R]:
    """Cache `build(model, *settings)`, which traces graphs and so must not run in two threads at once.

    The networks of `nirvana.models.networks` name their architecture and share an entry. Any other model has its own.
    """
    remembered = functools.lru_cache(maxsize=32)(lambda model, _layers, *settings: build(model, *settings))

    @functools.wraps(build)
    def shared(model: keras.Model, *settings: Any) -> R:
        with _TRACING:
            if architecture := getattr(model, "nirvana_architecture", None):
                model = _TWINS.setdefault(f"{architecture} {[v.trainable for v in model.variables]}", model)
            return remembered(model, tuple(model.layers), *settings)

    return shared


class Graph:
    """A function traced for one signature, which returns one tensor or a nest of them."""

    def __init__(self, function: Callable[..., Any], *signature: Any) -> None:
        with _TRACING:
            self.traced = tf.function(function, autograph=False).get_concrete_function(*signature)

    def __call__(self, *arguments: Any) -> Any:
        # The public call matches the arguments against the signature, which takes longer than a small network does.
        flat = [value if tf.is_tensor(value) else tf.constant(value) for value in tf.nest.flatten(arguments)]
        return self.traced._call_flat(flat, self.traced.captured_inputs)


def values(model: keras.Model) -> list[tf.Tensor]:
    """Handles to the model's variables, which a graph reads for itself."""
    return [variable.value.handle for variable in model.variables]


def specs(model: keras.Model) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((), tf.resource) for _ in model.variables]


def using(model: keras.Model, weights: list[tf.Tensor]) -> keras.StatelessScope:
    """A scope in which `model` computes with `weights`, and from which no update reaches it."""
    read = [
        (variable, tf.ensure_shape(tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable.dtype), variable.shape))
        for variable, handle in zip(model.variables, weights, strict=True)
    ]
    return keras.StatelessScope(read)
