"""Models that Keras 2 saved: tf-keras opens them, and they are rebuilt layer by layer in Keras 3."""

import inspect
import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from keras import ops

from nirvana_core.errors import InputError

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
WEIGHTS = "model.weights.h5"  # inside a .keras file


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


def may_differ(entry: dict[str, Any]) -> bool:
    """Whether one entry of a saved config has a mask or an activation that Keras 3 may treat otherwise."""
    settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
    activations = [settings.get("activation"), settings.get("recurrent_activation")]
    return entry["class_name"] == "Masking" or bool(settings.get("mask_zero")) or "hard_sigmoid" in activations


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
    accepted = {"name", "dtype", *inspect.signature(kind.__init__).parameters}
    if issubclass(kind, keras.layers.RNN):
        accepted.add("zero_output_for_mask")
    layer = kind(**{name: value for name, value in settings.items() if name in accepted and "initializer" not in name})
    layer.trainable = old.trainable
    return layer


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
        result = OPERATIONS[old.symbol](*arguments, *keywords.values(), **named)
        result._keras_history.operation.name = old.name  # Keras would call it "add", which may be a layer's name
        return result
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


def _mask_values(old: Any) -> set[float]:
    """The values that a model or layer may take for padding."""
    return {0, getattr(old, "mask_value", 0)}.union(*map(_mask_values, getattr(old, "layers", [])))


def _example_for(tensor: keras.KerasTensor, padding: float | None, rng: np.random.Generator) -> tf.Tensor:
    """Random rows. With a `padding`, about half of the steps of each sequence hold that value."""
    rows, *row = tensor.shape
    numbers = rng.random((rows or 16, *(size or 64 for size in row)))
    if tensor.dtype == "string":
        return tf.constant(numbers.astype(str))
    if padding is not None:
        numbers[rng.random(numbers.shape[:2]) < 0.5] = padding
    return tf.cast(numbers if "float" in tensor.dtype else numbers.round(), tensor.dtype)


def _examples(old: Any, new: keras.Model) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    for padding in (None, *_mask_values(old)):
        example = [_example_for(tensor, padding, rng) for tensor in new.inputs]
        yield example if len(example) > 1 else example[0]


def _in_inference(old: Any) -> Any:
    """A model that calls its dropout with training=True is random. This twin is not, so it can be compared."""
    import tf_keras

    twin = tf_keras.models.model_from_json(old.to_json().replace('"training": true', '"training": false'))
    twin.set_weights(old.get_weights())
    return twin


def _compare(old: Any, new: keras.Model) -> None:
    for example in _examples(old, new):
        with keras.StatelessScope():
            found = tf.nest.flatten(new(example, training=False))
        for ours, theirs in zip(found, tf.nest.flatten(old(example, training=False)), strict=True):
            tolerance = 3e-2 if "float16" in theirs.dtype.name else 1e-3
            ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
            if not np.allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).max(), equal_nan=True):
                raise InputError(
                    "Keras 3 computes one of its layers or masks differently from Keras 2, which saved it. Build and "
                    "train it in Keras 3, or open it with tf_keras and give a Validator its predict function."
                )


def _with_forward_slashes(path: Path, copy: Path) -> Path:
    """A copy of a .keras file. On Windows, Keras 2 wrote backslashes into the names of the weights."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = io.BytesIO(source.read(name))
            if name == WEIGHTS:
                with h5py.File(content, "r+") as weights:
                    for group in list(weights):
                        weights.move(group, group.replace("\\", "/"))
            target.writestr(name, content.getvalue())
    return copy


def open_keras2(path: Path) -> keras.Model:
    """Open a file whose every entry `is_built_in`, and check on random rows that the new model is the old one."""
    import tf_keras

    with tempfile.TemporaryDirectory() as scratch:
        file = path if h5py.is_hdf5(path) else _with_forward_slashes(path, Path(scratch, "model.keras"))
        old = tf_keras.models.load_model(file, compile=False, safe_mode=True)
    new = _model_like(old)
    if '"training": true' in old.to_json():
        twin = _in_inference(old)
        _compare(twin, _model_like(twin))
    else:
        _compare(old, new)
    return new
