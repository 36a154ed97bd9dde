"""Any Keras model's forward pass, with and without dropout, ending in probabilities or in a regression's value."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana.errors import InputError
from nirvana.mc_dropout import masks, tracing

TASKS = ("classification", "regression")
CHUNK_FLOATS = 2**18  # the largest activation of a chunk: small enough to stay in the processor's cache


def _source(tensor: tf.Tensor) -> tf.Operation:
    """The operation that computed `tensor`, behind those that only pass it on."""
    while tensor.op.type in ("Identity", "Cast", "Reshape", "Squeeze"):
        tensor = tensor.op.inputs[0]
    return tensor.op


def _row_size(operations: list[tf.Operation]) -> int:
    shapes = (tensor.shape for operation in operations for tensor in operation.outputs)
    return max((math.prod(n or 1 for n in shape) for shape in shapes if shape.rank and shape[0] is None), default=1)


class Forward:
    """The graphs of one architecture and input shape. Each takes `tracing.values(model)` first."""

    def __init__(self, model: keras.Model, shapes: tuple[tuple[int, ...], ...], task: str | None) -> None:
        self.model = model
        self.signature = tracing.specs(model), [tf.TensorSpec((None, *shape)) for shape in shapes]
        self.sites: list[masks.Site] = []
        positions = []

        def record(site: masks.Site) -> None:
            self.sites.append(site)
            positions.append(len(tf.compat.v1.get_default_graph().get_operations()))

        raw = tracing.Graph(lambda weights, x: self._output(weights, x, record), *self.signature)
        self.ending, self.width = _source(raw.traced.outputs[0]).type, raw.traced.outputs[0].shape[-1]
        operations = raw.traced.graph.get_operations()
        self.row_size, self.pass_size = _row_size(operations), _row_size(operations[min(positions, default=0) :])

        loss = getattr(model, "loss", None)
        one_logit = "crossentropy" in str(getattr(loss, "__name__", loss)).lower()
        numeric = self.width == 1 and self.ending != "Sigmoid" and not one_logit
        self.regression = numeric if task is None else task == "regression"
        if self.regression and self.width != 1:
            raise InputError(f"Regression needs a model with one output, and this one has {self.width}.")
        if self.width > 1 and self.ending not in ("Softmax", "Sigmoid"):
            probe = raw(tracing.values(model), [tf.ones((1, *shape)) for shape in shapes]).numpy()
            self.ending = "probabilities" if probe.min() >= 0 and abs(probe.sum() - 1) < 1e-4 else "logits"

    def _output(self, weights: list[tf.Tensor], x: list[tf.Tensor], supply: masks.Supplier) -> tf.Tensor:
        structure = getattr(self.model, "_inputs_struct", None)
        inputs = x[0] if structure is None else keras.tree.pack_sequence_as(structure, x)
        with tracing.using(self.model, weights), masks.supplied(self.model, supply):
            outputs = keras.tree.flatten(self.model(inputs, training=False))
        if len(outputs) != 1 or len(outputs[0].shape) > 2:
            raise InputError("The model must have one output, of shape (rows, classes) or (rows, 1).")
        return outputs[0] if len(outputs[0].shape) == 2 else tf.reshape(outputs[0], (-1, 1))

    def _logits(self, output: tf.Tensor) -> tf.Tensor:
        if self.ending in ("Softmax", "Sigmoid"):
            output = tf.reshape(_source(output).inputs[0], (-1, self.width))
        output = tf.cast(output, tf.float32)
        if self.width == 1:
            return tf.concat([tf.zeros_like(output), output], axis=1)
        if self.ending == "Sigmoid":  # one sigmoid a class, rescaled to sum to 1
            return tf.math.log_sigmoid(output)
        return tf.math.log(tf.maximum(output, 1e-30)) if self.ending == "probabilities" else output

    def finish(self, output: tf.Tensor) -> tf.Tensor:
        return tf.cast(output, tf.float32) if self.regression else tf.nn.softmax(self._logits(output))

    def logits(self, weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
        """(rows, classes), without dropout."""
        return self._logits(self._output(weights, x, lambda _: None))

    def passes(self, weights: list[tf.Tensor], x: list[tf.Tensor], draws: list[tf.Tensor], rates: Any) -> tf.Tensor:
        """(passes, rows, classes). Vectorising over the masks alone runs whatever precedes them only once."""

        def one_pass(uniforms: list[tf.Tensor]) -> tf.Tensor:
            supply = zip(uniforms, tf.unstack(rates), strict=True)
            return self.finish(self._output(weights, x, lambda _: next(supply)))

        return tf.vectorized_map(one_pass, draws, warn=False)

    @functools.cached_property
    def mask_signature(self) -> tuple[list[tf.TensorSpec], tf.TensorSpec]:
        return [tf.TensorSpec((None, *site.shape)) for site in self.sites], tf.TensorSpec((len(self.sites),))

    @functools.cached_property
    def sampled(self) -> Any:
        return tracing.Graph(self.passes, *self.signature, *self.mask_signature)

    @functools.cached_property
    def plain(self) -> Any:
        return tracing.Graph(lambda weights, x: self.finish(self._output(weights, x, lambda _: None)), *self.signature)

    @functools.cached_property
    def last_hidden(self) -> Any:
        """What enters the last matrix product, or the output itself if there is none."""

        def hidden(weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
            output = tensor = self._output(weights, x, lambda _: None)
            while tensor.op.inputs and tensor.op.type != "MatMul":
                tensor = tensor.op.inputs[0]
            return tf.cast(tensor.op.inputs[0] if tensor.op.inputs else output, tf.float32)

        return tracing.Graph(hidden, *self.signature)

    def chunk_rows(self, passes: int) -> int:
        return max(1, CHUNK_FLOATS // max(self.row_size, passes * self.pass_size))

    def masks(self, model: keras.Model, passes: int, rate: float | None, seed: int) -> tuple[list[tf.Tensor], Any]:
        """The arguments of `passes` that define the thinned networks."""
        if not isinstance(passes, int | np.integer) or passes < 1:
            raise InputError(f"passes must be a whole number of at least 1, not {passes}.")
        rates = self.rates(model, rate)
        if not rates.any():
            advice = "Give a rate above 0, such as rate=0.1" if self.sites else "Add a Dropout layer"
            raise InputError(f"No dropout is active in this model, so every pass would agree. {advice}.")
        return masks.draws(tuple(site.shape for site in self.sites), passes, seed), tf.constant(rates)

    def rates(self, model: keras.Model, rate: float | None) -> np.ndarray:
        sites = self.sites
        if model is not self.model:  # a twin, whose own layers hold its rates
            sites = [masks.Site(model.get_layer(site.layer.name), site.rate_name, site.shape) for site in sites]
        return masks.rates(sites, rate)


_forward = tracing.once_per_architecture(Forward)


def prepare(model: keras.Model, X: Any, task: str | None = None) -> tuple[Forward, list[np.ndarray]]:
    """Check a model and its input at the door. Gives its graphs, and one float32 array per input of the model."""
    if not isinstance(model, keras.Model):
        raise InputError(
            f"Expected a Keras model, not {type(model).__name__}. Open a file with keras.models.load_model."
        )
    if task not in (None, *TASKS):
        raise InputError(f'task must be "classification" or "regression", not {task!r}.')
    expected = [tuple(tensor.shape[1:]) for tensor in getattr(model, "_inputs", None) or []]
    if isinstance(model, keras.Sequential) and model.built:
        expected = [tuple(tensor.shape[1:]) for tensor in model.inputs]
    given = [X[key] for key in sorted(X)] if isinstance(X, dict) else X if len(expected) > 1 else [X]
    try:
        arrays = [np.asarray(part, dtype=np.float32) for part in given]
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers only: {error}.") from error
    shapes = tuple(array.shape[1:] for array in arrays)
    fits = len(shapes) == len(expected) and all(
        map(tf.TensorShape.is_compatible_with, map(tf.TensorShape, expected), shapes)
    )
    if (expected and not fits) or not all(array.ndim for array in arrays):
        wanted = " and ".join(str(("rows", *shape)).replace("'", "") for shape in expected)
        raise InputError(f"The model takes {wanted}, but X has shape {' and '.join(str(a.shape) for a in arrays)}.")
    for array in arrays:
        if array.size and not np.isfinite([array.min(), array.max()]).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise InputError(f"Row {row} of X holds NaN or an infinity. Fill in or leave out such rows.")
    if not model.built:
        model(arrays[0][:1])
    return _forward(model, shapes, task), arrays
