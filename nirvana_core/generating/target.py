"""What every generator works on: some rows with the limits on their noise, and what the classifier makes of them."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana_core import parallel
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.forward import Forward

PASSES = 32
# The generators' dropout masks come from seeds that `sample` is not given in practice, so that a generated input is
# scored with masks that it was not fitted to.
MASK_SEED_OFFSET = 2**40

Measure = Callable[..., list[tf.Tensor]]  # (forward, weights, inputs, y, *masks) -> one or more values for each row
CHUNK_VALUES = 2**21  # of noise held at once by a search, which keeps its memory the same for any number of rows


def norms(noise: np.ndarray) -> np.ndarray:
    """The L2 norm of each row. (rows, values) -> (rows, 1)."""
    return np.sqrt(np.einsum("ij,ij->i", noise, noise))[:, None]


def _point_norms(points: np.ndarray) -> np.ndarray:
    """(rows, points, coordinates) -> (rows, points)."""
    return np.sqrt(np.einsum("ijk,ijk->ij", points, points))


def unit_length(noise: np.ndarray) -> np.ndarray:
    """Each row scaled to a norm of 1. A row of zeros stays as it is."""
    # The gradient of a saturated network can be so small that its square is 0 in float32.
    noise = noise / np.maximum(np.abs(noise).max(axis=1, keepdims=True), 1e-37)
    return noise / np.maximum(norms(noise), 1)


@dataclass(frozen=True)
class Cloud:
    """The columns of the noise that belong to one point cloud, and how many coordinates make a point."""

    columns: slice
    coordinates: int

    def points(self, noise: np.ndarray) -> np.ndarray:
        """A view of these columns, of shape (rows, points, coordinates)."""
        values = noise[:, self.columns]
        return values.reshape(len(values), values.shape[1] // self.coordinates, self.coordinates)


@dataclass(frozen=True)
class Limits:
    """The noise that is allowed for some rows. Noise is always flat here: (rows, values).

    No noise at all is always allowed, and so is any allowed noise once it is shortened.
    """

    epsilon: np.ndarray  # (rows, 1): the largest norm
    low: np.ndarray | None = None  # (rows, values): the least noise in each value, which is 0 if it is frozen
    high: np.ndarray | None = None
    per_point: float | None = None
    clouds: tuple[Cloud, ...] = ()

    def take(self, rows: np.ndarray) -> Limits:
        if self.low is None or self.high is None:
            return replace(self, epsilon=self.epsilon[rows])
        return replace(self, epsilon=self.epsilon[rows], low=self.low[rows], high=self.high[rows])

    def project(self, noise: np.ndarray) -> np.ndarray:
        """The noise, cut back to the bounds and to the cap on each point, and then shortened to the budget."""
        noise = noise.copy() if self.low is None else np.clip(noise, self.low, self.high)
        for cloud in self.clouds:
            points = cloud.points(noise)
            moves = _point_norms(points)
            too_far = moves > self.per_point
            points[too_far] *= (self.per_point / moves[too_far])[:, None]
        noise *= np.minimum(1, self.epsilon / np.maximum(norms(noise), 1e-30))
        return noise

    def nearly_exceeded_by(self, noise: np.ndarray) -> np.ndarray:
        """Whether each row is over the budget or the cap, or so near it that a check in float32 might say so."""
        over = norms(noise)[:, 0] > self.epsilon[:, 0] * (1 - 1e-6)
        for cloud in self.clouds:
            over |= (_point_norms(cloud.points(noise)) / self.per_point > 1 - 1e-6).any(axis=1)
        return over

    def usable_part(self, direction: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """`direction` without whatever only pushes `noise` against a bound or a cap that it has already reached.

        Otherwise a steep slope in a frozen value would use up the whole length of a step.
        """
        direction = direction.copy()
        if self.low is not None and self.high is not None:
            # Shortening to the budget pulls a value slightly back from its bound, so nearly there counts as there.
            at_low, at_high = noise <= 0.95 * self.low, noise >= 0.95 * self.high
            direction[np.where(direction < 0, at_low, at_high)] = 0
        for cloud in self.clouds:
            points, pushes = cloud.points(noise), cloud.points(direction)
            moves = _point_norms(points)
            at_cap = moves / self.per_point > 0.95
            outward = points[at_cap] / moves[at_cap][:, None]
            pushes[at_cap] -= outward * np.maximum((pushes[at_cap] * outward).sum(axis=1, keepdims=True), 0)
        return direction

    def step(self, noise: np.ndarray, direction: np.ndarray, length: np.ndarray) -> np.ndarray:
        """The allowed noise after a step of `length`, (rows, 1), along `direction`."""
        return self.project(noise + length * unit_length(self.usable_part(direction, noise)))


def _lead_of(y: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """The score of class `y` minus the best other score. It is negative where another class is predicted."""
    is_y = tf.one_hot(y, scores.shape[1], on_value=True, off_value=False)
    return tf.reduce_sum(tf.where(is_y, scores, 0.0), axis=1) - tf.reduce_max(tf.where(is_y, -np.inf, scores), axis=1)


def margin(forward: Forward, weights: Any, inputs: list[tf.Tensor], y: tf.Tensor, *_masks: Any) -> list[tf.Tensor]:
    """The logit of class `y` minus the best other logit, and the predicted class, both without dropout."""
    logits = forward.logits(weights, inputs)
    return [_lead_of(y, logits), tf.argmax(logits, axis=1)]


def uncertainty(forward: Forward, weights: Any, inputs: list[tf.Tensor], y: tf.Tensor, *masks: Any) -> list[tf.Tensor]:
    """The mean variance over the passes, and the lead of class `y` in the mean softmax.

    For a model without dropout, the uncertainty is 1 minus the top probability.
    """
    if not masks:
        probabilities = tf.nn.softmax(forward.logits(weights, inputs))
        return [1 - tf.reduce_max(probabilities, axis=1), _lead_of(y, probabilities)]
    mean, variance = tf.nn.moments(forward.passes(weights, inputs, *masks), axes=[0])
    return [tf.reduce_mean(variance, axis=1), _lead_of(y, mean)]


def _with_noise(inputs: list[tf.Tensor], noise: tf.Tensor) -> list[tf.Tensor]:
    """Share flat noise out among the inputs that hold floats, in their order."""
    noisy, start = [], 0
    for tensor in inputs:
        if tensor.dtype.is_floating:
            end = start + math.prod(tensor.shape[1:])
            tensor = tensor + tf.cast(tf.reshape(noise[:, start:end], (-1, *tensor.shape[1:])), tensor.dtype)
            start = end
        noisy.append(tensor)
    return noisy


@tracing.traced_once
def _graph(forward: Forward, measure: Measure, with_gradient: bool, with_masks: bool) -> tracing.Graph:
    def measured(weights: Any, inputs: list[tf.Tensor], noise: tf.Tensor, y: tf.Tensor, *masks: Any) -> list[tf.Tensor]:
        if not with_gradient:
            return measure(forward, weights, _with_noise(inputs, noise), y, *masks)
        with tf.GradientTape() as tape:
            tape.watch(noise)
            value = measure(forward, weights, _with_noise(inputs, noise), y, *masks)[0]
        gradient = tape.gradient(value, noise, unconnected_gradients="zero")
        # A square root or a norm inside the model has no gradient at 0.
        return [value, tf.where(tf.math.is_finite(gradient), gradient, 0.0)]

    masks = forward.mask_signature if with_masks else ()
    noise, y = tf.TensorSpec((None, None)), tf.TensorSpec((None,), tf.int64)
    return tracing.Graph(measured, *forward.signature, noise, y, *masks)


class Classifier:
    """Computes a measure for many rows at a time. It reads the weights anew each time, so it follows training."""

    def __init__(self, model: keras.Model, forward: Forward, seed: int) -> None:
        self.forward, self.weights, self.seed = forward, tracing.values(model), seed

    @functools.cached_property
    def masks(self) -> tuple[Any, ...]:
        """Empty for a model without dropout. They are drawn on first use, since an attack needs none."""
        if not self.forward.dropout_rates(None).any():
            return ()
        return self.forward.draw_masks(PASSES, None, self.seed + MASK_SEED_OFFSET)

    def run(
        self, measure: Measure, inputs: list[np.ndarray], noise: np.ndarray, y: np.ndarray, with_gradient: bool = False
    ) -> list[np.ndarray]:
        """The measure's values. `with_gradient` gives the first of them, and its gradient with respect to the noise."""
        parallel.stop_if_cancelled()
        masks = self.masks if measure is uncertainty else ()
        graph = _graph(self.forward, measure, with_gradient, bool(masks))
        most = self.forward.chunk_rows(PASSES if masks else 1)
        chunks = []
        for start in range(0, max(len(y), 1), most):
            rows = slice(start, start + most)
            chunks.append(graph(self.weights, [array[rows] for array in inputs], noise[rows], y[rows], *masks))
        return [np.concatenate([tensor.numpy() for tensor in tensors]) for tensors in zip(*chunks, strict=True)]


def is_movable(array: np.ndarray) -> bool:
    """Whether an input of the model can take noise. Integers stand for categories or tokens, so they cannot."""
    return array.dtype.kind == "f"


def side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    """Arrays of the same rows as one table, which is the layout of the noise. (rows, values)."""
    return np.concatenate([array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays], axis=1)


def in_shapes_of(flat: np.ndarray, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """The reverse of `side_by_side`."""
    ends = np.cumsum([math.prod(array.shape[1:]) for array in arrays])
    return [piece.reshape(array.shape) for piece, array in zip(np.split(flat, ends[:-1], axis=1), arrays, strict=True)]


@dataclass(frozen=True)
class Target:
    """Rows to perturb. Their noise is float32 of shape (rows, values), with the movable inputs side by side."""

    classifier: Classifier
    inputs: list[np.ndarray]  # one array for each input of the model
    y: np.ndarray  # class indices
    limits: Limits

    def __len__(self) -> int:
        return len(self.y)

    @property
    def values(self) -> int:
        """How many values of a row can take noise."""
        return sum(math.prod(array.shape[1:]) for array in self.inputs if is_movable(array))

    @property
    def epsilon(self) -> np.ndarray:
        return self.limits.epsilon

    def take(self, rows: np.ndarray) -> Target:
        return Target(self.classifier, [array[rows] for array in self.inputs], self.y[rows], self.limits.take(rows))

    def chunks(self, candidates: int = 1) -> Iterator[Target]:
        """The rows in runs that are small enough to hold `candidates` versions of each."""
        most = max(1, CHUNK_VALUES // (candidates * self.values))
        for start in range(0, len(self), most):
            yield self.take(np.arange(start, min(start + most, len(self))))

    def with_budget(self, epsilon: np.ndarray) -> Target:
        return replace(self, limits=replace(self.limits, epsilon=epsilon))

    def as_predicted(self) -> Target:
        """The same rows, with the model's predictions as their classes."""
        _, predicted = self.classifier.run(margin, self.inputs, self.no_noise(), self.y)
        return replace(self, y=predicted)

    def no_noise(self) -> np.ndarray:
        return np.zeros((len(self), self.values), np.float32)

    def with_noise(self, noise: np.ndarray) -> list[np.ndarray]:
        """The model's inputs with the noise added."""
        pieces = iter(in_shapes_of(noise, [array for array in self.inputs if is_movable(array)]))
        return [array + next(pieces).astype(array.dtype) if is_movable(array) else array for array in self.inputs]

    def is_wrong(self, noise: np.ndarray) -> np.ndarray:
        """Whether the model, without dropout, predicts another class than `y`."""
        _, predicted = self.classifier.run(margin, self.inputs, noise, self.y)
        return predicted != self.y

    def margin_and_gradient(self, noise: np.ndarray) -> list[np.ndarray]:
        """The logit of class `y` minus the best other one, without dropout, and its gradient."""
        return self.classifier.run(margin, self.inputs, noise, self.y, with_gradient=True)

    def uncertainty_and_lead(self, noise: np.ndarray) -> list[np.ndarray]:
        """The uncertainty, and by how much class `y` leads the others in the mean softmax."""
        return self.classifier.run(uncertainty, self.inputs, noise, self.y)

    def uncertainty_and_gradient(self, noise: np.ndarray) -> list[np.ndarray]:
        return self.classifier.run(uncertainty, self.inputs, noise, self.y, with_gradient=True)
