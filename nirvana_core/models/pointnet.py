"""PointNet's first half as one layer, whose gradient visits only the points that decide its output."""

import itertools
from typing import Any

import keras
import tensorflow as tf


def _each_point(points: tf.Tensor, weights: list[tf.Tensor]) -> tf.Tensor:
    """(objects, points, 3) -> (objects, points, width), through pairs of kernel and bias."""
    x = tf.reshape(points, (-1, points.shape[-1]))
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        x = tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))
    return tf.reshape(x, (-1, points.shape[1], x.shape[-1]))


@tf.custom_gradient
def _pooled(points: tf.Tensor, kernel: tf.Tensor, *earlier: tf.Tensor) -> Any:
    """Each feature's maximum over the points, before the last bias and ReLU. `earlier` holds the other weights."""
    hidden = _each_point(points, list(earlier))
    features = tf.reshape(tf.reshape(hidden, (-1, kernel.shape[0])) @ kernel, (-1, points.shape[1], kernel.shape[1]))

    def gradient(upstream: tf.Tensor) -> Any:
        sources = [points, kernel, *earlier]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            winners = tf.gather(points, tf.argmax(features, axis=1), batch_dims=1)  # one point for each feature
            maxima = tf.reduce_sum(_each_point(winners, list(earlier)) * tf.transpose(kernel), axis=-1)
        return [tf.convert_to_tensor(part) for part in tape.gradient(maxima, sources, upstream)]

    return tf.reduce_max(features, axis=1), gradient


@keras.saving.register_keras_serializable("nirvana")
class PointFeatures(keras.Layer):
    """The same as `Dense(width, "relu")` for each of `widths` and then `GlobalMaxPooling1D`, with the same weights."""

    def __init__(self, widths: tuple[int, ...], seed: int = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.widths = tuple(widths)
        self.seed = seed

    def build(self, shape: tuple[int, ...]) -> None:
        for depth, size in enumerate(itertools.pairwise((shape[-1], *self.widths))):
            self.add_weight(shape=size, initializer=keras.initializers.GlorotUniform(self.seed + depth))
            self.add_weight(shape=size[1:], initializer="zeros")

    def call(self, points: tf.Tensor) -> tf.Tensor:
        *earlier, kernel, bias = map(tf.convert_to_tensor, self.weights)
        # Adding the bias and applying the ReLU keep the order of the points, so both can wait until after the maximum.
        return tf.nn.relu(_pooled(points, kernel, *earlier) + bias)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], self.widths[-1]
