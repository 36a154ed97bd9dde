"""From a user's X to the arrays that a Keras model takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from nirvana_core.errors import InputError, suggest


class InputSpec(NamedTuple):
    """What a model is called with: the shape of one row and the dtype of each array, and how the arrays are grouped."""

    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    keys: tuple[str, ...] | None  # for a subclassed model that is given a dict

    def specs(self) -> list[tf.TensorSpec]:
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return [tf.TensorSpec((None, *shape), tf.as_dtype(dtype)) for shape, dtype in pairs]

    def pack(self, model: keras.Model, tensors: list[Any]) -> Any:
        """The argument to call `model` with."""
        if self.keys is not None:
            return dict(zip(self.keys, tensors, strict=True))
        if isinstance(model, keras.Function):  # a functional model, whose inputs may be nested in any way
            return keras.tree.pack_sequence_as(model.input, tensors)
        return tensors[0] if len(tensors) == 1 else list(tensors)


class Arrays(list[np.ndarray]):
    """One array per input, in the order of `model.inputs`."""


def _declared_inputs(model: keras.Model) -> dict[str, keras.KerasTensor]:
    """The model's inputs by name, in Keras' order. A subclassed model declares none."""
    structure = model.input if isinstance(model, keras.Function) else None
    if isinstance(structure, Mapping) and len(structure) == len(model.inputs):
        names = {id(tensor): name for name, tensor in structure.items()}
        return {names.get(id(tensor), tensor.name): tensor for tensor in model.inputs}
    return {tensor.name: tensor for tensor in getattr(model, "inputs", None) or []}


def _is_list_of_arrays(X: Any, dimensions: int) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and all(getattr(part, "ndim", 0) >= dimensions for part in X)


def _parts_for(declared: dict[str, keras.KerasTensor], X: Any) -> list[Any]:
    """The part of X that belongs to each declared input."""
    if isinstance(X, Mapping) or (isinstance(X, pd.DataFrame) and len(declared) > 1):
        for name in declared:
            if name not in X:
                hint = suggest(name, map(str, X.keys()), "The names in X")
                raise InputError(f'The model has an input "{name}", and X has nothing of that name. {hint}')
        return [X[name] for name in declared]
    if len(declared) == 1:
        (tensor,) = declared.values()
        wrapped = _is_list_of_arrays(X, len(tensor.shape)) and len(X) == 1
        return [X[0] if wrapped else X]
    if not isinstance(X, list | tuple) or len(X) != len(declared):
        raise InputError(
            f"The model has {len(declared)} inputs: {', '.join(declared)}. Give X as a dict with those names, or as a "
            "list of one array for each."
        )
    return list(X)


def _as_numbers(part: Any) -> np.ndarray:
    try:
        array = part.toarray() if scipy.sparse.issparse(part) else np.asarray(part)
        if array.dtype.kind in "OUS":  # such as a table with columns of several types
            array = pd.to_numeric(array.ravel()).reshape(array.shape)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers only, in rows of one length: {error}.") from error


def _as_dtype(part: Any, dtype: str | None) -> np.ndarray:
    """`part` as an input of this dtype takes it. Without a dtype, integers stay as they are, as they do in Keras."""
    if dtype == "string":
        text = np.asarray(part, object)
        return np.frompyfunc(lambda cell: cell.decode() if isinstance(cell, bytes) else str(cell), 1, 1)(text)
    given = _as_numbers(part)
    if dtype is None:
        dtype = given.dtype.name if given.dtype.kind in "iu" else "float32"
    with np.errstate(invalid="ignore", over="ignore"):
        array = np.atleast_1d(given.astype(dtype, copy=False))
    if "float" in dtype:
        if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(
                f"Row {row} of X holds NaN, an infinity or a number too large for {dtype}. Fill in or leave out such "
                "rows."
            )
    elif array is not given and (array != given).any():
        place = tuple(np.argwhere(array != given)[0])
        raise InputError(f"Row {place[0]} of X holds {given[place]}, which the model's {dtype} input cannot hold.")
    return array


def _as_declared(part: Any, name: str, tensor: keras.KerasTensor) -> np.ndarray:
    array = _as_dtype(part, tensor.dtype)
    given, wanted = array.shape, tensor.shape
    # Keras adds or removes a last axis of length 1.
    if len(given) == len(wanted) - 1 and wanted[-1] == 1:
        array = array[..., None]
    elif len(given) == len(wanted) + 1 and given[-1] == 1:
        array = array[..., 0]
    sizes = zip(array.shape[1:], wanted[1:], strict=False)
    if array.ndim != len(wanted) or any(expected not in (None, size) for size, expected in sizes):
        shape = ", ".join(["rows", *("any" if size is None else str(size) for size in wanted[1:])])
        raise InputError(f'The model takes ({shape}) as its input "{name}", but X has shape {given}.')
    return array


def check_backend() -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"Keras is running on {keras.backend.backend()}, and nirvana needs it on TensorFlow. Import nirvana before "
            "keras, or set KERAS_BACKEND=tensorflow. A saved model opens on either."
        )


def _check_model(model: Any) -> None:
    check_backend()
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InputError(f"Expected a Keras 3 model, not {kind}. Open a model's file with nirvana.open_model.")


def _check_order_is_clear(model: keras.Model, X: Any) -> None:
    """Keras sorts the inputs of a model that was made from a dict, so a list could be meant in either order."""
    structure = model.input if isinstance(model, keras.Function) else None
    if isinstance(structure, Mapping) and type(X) in (list, tuple) and list(structure) != sorted(structure):
        raise InputError(f"The model takes its inputs by name. Give X as a dict with the keys {', '.join(structure)}.")


def unbatched(X: Any) -> tuple[Any, Any]:
    """The inputs of a dataset of batches, joined, and its labels if it has any. Any other X comes back with None.

    The dataset is read once, so its inputs and labels stay together even if it shuffles.
    """
    if isinstance(X, tf.data.Dataset):
        endless = X.cardinality() == tf.data.INFINITE_CARDINALITY
        batches = X.as_numpy_iterator()
    elif isinstance(X, keras.utils.PyDataset):
        endless = X.num_batches is None
        batches = (X[index] for index in range(X.num_batches or 0))
    else:
        return X, None
    if endless:
        raise InputError("The dataset repeats without end. Give one that holds each row once.")
    batches = list(batches)
    if not batches:
        raise InputError("The dataset has no rows.")
    try:
        whole = keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
    except ValueError as error:
        raise InputError("The dataset must give batches of rows of one shape. Call .batch(32) on it.") from error
    inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(whole)
    return inputs, labels


def named_parts(model: keras.Model, X: Any) -> dict[str, Any]:
    """The part of X for each input of the model, by name, unconverted and in the order of `as_arrays`.

    A subclassed model does not name its inputs, so there the names are X's keys, or "0", "1" and so on.
    """
    _check_model(model)
    X, _ = unbatched(X)
    if declared := _declared_inputs(model):
        _check_order_is_clear(model, X)
        return dict(zip(declared, _parts_for(declared, X), strict=True))
    if isinstance(X, Mapping):
        return dict(X)
    parts = X if isinstance(X, Arrays) or _is_list_of_arrays(X, 2) else [X]
    return {str(number): part for number, part in enumerate(parts)}


def as_arrays(model: keras.Model, X: Any) -> Arrays:
    """One checked array per input of the model, in that input's dtype. The result is itself a valid X.

    X is an array or a DataFrame. For several inputs it is a list, or a dict or DataFrame that is matched by name.
    """
    parts = named_parts(model, X)
    if declared := _declared_inputs(model):
        arrays = Arrays(_as_declared(part, name, declared[name]) for name, part in parts.items())
    else:
        arrays = Arrays(_as_dtype(part, None) for part in parts.values())
    if len({len(array) for array in arrays}) != 1:
        raise InputError(f"The inputs in X must have the same number of rows, not {[len(a) for a in arrays]}.")
    return arrays


def layout_of(model: keras.Model, X: Any, arrays: list[np.ndarray]) -> InputSpec:
    """The layout of the arrays that `as_arrays` made from X."""
    keys = tuple(X) if isinstance(X, Mapping) and not _declared_inputs(model) else None
    return InputSpec(tuple(array.shape[1:] for array in arrays), tuple(array.dtype for array in arrays), keys)
