"""The fast path for a model that ends in Dense and Dropout layers: dropped units are left out of the products."""

import itertools
from typing import Any

import keras
import tensorflow as tf
from keras import activations, layers

from nirvana import graphs
from nirvana.forward import Forward

ELEMENTWISE = {
    getattr(activations, name) for name in ("linear", "relu", "tanh", "sigmoid", "elu", "selu", "gelu", "silu")
}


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


@graphs.once_per_architecture
def thinned(model: keras.Model, forward: Forward) -> tuple[Any, Any] | None:
    """Two graphs, or None if the model does not qualify: up to the first dropout, and all passes from there on.

    The second gives (passes, classes, rows).
    """
    chain = _chain(model)
    cut = next((i for i, layer in enumerate(chain) if type(layer) is layers.Dropout), None)
    if cut is None or not _is_thinnable(chain[cut:], forward):
        return None

    def trunk(weights: list[tf.Tensor], x: list[tf.Tensor]) -> tf.Tensor:
        hidden = x[0]
        with graphs.using(model, weights):
            for layer in chain[:cut]:
                hidden = layer(hidden)
        return hidden

    def head(weights: list[tf.Tensor], hidden: tf.Tensor, draws: list[tf.Tensor], rates: tf.Tensor) -> tf.Tensor:
        steps, site = [], -1  # per Dense layer: its kernel, bias and activation, and the dropout site before it
        with graphs.using(model, weights):
            for before, layer in itertools.pairwise(chain[cut:]):
                if type(layer) is layers.Dense:
                    dropped = type(before) is layers.Dropout
                    site += dropped
                    kernel = tf.convert_to_tensor(layer.kernel) / (1 - rates[site] if dropped else 1)
                    bias = tf.convert_to_tensor(layer.bias) if layer.use_bias else tf.zeros(layer.units)
                    steps.append((kernel, bias, layer.activation, site if dropped else None))
        by_unit = tf.transpose(hidden)  # (units, rows) throughout: picking whole rows of a matrix is a block copy

        def one_pass(kept: list[tf.Tensor]) -> tf.Tensor:
            units = [None if site is None else tf.where(kept[site])[:, 0] for *_, site in steps]
            x = tf.gather(by_unit, units[0])
            for i, (kernel, bias, activation, _) in enumerate(steps):
                last = i + 1 == len(steps)
                kernel = tf.transpose(kernel if units[i] is None else tf.gather(kernel, units[i]))
                if not last and units[i + 1] is not None:
                    kernel, bias = tf.gather(kernel, units[i + 1]), tf.gather(bias, units[i + 1])
                x = kernel @ x + bias[:, None]
                x = x if last else activation(x)
            return x

        kept = [uniform >= rates[i] for i, uniform in enumerate(draws)]
        kept[0] &= tf.reduce_any(hidden != 0, axis=0)  # training leaves many ReLUs silent, and zeros add nothing
        scores = tf.map_fn(one_pass, kept, fn_output_signature=tf.float32, parallel_iterations=4)
        if (activation := steps[-1][2]) is activations.softmax:  # far faster than TensorFlow's along a short last axis
            powers = tf.exp(scores - tf.reduce_max(scores, axis=1, keepdims=True))
            return powers / tf.reduce_sum(powers, axis=1, keepdims=True)
        flat = forward.finish(activation(tf.reshape(tf.transpose(scores, (0, 2, 1)), (-1, forward.width))))
        return tf.transpose(tf.reshape(flat, (tf.shape(scores)[0], -1, flat.shape[1])), (0, 2, 1))

    hidden = tf.TensorSpec((None, *forward.sites[0].shape))
    return graphs.Graph(trunk, *forward.signature), graphs.Graph(
        head, forward.signature[0], hidden, *forward.mask_signature
    )
