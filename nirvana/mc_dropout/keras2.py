"""Models that Keras 2 saved: tf-keras opens them, and they are rebuilt layer by layer in Keras 3."""

import inspect
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from nirvana.errors import InputError

# Keras 2 stores arithmetic on tensors under the name of a TensorFlow function. No other name is ever looked up.
OPERATIONS = {
    "__operators__.add": ops.add,
    "math.add": ops.add,
    "math.subtract": ops.subtract,
    "math.multiply": ops.multiply,
    "math.truediv": ops.divide,
    "math.pow": ops.power,
    "math.maximum": ops.maximum,
    "math.minimum": ops.minimum,
    "math.reduce_mean": ops.mean,
    "math.reduce_sum": ops.sum,
    "math.reduce_max": ops.max,
    "math.sigmoid": ops.sigmoid,
    "math.tanh": ops.tanh,
    "nn.relu": ops.relu,
    "nn.softmax": ops.softmax,
    "concat": ops.concatenate,
    "reshape": ops.reshape,
    "expand_dims": ops.expand_dims,
    "squeeze": ops.squeeze,
    "compat.v1.squeeze": ops.squeeze,
    "transpose": ops.transpose,
    "compat.v1.transpose": ops.transpose,
    "__operators__.getitem": ops.get_item,
}
OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda")


@keras.saving.register_keras_serializable("nirvana")
def keras2_hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    """Keras 3 has a function of this name with another slope. Old recurrent layers use it by default."""
    return ops.clip(0.2 * x + 0.5, 0, 1)


def is_built_in(entry: dict[str, Any]) -> bool:
    """Whether one entry of a saved config names something that tf-keras builds without running code from the file."""
    import tf_keras

    name = entry["class_name"]
    if name in OPERATION_LAYERS:
        return entry["config"].get("function") in OPERATIONS
    if name == "Lambda" or not (entry.get("module") or "keras").startswith(("keras", "tf_keras")):
        return False
    places = [tf_keras.layers, tf_keras.initializers, tf_keras.regularizers, tf_keras.constraints]
    others = ("Sequential", "Model", "Functional", "Policy", "TensorShape", "__tuple__", "__ellipsis__", "__numpy__")
    return name in others or any(hasattr(place, name) for place in places)


def _layer_like(old: Any) -> keras.Layer:
    """An unbuilt Keras 3 layer with the settings of a Keras 2 layer."""
    kind = getattr(keras.layers, type(old).__name__, None)
    if kind is None:
        raise InputError(f"The model has a {type(old).__name__} layer, which Keras 3 no longer has.")
    settings = old.get_config() | {"dtype": old.dtype_policy.name}
    if kind is keras.layers.LeakyReLU:
        settings["negative_slope"] = settings.pop("alpha")
    if kind is keras.layers.BatchNormalization and len(settings["axis"]) == 1:
        settings["axis"] = settings["axis"][0]
    if hasattr(old, "get_vocabulary"):
        settings["vocabulary"] = old.get_vocabulary()
    for name in ("activation", "recurrent_activation"):
        if settings.get(name) == "hard_sigmoid":
            settings[name] = keras2_hard_sigmoid
    for name in {"layer", "backward_layer", "cell"} & set(settings):
        settings[name] = _converted(getattr(old, name))
    if "cells" in settings:
        settings["cells"] = [_converted(cell) for cell in old.cells]
    accepted = {"name", "dtype", "trainable", *inspect.signature(kind.__init__).parameters}
    if issubclass(kind, keras.layers.RNN):
        accepted.add("zero_output_for_mask")
    return kind(**{name: value for name, value in settings.items() if name in accepted and "initializer" not in name})


def _converted(old: Any) -> keras.Layer:
    return _model_like(old) if hasattr(old, "layers") else _layer_like(old)


def _as_index(saved: Any) -> Any:
    if isinstance(saved, dict):
        return slice(saved["start"], saved["stop"], saved["step"])
    return tuple(map(_as_index, saved)) if isinstance(saved, list | tuple) else saved


def _call(old: Any, new: keras.Layer | None, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Apply to Keras 3 tensors what the Keras 2 layer `old` does."""
    if new is None:
        named = {name: keywords.pop(name) for name in ("axis", "keepdims") if name in keywords}
        for unused in ("name", "conjugate"):
            keywords.pop(unused, None)
        if "slice_spec" in keywords:
            keywords["slice_spec"] = _as_index(keywords["slice_spec"])
        return OPERATIONS[old.symbol](*arguments, *keywords.values(), **named)
    if not getattr(old, "time_major", False):
        return new(*arguments, **keywords)
    output = new(ops.swapaxes(arguments[0], 0, 1), *arguments[1:], **keywords)
    return ops.swapaxes(output, 0, 1) if old.return_sequences else output


def _copy_weights(old: Any, new: keras.Layer) -> None:
    if isinstance(new, keras.layers.TimeDistributed):
        _copy_weights(old.layer, new.layer)
    elif new.weights and not isinstance(new, keras.Model):  # an inner model got its weights when it was converted
        new.set_weights(old.get_weights())
        if isinstance(new, keras.layers.Normalization):
            new.finalize_state()


def _model_like(old: Any) -> keras.Model:
    if not old.inputs:
        raise InputError("The model was saved without the shape of its input.")
    tensors = {
        id(x): keras.Input(batch_shape=tuple(x.shape), dtype=x.dtype.name, name=x.node.layer.name) for x in old.inputs
    }

    def translated(nest: Any) -> Any:
        return tf.nest.map_structure(lambda value: tensors.get(id(value), value), nest)

    layers = {}
    waiting = [node for layer in old.layers for node in layer.inbound_nodes if not node.is_input]
    while ready := [node for node in waiting if all(id(x) in tensors for x in node.keras_inputs)]:
        for node in ready:
            waiting.remove(node)
            if node.layer not in layers and type(node.layer).__name__ not in OPERATION_LAYERS:
                layers[node.layer] = _converted(node.layer)
            outputs = _call(
                node.layer, layers.get(node.layer), translated(node.call_args), translated(node.call_kwargs)
            )
            tensors.update(zip(map(id, tf.nest.flatten(node.outputs)), tf.nest.flatten(outputs), strict=True))
    for old_layer, new_layer in layers.items():
        _copy_weights(old_layer, new_layer)
    inputs, outputs = translated(old.inputs), translated(old.outputs)
    return keras.Model(
        inputs if len(inputs) > 1 else inputs[0], outputs if len(outputs) > 1 else outputs[0], name=old.name
    )


def _example_for(tensor: keras.KerasTensor, rng: np.random.Generator) -> tf.Tensor:
    rows, *row = tensor.shape
    numbers = rng.random((rows or 4, *(size or 64 for size in row)))
    if tensor.dtype == "string":
        return tf.constant(numbers.astype(str))
    return tf.cast(numbers if "float" in tensor.dtype else numbers.round(), tensor.dtype)


def open_keras2(path: Path) -> keras.Model:
    """Open a file whose every entry `is_built_in`, and prove on random rows that the new model is the old one."""
    import tf_keras

    old = tf_keras.models.load_model(path, compile=False, safe_mode=True)
    new = _model_like(old)
    rng = np.random.default_rng(0)
    example = [_example_for(tensor, rng) for tensor in new.inputs]
    example = example if len(example) > 1 else example[0]
    with keras.StatelessScope():
        found = tf.nest.flatten(new(example, training=False))
    for ours, theirs in zip(found, tf.nest.flatten(old(example, training=False)), strict=True):
        tolerance = 3e-2 if "float16" in theirs.dtype.name else 1e-3
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        # A model that insists on dropout is random in Keras 2, so there is nothing to compare with.
        repeatable = np.array_equal(*(tf.nest.flatten(old(example, training=False))[0] for _ in range(2)))
        if repeatable and not np.allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).max(), equal_nan=True):
            raise InputError("Keras 3 computes one of its layers differently from Keras 2, which saved it.")
    return new
