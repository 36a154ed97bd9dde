"""Training with a whole epoch in one graph call, which is where `model.fit` loses its time."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana.cache import cached
from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.sampling import predict
from nirvana.models.networks import Recipe, build

Rows = tuple[np.ndarray, np.ndarray]  # inputs and targets


def _update(
    recipe: Recipe, step: tf.Tensor, weight: tf.Tensor, gradient: tf.Tensor, mean: tf.Tensor, square: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Keras' RMSprop and Adam as pure functions: on TensorFlow its own work only on variables, one trace per model."""
    if recipe.optimizer == "rmsprop":
        square = 0.9 * square + 0.1 * tf.square(gradient)
        return weight - recipe.learning_rate * gradient * tf.math.rsqrt(square + 1e-7), mean, square
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * tf.square(gradient)
    size = recipe.learning_rate * tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return weight - size * mean / (tf.sqrt(square) + 1e-7), mean, square


@tracing.once_per_architecture
def _epoch(network: keras.Model, recipe: Recipe) -> Any:
    def epoch(state: list[Any], X: tf.Tensor, y: tf.Tensor, batches: tf.Tensor) -> list[Any]:
        def one_batch(i: tf.Tensor, state: list[Any]) -> tuple[tf.Tensor, list[Any]]:
            step, weights, means, squares, fixed = state
            with tf.GradientTape() as tape:
                tape.watch(weights)
                output, updated = network.stateless_call(
                    weights, fixed, tf.gather(X, batches[i]), training=recipe.dropout_in_training
                )
                target = tf.gather(y, batches[i])
                if output.shape[-1] == 1:
                    loss = tf.square((output[:, 0] - target) / fixed[-2][0, 0])
                else:
                    loss = keras.losses.sparse_categorical_crossentropy(target, output)
                loss = tf.reduce_mean(loss)
            changes = zip(weights, tape.gradient(loss, weights), means, squares, strict=True)
            new = zip(*(_update(recipe, step + 1, *change) for change in changes), strict=True)
            return i + 1, [step + 1, *map(list, new), [tf.convert_to_tensor(value) for value in updated]]

        return tf.while_loop(lambda i, _: i < tf.shape(batches)[0], one_batch, (0, state), parallel_iterations=1)[1]

    state = tf.nest.map_structure(tf.TensorSpec.from_tensor, _fresh_state(network, np.random.default_rng(0)))
    data = tf.TensorSpec(network.input_shape), tf.TensorSpec([None]), tf.TensorSpec([None, None], tf.int64)
    return tracing.Graph(epoch, state, *data)


def _fresh_state(network: keras.Model, rng: np.random.Generator) -> list[Any]:
    weights = [tf.convert_to_tensor(variable) for variable in network.trainable_variables]
    fixed = [
        tf.convert_to_tensor(variable if "float" in variable.dtype else rng.integers(2**30, size=2), variable.dtype)
        for variable in network.non_trainable_variables  # those that are not floats are the seeds of dropout
    ]
    zeros = [tf.zeros_like(weight) for weight in weights]
    return [tf.constant(0.0), weights, zeros, zeros, fixed]


def mean_loss(output: np.ndarray, y: np.ndarray) -> float:
    """Cross-entropy of probabilities (rows, classes), or squared error of values (rows, 1)."""
    if output.shape[1] == 1:
        return float(np.mean(np.square(output[:, 0] - y)))
    return float(-np.log(np.maximum(output[np.arange(len(y)), y], 1e-7)).mean())


class Trainer:
    """Trains a network of `nirvana.models.networks` in place. The optimiser's state carries over from call to call."""

    def __init__(self, network: keras.Model, recipe: Recipe, seed: int) -> None:
        self.network, self.recipe, self.rng = network, recipe, np.random.default_rng(seed)
        self.state = _fresh_state(network, self.rng)

    def _adopt(self, state: list[Any]) -> None:
        self.state = state
        for variable, value in zip(self.network.trainable_variables, state[1], strict=True):
            variable.value.assign(value)

    def _loss(self, X: np.ndarray, y: np.ndarray) -> float:
        output = predict(self.network, X)
        return np.mean(output.argmax(axis=1) != y) if self.recipe.stop_on_errors else mean_loss(output, y)

    def fit(self, train: Rows, epochs: int, stop: Rows | None = None, epoch_rows: int | None = None) -> None:
        """With `stop` rows, end once their loss has not fallen for the recipe's patience, and keep the best epoch.

        An epoch is `epoch_rows` rows drawn without replacement, by default all, filled up to whole batches.
        """
        epoch, batch = _epoch(self.network, self.recipe), min(self.recipe.batch, len(train[1]))
        X, y = (tf.constant(array, tf.float32) for array in train)
        steps = -(-(epoch_rows or len(y)) // batch)
        best, lowest, best_epoch = self.state, np.inf, 0
        for number in range(epochs):
            batches = np.resize(self.rng.permutation(len(y)), (steps, batch))
            self._adopt(epoch(self.state, X, y, batches))
            loss = -number if stop is None else self._loss(*stop)
            if loss < lowest:
                best, lowest, best_epoch = self.state, loss, number
            elif number - best_epoch >= self.recipe.patience:
                break
        self._adopt(best)


def fit(recipe: Recipe, train: Rows, stop: Rows, classes: int, epochs: int, seed: int) -> keras.Model:
    """A new network, trained with early stopping."""
    network = build(recipe, train[0].shape[1:], classes, seed)
    if not classes:
        network.layers[-1].set_weights([np.full((1, 1), train[1].std() or 1), np.full(1, train[1].mean())])
    Trainer(network, recipe, seed).fit(train, epochs, stop)
    return network


@cached
def trained_weights(recipe: Recipe, train: Rows, stop: Rows, classes: int, epochs: int, seed: int) -> list[np.ndarray]:
    return fit(recipe, train, stop, classes, epochs, seed).get_weights()
