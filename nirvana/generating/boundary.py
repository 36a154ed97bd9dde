"""Following a classifier's gradient: to its nearest decision boundary, or across it."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.forward import Forward
from nirvana.mc_dropout.sampling import in_chunks

PASSES = 32
BOUNDARY_STEPS = 10


def private_masks(forward: Forward, model: keras.Model, seed: int) -> tuple[Any, ...]:
    """Masks that `sample` never draws for an ordinary seed, so that scoring is independent. None without dropout."""
    return forward.masks(model, PASSES, None, seed + 2**40) if forward.rates(model, None).any() else ()


def doubt(
    forward: Forward, weights: list[tf.Tensor], x: tf.Tensor, masks: tuple[Any, ...]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The uncertainty (mean variance, or without dropout 1 minus the top probability) and the mean softmax."""
    if not masks:
        mean = tf.nn.softmax(forward.logits(weights, [x]))
        return 1 - tf.reduce_max(mean, axis=1), mean
    mean, variance = tf.nn.moments(forward.passes(weights, [x], *masks), axes=[0])
    return tf.reduce_mean(variance, axis=1), mean


def _per_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1] + [1] * (len(like.shape) - 1))


def _length(x: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(x), axis=list(range(1, len(x.shape))), keepdims=True)) + 1e-12


@tracing.once_per_architecture
def _walk(model: keras.Model, forward: Forward, across: bool, dropout: bool) -> Any:
    def walk(
        weights: list[tf.Tensor], x: list[tf.Tensor], y: tf.Tensor, epsilon: tf.Tensor, steps: tf.Tensor, *masks: Any
    ) -> tf.Tensor:
        side = y if across else tf.argmax(forward.logits(weights, x), axis=1)

        def step(i: tf.Tensor, noise: tf.Tensor, best: tf.Tensor, highest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            with tf.GradientTape() as tape:
                tape.watch(noise)
                logits = forward.logits(weights, [x[0] + noise])
                true = tf.one_hot(side, logits.shape[1])
                margin = tf.reduce_sum(logits * true, axis=1) - tf.reduce_max(logits - 1e9 * true, axis=1)
            gradient = tape.gradient(margin, noise, unconnected_gradients="zero")
            merit = -margin if across else doubt(forward, weights, x[0] + noise, masks)[0]
            best = tf.where(_per_row(merit > highest, noise), noise, best)
            slope = _length(gradient)
            # Across: projected gradient descent on the margin. To the boundary: Newton's step to a margin of 0.
            noise -= (
                gradient
                / slope
                * (
                    2.5 * epsilon / tf.cast(steps, tf.float32)
                    if across
                    else tf.clip_by_value(_per_row(margin, noise) / slope, -epsilon / 3, epsilon / 3)
                )
            )
            return i + 1, noise * tf.minimum(1.0, epsilon / _length(noise)), best, tf.maximum(merit, highest)

        start = 0, tf.zeros_like(x[0]), tf.zeros_like(x[0]), tf.fill(tf.shape(y), -np.inf)
        return tf.while_loop(lambda i, *_: i <= steps, step, start, parallel_iterations=1)[2]

    extra = tf.TensorSpec([None], tf.int64), tf.TensorSpec([]), tf.TensorSpec([], tf.int32)
    return tracing.Graph(walk, *forward.signature, *extra, *(forward.mask_signature if dropout else ()))


def walk(
    forward: Forward,
    model: keras.Model,
    X: np.ndarray,
    y: np.ndarray,
    epsilon: float,
    seed: int,
    across: bool,
    steps: int = BOUNDARY_STEPS,
) -> np.ndarray:
    """The noise at the most uncertain step towards the boundary or, going `across`, at the most wrong one."""
    masks = () if across else private_masks(forward, model, seed)
    graph, weights = _walk(model, forward, across, bool(masks)), tracing.values(model)
    settings = tf.constant(epsilon, tf.float32), tf.constant(steps), *masks
    rows = forward.chunk_rows(PASSES if masks else 1)
    return np.concatenate(in_chunks(lambda xy: graph(weights, xy[:1], xy[1], *settings).numpy(), [X, y], rows))
