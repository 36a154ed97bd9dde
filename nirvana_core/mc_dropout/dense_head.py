"""A faster sampler for many rows, for a model whose dropout all lies between its last Dense layers.

The general sampler multiplies by masks. This one leaves the dropped units out of the matrix products, which makes it
three to ten times as fast. It runs one pass after another, so on few rows it is the slower one.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.forward import Forward, Tensors
from nirvana_core.mc_dropout.masks import Site

ELEMENTWISE = {
    getattr(activations, name) for name in ("linear", "relu", "tanh", "sigmoid", "elu", "selu", "gelu", "silu")
}
EXACT_BELOW = 500  # a difference of larger float32 numbers loses its fourth decimal


class Step(NamedTuple):
    """A Dense layer, with one more input and one more output that are constant, so that its product adds the bias."""

    kernel: tf.Tensor  # (outputs, inputs), scaled up for the dropout before it
    kept: tf.Tensor  # (passes, inputs)
    activation: Callable[[tf.Tensor], tf.Tensor]


def _last_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers at the model's end, as far back as each takes nothing but the output of the one before."""
    if type(model) is keras.Sequential:
        return model.layers
    if not isinstance(model, keras.Function):
        return []
    chain: list[keras.Layer] = []
    wanted = model.outputs[0]
    for layer in reversed(model.layers):
        if type(layer) not in (layers.Dense, layers.Dropout) or layer.output is not wanted:
            break
        chain.insert(0, layer)
        wanted = layer.input
    return chain


def _can_thin(layer: keras.Layer, following: keras.Layer | None) -> bool:
    if type(layer) is layers.Dropout:
        return layer.noise_shape is None and type(following) is layers.Dense
    if type(layer) is not layers.Dense or layer.dtype_policy.name != "float32":
        return False
    return following is None or layer.activation in ELEMENTWISE


def _indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.where(mask)[:, 0]


def _part(transposed: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Some rows and columns of a matrix, given its transpose. Gathering columns directly is several times slower."""
    return tf.gather(tf.transpose(tf.gather(transposed, columns)), rows)


def _scores(hidden: tf.Tensor, steps: list[Step]) -> tf.Tensor:
    """What enters the last activation, (passes, outputs, rows), from what enters the first dropout, (rows, units).

    Activations are held as (units, rows), where picking units copies whole blocks.
    """
    hidden = tf.pad(tf.transpose(hidden), [[0, 1], [0, 0]], constant_values=1)
    active = tf.reduce_any(hidden != 0, axis=1)  # training leaves many ReLUs silent, and zeros add nothing
    transposed = [tf.transpose(step.kernel) for step in steps]
    # Every pass starts from the same rows. If few units are dropped, taking their share off the whole is less work.
    whole = steps[0].kernel @ hidden
    few_dropped = tf.reduce_mean(tf.cast(steps[0].kept, tf.float32)) > 2 / 3
    subtract = few_dropped & (tf.reduce_max(whole) < EXACT_BELOW) & (tf.reduce_min(whole) > -EXACT_BELOW)
    all_outputs = tf.range(steps[-1].kernel.shape[0] - 1, dtype=tf.int64)

    def one_pass(kept: Tensors) -> tf.Tensor:
        outputs = [*map(_indices, kept[1:]), all_outputs]  # a layer computes only the units that the next one keeps
        inputs = _indices(active & (kept[0] != subtract))  # the dropped units to subtract, or else the kept ones
        share = _part(transposed[0], outputs[0], inputs) @ tf.gather(hidden, inputs)
        x = tf.cond(subtract, lambda: tf.gather(whole, outputs[0]) - share, lambda: share)
        for number in range(1, len(steps)):
            kernel = _part(transposed[number], outputs[number], outputs[number - 1])
            x = kernel @ steps[number - 1].activation(x)
        return x

    return tf.map_fn(one_pass, [step.kept for step in steps], fn_output_signature=tf.float32, parallel_iterations=2)


class DenseHead:
    """One architecture, cut at its first dropout into a `trunk` that runs once, and a `head` that runs once a pass."""

    def __init__(self, forward: Forward, head_layers: list[keras.Layer]) -> None:
        self.forward = forward
        self.layers = head_layers
        self.agrees: bool | None = None  # with the forward pass; not known until it has seen rows
        hidden = tf.TensorSpec((None, *forward.sites[0].shape))
        self.trunk = forward.graph_of(self._trunk)
        self.head = tracing.Graph(self._head, forward.signature[0], hidden, *forward.mask_signature)

    def _trunk(self, weights: Tensors, x: Tensors) -> tf.Tensor:
        entering = []

        def record(site: Site, tensor: tf.Tensor) -> tf.Tensor:
            entering.append(tensor)
            return tensor

        self.forward.output(weights, x, record)
        return tf.cast(entering[0], tf.float32)

    def _steps(self, weights: Tensors, uniform: Tensors, rates: tf.Tensor) -> list[Step]:
        steps = []
        sites = zip(uniform, tf.unstack(rates), strict=True)
        constant = tf.ones((1, 1))  # the value of the extra unit, which goes through each activation with the others
        with tracing.using(self.forward.model, weights):
            for before, layer in itertools.pairwise(self.layers):
                if type(layer) is not layers.Dense:
                    continue
                kernel = tf.convert_to_tensor(layer.kernel)
                kept = tf.ones((tf.shape(uniform[0])[0], kernel.shape[0]), tf.bool)
                if type(before) is layers.Dropout:
                    numbers, rate = next(sites)
                    kernel, kept = tf.math.divide_no_nan(kernel, 1 - rate), numbers >= rate
                bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else tf.zeros(layer.units)
                last_row = tf.concat([bias, [1.0]], axis=0) / constant
                kernel = tf.concat([tf.pad(kernel, [[0, 0], [0, 1]]), last_row], axis=0)
                kept = tf.pad(kept, [[0, 0], [0, 1]], constant_values=True)
                steps.append(Step(tf.transpose(kernel), kept, layer.activation))
                if layer is not self.layers[-1]:
                    constant = layer.activation(tf.ones((1, 1)))
        return steps

    def _finish(self, scores: tf.Tensor) -> tf.Tensor:
        activation = self.layers[-1].activation
        if activation is activations.softmax and self.forward.readout.ending == "Softmax":
            powers = tf.exp(
                scores - tf.reduce_max(scores, axis=1, keepdims=True)
            )  # TensorFlow's is slow on few classes
            return powers / tf.reduce_sum(powers, axis=1, keepdims=True)
        by_row = tf.reshape(tf.transpose(scores, (0, 2, 1)), (-1, self.forward.readout.width))
        finished = self.forward.readout(activation(by_row))
        return tf.transpose(tf.reshape(finished, (tf.shape(scores)[0], -1, finished.shape[1])), (0, 2, 1))

    def _head(self, weights: Tensors, hidden: tf.Tensor, uniform: Tensors, rates: tf.Tensor) -> tf.Tensor:
        steps = self._steps(weights, uniform, rates)
        return tracing.one_thread_per_operation(lambda: self._finish(_scores(hidden, steps)))

    def samples(self, weights: Tensors, hidden: np.ndarray, uniform: Tensors, rates: tf.Tensor) -> np.ndarray:
        """(passes, rows, classes), from the trunk's output."""
        return self.head(weights, hidden, uniform, rates).numpy().transpose(0, 2, 1)

    def compare(self, weights: Tensors, rows: list[np.ndarray]) -> None:
        """Find out whether one pass that drops nothing gives the plain answer."""
        uniform = [tf.ones((1, *site.shape)) for site in self.forward.sites]
        (found,) = self.samples(weights, self.trunk(weights, rows), uniform, tf.zeros(len(uniform)))
        self.agrees = self.forward.is_close(found, self.forward.plain(weights, rows).numpy())


@tracing.traced_once
def _dense_head(forward: Forward) -> DenseHead | None:
    chain = _last_layers(forward.model)
    dropouts = [number for number, layer in enumerate(chain) if type(layer) is layers.Dropout]
    if not forward.traceable or forward.training or not dropouts or len(dropouts) != len(forward.sites):
        return None
    head_layers = chain[dropouts[0] :]
    flat = all(len(site.shape) == 1 for site in forward.sites)
    if flat and all(map(_can_thin, head_layers, [*head_layers[1:], None], strict=False)):
        return DenseHead(forward, head_layers)
    return None


def dense_head(forward: Forward, weights: Tensors, rows: list[np.ndarray]) -> DenseHead | None:
    """The fast sampler, if the architecture has one and it agrees with the forward pass on these few rows."""
    head = None if forward.rows_interact else _dense_head(forward)
    if head is not None and head.agrees is None:
        head.compare(weights, rows)
    return head if head is not None and head.agrees else None
