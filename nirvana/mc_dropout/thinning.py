"""The fast path for a model that ends in Dense and Dropout layers: dropped units are left out of the products."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.forward import Forward

ELEMENTWISE = {
    getattr(activations, name) for name in ("linear", "relu", "tanh", "sigmoid", "elu", "selu", "gelu", "silu")
}
EXACT_BELOW = 500  # a difference of larger float32 numbers loses its fourth decimal
Activation = Callable[[tf.Tensor], tf.Tensor]


class Step(NamedTuple):
    """A Dense layer, with one more input and one more output that are always 1, so that its product adds the bias."""

    kernel: np.ndarray  # (outputs, inputs)
    kept: np.ndarray  # (passes, inputs)
    activation: Activation


def _chain(model: keras.Model) -> list[keras.Layer]:
    """The model's layers if each feeds the next and nothing else happens, else none."""
    if type(model) is keras.Sequential:
        return model.layers
    if (
        type(model).__name__ != "Functional"
        or len(model.inputs) != 1
        or model.layers[-1].output is not model.outputs[0]
    ):
        return []
    linked = all(before.output is after.input for before, after in itertools.pairwise(model.layers))
    return model.layers[1:] if linked else []


def _is_thinnable(tail: list[keras.Layer], forward: Forward) -> bool:
    def simple(layer: keras.Layer, after: keras.Layer | None) -> bool:
        if type(layer) is layers.Dropout:
            return layer.noise_shape is None and type(after) is layers.Dense
        plain = type(layer) is layers.Dense and layer.dtype_policy.name == "float32"
        return plain and (after is None or layer.activation in ELEMENTWISE)

    own_sites = [layer for layer in tail if type(layer) is layers.Dropout] == [site.layer for site in forward.sites]
    flat = all(len(site.shape) == 1 for site in forward.sites)
    return own_sites and flat and all(map(simple, tail, [*tail[1:], None]))


def _activate(activation: Activation, x: np.ndarray) -> np.ndarray:
    if activation is activations.relu:
        return np.maximum(x, np.zeros(x.shape[1], x.dtype), out=x)  # NumPy is slower with a plain 0
    x[:-1] = activation(tf.constant(x[:-1]))
    return x


def _scores(hidden: np.ndarray, steps: list[Step]) -> np.ndarray:
    """What enters the last activation: (passes, outputs, rows).

    Arrays are (units, rows), where picking units is a block copy. This is NumPy because TensorFlow by default spreads
    each small product over all cores, which costs more than it gains.
    """
    (kernel, kept, _), *later = steps
    hidden = np.vstack([hidden.T, np.ones(len(hidden), hidden.dtype)])
    firing = hidden.any(axis=1)  # training leaves many ReLUs silent, and zeros add nothing
    hidden, kernel, kept = np.ascontiguousarray(hidden[firing]), kernel[:, firing], kept[:, firing]
    # Every pass starts from the same rows. If few units are dropped, taking their share off the whole is less work.
    whole = kernel @ hidden
    subtract = kept.mean() > 2 / 3 and np.abs(whole).max() < EXACT_BELOW
    picks = [*(step.kept for step in later), np.ones((len(kept), len(steps[-1].kernel)), bool)]
    scores = np.empty((len(kept), len(steps[-1].kernel), hidden.shape[1]), hidden.dtype)
    for number, (first, units, *rest) in enumerate(zip(kept, *picks, strict=True)):
        if subtract:
            x = whole[units]
            x -= kernel[:, ~first][units] @ hidden[~first]
        else:
            x = kernel[units][:, first] @ hidden[first]
        for before, step, outputs in zip(steps, later, rest, strict=False):
            x = step.kernel[outputs].compress(step.kept[number], axis=1) @ _activate(before.activation, x)
        scores[number] = x
    return scores[:, :-1]


class Thinned:
    """One architecture, cut at its first dropout into a `trunk` that runs once, and a head that runs once a pass."""

    def __init__(self, model: keras.Model, forward: Forward, front: list[keras.Layer], tail: list[keras.Layer]) -> None:
        self.dense = [layer for layer in tail if type(layer) is layers.Dense]
        numbers = itertools.count()
        self.sites = [  # of the dropout before each Dense layer
            next(numbers) if type(before) is layers.Dropout else None
            for before, layer in itertools.pairwise(tail)
            if type(layer) is layers.Dense
        ]

        def trunk(weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
            with tracing.using(model, weights):
                return functools.reduce(lambda hidden, layer: layer(hidden), front, x[0])

        def kernels(weights: list[tf.Tensor], rates: tf.Tensor) -> list[tf.Tensor]:
            found = []
            with tracing.using(model, weights):
                for layer, site in zip(self.dense, self.sites, strict=True):
                    kernel = tf.convert_to_tensor(layer.kernel) / (1 if site is None else 1 - rates[site])
                    bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else tf.zeros(layer.units)
                    constant = tf.one_hot([kernel.shape[0]], kernel.shape[0] + 1)
                    found.append(tf.concat([tf.transpose(tf.concat([kernel, bias[None]], 0)), constant], 0))
            return found

        def ending(scores: tf.Tensor) -> tf.Tensor:
            if (activation := tail[-1].activation) is activations.softmax:  # TensorFlow's is slow on a short last axis
                powers = tf.exp(scores - tf.reduce_max(scores, axis=1, keepdims=True))
                return powers / tf.reduce_sum(powers, axis=1, keepdims=True)
            flat = forward.finish(activation(tf.reshape(tf.transpose(scores, (0, 2, 1)), (-1, forward.width))))
            return tf.transpose(tf.reshape(flat, (tf.shape(scores)[0], -1, flat.shape[1])), (0, 2, 1))

        self.trunk = tracing.Graph(trunk, *forward.signature)
        self.kernels = tracing.Graph(kernels, forward.signature[0], forward.mask_signature[1])
        self.ending = tracing.Graph(ending, tf.TensorSpec((None, forward.width, None)))

    def head(
        self, weights: list[tf.Tensor], draws: list[tf.Tensor], rates: tf.Tensor
    ) -> Callable[[np.ndarray], np.ndarray]:
        """From the trunk's output to its samples, (passes, rows, classes)."""
        steps = []
        for layer, site, kernel in zip(self.dense, self.sites, self.kernels(weights, rates), strict=True):
            kept = np.ones((len(draws[0]), kernel.shape[1]), bool)
            if site is not None:
                kept[:, :-1] = draws[site].numpy() >= rates.numpy()[site]
            steps.append(Step(kernel.numpy(), kept, layer.activation))
        return lambda hidden: self.ending(_scores(hidden, steps)).numpy().transpose(0, 2, 1)


@tracing.once_per_architecture
def thinned(model: keras.Model, forward: Forward) -> Thinned | None:
    """None if the model does not qualify."""
    chain = _chain(model)
    cut = next((i for i, layer in enumerate(chain) if type(layer) is layers.Dropout), None)
    if cut is None or not _is_thinnable(chain[cut:], forward):
        return None
    return Thinned(model, forward, chain[:cut], chain[cut:])
