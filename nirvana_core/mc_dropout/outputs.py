"""What a model's output means: probabilities, logits or a regression's value."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana_core.errors import InputError

UNBOUNDED = (-math.inf, math.inf)

# Types of TensorFlow operations.
PASSING_ON = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")
WITHIN_THEIR_INPUT = (*PASSING_ON, "Mean", "Max", "Min", "Slice", "StridedSlice", "GatherV2", "Transpose")
FIXED_RANGES = {"Sigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "Relu6": (0.0, 6.0), "Tanh": (-1.0, 1.0)}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": operator.truediv,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}

REGRESSION_LOSSES = ("mean", "mse", "mae", "mape", "msle", "huber", "logcosh", "cosine", "poisson")


def loss_kind(model: keras.Model) -> str | None:
    """What the model was compiled for: "regression", "binary", "binary logits", "classes", or None if unknown."""
    losses = keras.tree.flatten(getattr(model, "loss", None))
    if len(losses) != 1 or losses[0] is None:
        return None
    (loss,) = losses
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    name = name.lower().replace("_", "")
    if name.startswith("binary") or name == "bce":
        return "binary logits" if getattr(loss, "from_logits", False) else "binary"
    if "crossentropy" in name or "hinge" in name:
        return "classes"
    return "regression" if name.startswith(REGRESSION_LOSSES) else None


def one_output(outputs: Any, x: list[Any]) -> tf.Tensor:
    """What a model returned for the inputs `x`, as one tensor of shape (rows, values)."""
    tensors = keras.tree.flatten(outputs)
    if len(tensors) != 1:
        raise InputError(
            f"The model has {len(tensors)} outputs, and only one can be judged. Choose it with "
            "keras.Model(model.inputs, model.outputs[0])."
        )
    output = tf.convert_to_tensor(tensors[0])
    if x[0].shape[0] == 1 and output.shape.rank == 1:  # a model that ends in a squeeze loses the axis of a lone row
        output = output[None]
    row = tuple(output.shape[1:])
    if sum(size != 1 for size in row) > 1:
        raise InputError(
            f"The model gives several values a row, of shape {row}, and only one class or one value can be judged."
        )
    return output if len(row) == 1 else tf.reshape(output, (-1, math.prod(row)))


def _source(tensor: tf.Tensor) -> tf.Operation | None:
    """The operation that computed `tensor`, behind those that only pass it on. Outside a trace there is none."""
    if not tf.is_symbolic_tensor(tensor):
        return None
    while tensor.op.type in PASSING_ON:
        tensor = tensor.op.inputs[0]
    return tensor.op


def _value_range(tensor: tf.Tensor) -> tuple[float, float]:
    """Bounds on a traced tensor that hold for any input and any weights."""
    kind, inputs = tensor.op.type, list(tensor.op.inputs)
    if kind in FIXED_RANGES:
        return FIXED_RANGES[kind]
    if kind in WITHIN_THEIR_INPUT:
        return _value_range(inputs[0])
    if kind == "Const":
        extremes = tf.get_static_value(tensor)
    elif kind == "Pack":
        extremes = np.array([_value_range(part) for part in inputs])
    elif kind == "ConcatV2":  # whose last input is the axis
        extremes = np.array([_value_range(part) for part in inputs[:-1]])
    elif kind in ARITHMETIC:
        left, right = (np.array(_value_range(part)) for part in inputs)
        if kind == "RealDiv" and right[0] <= 0 <= right[1]:
            return UNBOUNDED
        with np.errstate(invalid="ignore"):
            extremes = ARITHMETIC[kind](left[:, None], right)
    else:
        return UNBOUNDED
    return UNBOUNDED if np.isnan(extremes).any() else (float(extremes.min()), float(extremes.max()))


def _ends_in_dense(operation: tf.Operation) -> bool:
    if operation.type in ("BiasAdd", "AddV2"):
        operation = operation.inputs[0].op
    return operation.type == "MatMul"


@dataclass(frozen=True)
class Readout:
    """Turns a model's output, of shape (rows, width), into probabilities or a regression's values."""

    ending: str  # "Softmax" or "Sigmoid", after TensorFlow's operations; "probabilities"; "logits"; or "value"
    width: int

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for a regression."""
        return 0 if self.ending == "value" else max(2, self.width)

    def logits(self, output: tf.Tensor) -> tf.Tensor:
        """(rows, classes). They are taken from before a last softmax or sigmoid, whose gradient can round to 0."""
        source = _source(output)
        if source is not None and source.type == self.ending:
            scores = tf.cast(tf.reshape(source.inputs[0], (-1, self.width)), tf.float32)
            if self.ending == "Sigmoid" and self.width > 1:  # one sigmoid a class, rescaled to sum to 1
                return tf.math.log_sigmoid(scores)
        elif self.ending == "logits":
            scores = tf.cast(output, tf.float32)
        else:
            probabilities = tf.cast(output, tf.float32)
            if self.width == 1:
                probabilities = tf.concat([1 - probabilities, probabilities], axis=1)
            return tf.math.log(tf.maximum(probabilities, 1e-30))
        return tf.concat([tf.zeros_like(scores), scores], axis=1) if self.width == 1 else scores

    def __call__(self, output: tf.Tensor) -> tf.Tensor:
        """Probabilities of shape (rows, classes), or values of shape (rows, 1)."""
        return tf.nn.softmax(self.logits(output)) if self.classes else tf.cast(output, tf.float32)


@dataclass(frozen=True)
class _Evidence:
    """What is known about a model's output."""

    source: str | None  # the type of the operation that computes it, or "Dense" for a linear layer
    low: float
    high: float
    example: np.ndarray  # (rows, width)
    loss: str | None

    @property
    def always_between_0_and_1(self) -> bool:
        return self.low >= 0 and self.high <= 1 + 1e-6

    @property
    def example_between_0_and_1(self) -> bool:
        return bool(((self.example >= 0) & (self.example <= 1)).all())


def _ending_of_several(known: _Evidence, task: str | None, rounding: float) -> str:
    width = known.example.shape[1]
    if task == "regression":
        raise InputError(f"The model gives {width} values a row, and only a regression of one value can be judged.")
    sums_to_one = (known.example >= 0).all() and np.allclose(known.example.sum(axis=1), 1, rtol=0, atol=rounding)
    if sums_to_one and known.source != "Sigmoid":
        return "Softmax" if known.source == "Softmax" else "probabilities"
    if known.loss == "regression":
        raise InputError(
            f"The model was compiled with a regression's loss and gives {width} values a row. Only one class or one "
            "value a row can be judged: make a model of the one output that you care about."
        )
    if known.loss in ("binary", "binary logits") and task is None:
        raise InputError(
            f"The model was compiled with binary cross-entropy on {width} outputs, so a row can have several labels, "
            'which cannot be judged. If each row has exactly one, give task="classification".'
        )
    if known.source == "Sigmoid":
        return "Sigmoid"
    return "probabilities" if known.always_between_0_and_1 else "logits"


def _ending_of_one(known: _Evidence, task: str | None) -> str:
    if task is not None:
        classifies = task == "classification"
    elif known.loss is not None:
        classifies = known.loss != "regression"
    else:
        classifies = known.always_between_0_and_1
    if not classifies:
        return "value"
    if known.source == "Sigmoid":
        return "Sigmoid"
    if known.loss == "binary logits" or known.source == "Dense" or not known.example_between_0_and_1:
        return "logits"
    # The bounds can be loose, as for a mixture of sigmoids with learned weights.
    return "probabilities" if known.loss == "binary" or math.isfinite(known.high - known.low) else "logits"


def _evidence(model: keras.Model, traced: tf.Tensor | None, example: np.ndarray) -> _Evidence:
    operation = None if traced is None else _source(traced)
    if operation is not None:
        source = "Dense" if _ends_in_dense(operation) else operation.type
        return _Evidence(source, *_value_range(traced), example, loss_kind(model))
    # Without a graph, the layers are all that we can look at.
    known = _Evidence(None, *UNBOUNDED, example, loss_kind(model))
    activations = [layer.activation for layer in model.layers if hasattr(layer, "activation")]
    if activations[-1:] == [keras.activations.sigmoid] and known.example_between_0_and_1:
        return replace(known, source="Sigmoid", low=0.0, high=1.0)
    return known


def read_output(
    model: keras.Model, traced: tf.Tensor | None, example: np.ndarray, task: str | None, rounding: float
) -> Readout:
    """Decide what the output means from its graph if it has one, from the model's loss, and from a few outputs.

    Probabilities may miss a sum of 1 by `rounding`.
    """
    known = _evidence(model, traced, example[np.isfinite(example).all(axis=1)])
    width = example.shape[1]
    return Readout(_ending_of_one(known, task) if width == 1 else _ending_of_several(known, task, rounding), width)
