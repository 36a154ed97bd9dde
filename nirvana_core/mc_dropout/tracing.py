"""Keras models as TensorFlow graphs that take their weights as arguments, so that one trace serves many models."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

# Tracing is Python work, so two threads gain nothing from doing it at once, and would often trace the same graph.
LOCK = threading.RLock()
ARCHITECTURES_KEPT = 128  # The panel comes back to about ninety, once for each experiment.


class NotTraceable(Exception):
    """Raised during a trace by a model that gives Keras' answers only when it runs one operation at a time."""


def traced_once[R](build: Callable[..., R]) -> Callable[..., R]:
    """Remember what `build` returns for the same arguments, of which the first is usually a `Forward`."""
    holder_for = functools.lru_cache(maxsize=ARCHITECTURES_KEPT)(lambda *arguments: [])

    @functools.wraps(build, updated=())
    def remembered(*arguments: Any) -> R:
        if found := holder_for(*arguments):  # without waiting for another thread's trace
            return found[0]
        with LOCK:
            holder = holder_for(*arguments)
            if not holder:
                holder.append(build(*arguments))
            return holder[0]

    return remembered


class Graph:
    """A function traced for one signature. If it calls a model that cannot be traced, it runs as plain Python."""

    def __init__(self, function: Callable[..., Any], *signature: Any) -> None:
        self.function = function
        with LOCK:
            try:
                self.traced = tf.function(function, autograph=False).get_concrete_function(*signature)
            except NotTraceable:
                self.traced = None
        self.captured = [] if self.traced is None else self.traced.captured_inputs

    def __call__(self, *arguments: Any, captured: list[tf.Tensor] | None = None) -> Any:
        """`captured` replaces the tensors that the trace took from outside, such as the handles of variables."""
        if self.traced is None:
            return self.function(*tf.nest.map_structure(tf.convert_to_tensor, arguments))
        flat = [value if isinstance(value, tf.Tensor) else tf.constant(value) for value in tf.nest.flatten(arguments)]
        # The public call matches the arguments against the signature, which takes longer than a small network does.
        return self.traced._call_flat(flat, captured or self.captured)


def one_thread_per_operation(compute: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Inside a trace: `compute()`, a float32 tensor, without TensorFlow spreading each operation over all cores.

    Spreading small operations costs a third more than it gains. MapDefun, here over a single element, is the one way
    to turn it off without changing the settings of the whole process. It runs only on the CPU.
    """
    if tf.config.get_visible_devices("GPU"):
        return compute()
    inner = tf.function(lambda element: compute(), autograph=False).get_concrete_function(tf.TensorSpec(()))
    (results,) = tf.raw_ops.MapDefun(
        arguments=[tf.zeros(1)],
        captured_inputs=inner.captured_inputs,
        output_types=[tf.float32],
        output_shapes=[tf.TensorShape(None)],
        f=inner,
        max_intra_op_parallelism=1,
    )
    return results[0]


def values(model: keras.Model) -> list[tf.Tensor]:
    """Handles to the model's weights. A graph reads them when it runs, so it always sees the current ones."""
    return [weight.value.handle for weight in model.weights]


def specs(model: keras.Model) -> list[tf.TensorSpec]:
    """The signature of `values(model)`."""
    return [tf.TensorSpec((), tf.resource) for _ in model.weights]


def using(model: keras.Model, weights: list[tf.Tensor]) -> keras.StatelessScope:
    """A scope in which `model` computes with `weights`, and from which no update reaches it."""
    replacements = []
    for weight, handle in zip(model.weights, weights, strict=True):
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=weight.dtype)
        replacements.append((weight, tf.ensure_shape(value, weight.shape)))
    return keras.StatelessScope(replacements)
