"""The way in for every model: check its inputs, and find a forward pass that agrees with Keras on them."""

import functools
import json
import operator
import types
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana_core.errors import InputError, check_task
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.forward import Forward
from nirvana_core.mc_dropout.inputs import Arrays, InputSpec, as_arrays, layout_of, unbatched
from nirvana_core.mc_dropout.outputs import loss_kind
from nirvana_core.mc_dropout.replica import is_built_in, layers_of

ROWS_TO_COMPARE = 8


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
        return len(now) == len(self.attributes) and all(map(operator.is_, now, self.attributes, strict=True))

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


@dataclass(frozen=True)
class _Reading:
    """A forward pass that agreed with Keras on so many rows, when the model was as in the snapshot."""

    forward: Forward
    snapshot: Snapshot
    rows: int
    has_user_code: bool


@dataclass
class _Slot:
    value: Any = None


@functools.lru_cache(maxsize=32)
def _last_reading(model: keras.Model, layout: InputSpec, task: str | None) -> _Slot:
    return _Slot()


@functools.lru_cache(maxsize=tracing.ARCHITECTURES_KEPT)
def _shared_forward(architecture: str, loss: str | None, layout: InputSpec, task: str | None) -> _Slot:
    return _Slot()


def few_rows(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Rows from all over X to try a model on, or one blank row if X has none."""
    count = len(arrays[0])
    if count == 0:
        return [np.full((1, *array.shape[1:]), "" if array.dtype == object else 0, array.dtype) for array in arrays]
    chosen = np.linspace(0, count - 1, min(count, ROWS_TO_COMPARE)).astype(int)
    return [array[chosen] for array in arrays]


def _agrees(forward: Forward, model: keras.Model, rows: list[np.ndarray]) -> bool:
    output = forward.keras_output(model, rows)
    if forward.readout_for(model, output) != forward.readout:  # as when other weights no longer give probabilities
        return False
    expected = forward.readout(output).numpy()
    try:
        return forward.is_close(forward.plain(tracing.values(model), rows).numpy(), expected)
    except tf.errors.OpError:  # such as a graph that holds only for one size of batch
        return False


def _rows_interact(forward: Forward, model: keras.Model, rows: list[np.ndarray]) -> bool | None:
    weights = tracing.values(model)
    together = forward.plain(weights, rows).numpy()
    if (together == together[0]).all():  # equal rows would hide it
        return None
    alone = [forward.plain(weights, [array[[row]] for array in rows]).numpy() for row in range(len(together))]
    return not forward.is_close(np.concatenate(alone), together)


def _new_forward(model: keras.Model, layout: InputSpec, task: str | None, rows: list[np.ndarray]) -> Forward:
    """A traced forward pass if that agrees with Keras, or else one that runs the layers as Keras does."""
    try:
        forward = Forward(model, layout, task, rows, traceable=True)
        if _agrees(forward, model, rows):
            return forward
    except InputError:
        raise
    except Exception:  # Code that is not written for tracing can fail in any way. If it is broken, it fails below too.
        pass
    forward = Forward(model, layout, task, rows, traceable=False)
    if not _agrees(forward, model, rows):
        raise InputError("The model gives different answers each time that it is called on the same rows.")
    return forward


def _read(
    model: keras.Model, snapshot: Snapshot, layout: InputSpec, task: str | None, rows: list[np.ndarray]
) -> Forward:
    """The forward pass of an earlier model of this architecture, or a new one."""
    architecture = architecture_key(model, snapshot)
    shared = _Slot() if architecture is None else _shared_forward(architecture, loss_kind(model), layout, task)
    if shared.value is None:
        with tracing.LOCK:
            if shared.value is None:  # unless another thread got there first
                forward = _new_forward(model, layout, task, rows)
                if snapshot.has_user_code():
                    forward.look_for_dropout_in_training(rows)
                shared.value = forward
                return forward
    if _agrees(shared.value, model, rows):
        return shared.value
    return _new_forward(model, layout, task, rows)


def _checked(last: _Reading | None, model: keras.Model, layout: InputSpec, task: str | None, rows: Any) -> _Reading:
    if last is not None and last.snapshot.is_current() and _agrees(last.forward, model, rows):
        forward, snapshot = last.forward, last.snapshot
    else:
        snapshot = Snapshot(model)
        if not all(layer.built for layer in snapshot.layers):
            model(layout.pack(model, [tf.constant(array) for array in rows]), training=False)
            snapshot = Snapshot(model)
        forward = _read(model, snapshot, layout, task, rows)
    if len(rows[0]) > 1 and forward.rows_interact is None:
        forward.rows_interact = _rows_interact(forward, model, rows)
    snapshot.renew()  # calling a model can set attributes of its layers
    return _Reading(forward, snapshot, len(rows[0]), snapshot.has_user_code())


def prepare(model: keras.Model, X: Any, task: str | None = None) -> tuple[Forward, Arrays]:
    """The model's forward pass, and X as one array per input.

    The pass is compared with Keras on a few rows of X when the model is new or has changed. A model that runs a user's
    own code could change unseen, so it is compared on every call.
    """
    check_task(task)
    X, _ = unbatched(X)
    arrays = as_arrays(model, X)
    layout = layout_of(model, X, arrays)
    slot = _last_reading(model, layout, task)
    last = slot.value
    enough_rows = last is not None and last.rows >= min(len(arrays[0]), ROWS_TO_COMPARE)
    if enough_rows and not last.has_user_code and last.snapshot.is_current():
        return last.forward, arrays
    try:
        slot.value = reading = _checked(last, model, layout, task, few_rows(arrays))
    except InputError:
        raise
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise InputError(f"Keras cannot run the model on these rows. {error}") from error
    return reading.forward, arrays
