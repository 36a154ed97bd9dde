"""Training a network, with many batches in one graph call, which is where `model.fit` loses its time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nirvana_core.cache import cached
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout import tracing
from nirvana_core.mc_dropout.forward import Forward
from nirvana_core.mc_dropout.outputs import one_output
from nirvana_core.mc_dropout.reading import prepare
from nirvana_core.mc_dropout.replica import Controller, frozen_copy, no_dropout, replica
from nirvana_core.mc_dropout.sampling import predict
from nirvana_core.models.networks import TARGET_UNITS, build
from nirvana_core.models.recipes import OPTIMIZERS, Recipe
from nirvana_core.parallel import stop_if_cancelled

XY = tuple[Any, np.ndarray]  # inputs, as an array or one array per input, and targets
BATCHES_PER_CALL = 32  # a call cannot be interrupted


class _Steps:
    """Keras' own training step on a run of batches, traced once for all networks of one architecture.

    The trace holds the variables of one network and one optimiser. Each `Trainer` calls it with its own in their place.
    """

    def __init__(self, forward: Forward, optimizer: str, with_dropout: bool, trainable: tuple[bool, ...]) -> None:
        self.forward = forward
        self.with_dropout = with_dropout
        self.variables = list(itertools.compress(forward.model.weights, trainable))
        self.optimizer = OPTIMIZERS[optimizer]()
        self.optimizer.build(self.variables)
        data = forward.layout.specs(), tf.TensorSpec([None]), tf.TensorSpec([None])
        self.graph = tracing.Graph(self.run, *data, tf.TensorSpec([None, None], tf.int64))

    def _loss(self, x: list[tf.Tensor], y: tf.Tensor, row_weights: tf.Tensor) -> tf.Tensor:
        if self.with_dropout:
            network = frozen_copy(self.forward.model)
        else:
            network = replica(self.forward.model, Controller(no_dropout), learning=True)
        output = one_output(network(self.forward.layout.pack(network, x), training=True), x)
        if self.forward.classes:
            logits = self.forward.readout.logits(output)
            losses = tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(tf.cast(y, tf.int32), logits.shape[1]), logits)
        else:
            losses = tf.square(tf.cast(output[:, 0], tf.float32) - y)
        penalties = [tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in network.losses]
        return sum(penalties, tf.reduce_mean(losses * row_weights))

    def run(self, X: list[tf.Tensor], y: tf.Tensor, row_weights: tf.Tensor, batches: tf.Tensor) -> tf.Tensor:
        if not self.forward.traceable and not tf.executing_eagerly():
            raise tracing.NotTraceable

        def step(number: tf.Tensor) -> list[tf.Tensor]:
            rows = batches[number]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch([variable.value for variable in self.variables])
                loss = self._loss([tf.gather(x, rows) for x in X], tf.gather(y, rows), tf.gather(row_weights, rows))
            self.optimizer.apply(tape.gradient(loss, self.variables), self.variables)
            return [number + 1]

        return tf.while_loop(lambda number: number < tf.shape(batches)[0], step, [0], parallel_iterations=1)[0]


_shared_steps = tracing.traced_once(_Steps)


def mean_loss(output: np.ndarray, y: np.ndarray, row_weights: np.ndarray | None = None) -> float:
    """Cross-entropy of probabilities (rows, classes), or squared error of values (rows, 1)."""
    if output.shape[1] == 1:
        losses = np.square(output[:, 0] - y)
    else:
        losses = -np.log(np.maximum(output[np.arange(len(y)), y], 1e-7))
    return float(np.average(losses, weights=row_weights))


class Trainer:
    """Trains any Keras classifier or regression in place. The optimiser's state carries over from call to call.

    `class_weights` has one number for each class. It weighs the loss both in training and in early stopping.
    `task="classification"` says that a single linear output is a logit.
    """

    def __init__(
        self,
        network: keras.Model,
        recipe: Recipe,
        seed: int,
        class_weights: Sequence[float] | np.ndarray | None = None,
        task: str | None = None,
    ) -> None:
        self.network = network
        self.recipe = recipe
        self.rng = np.random.default_rng(seed)
        self.class_weights = None if class_weights is None else np.asarray(class_weights, np.float32)
        self.task = task
        self.steps: _Steps | None = None

    def _start(self, forward: Forward) -> _Steps:
        """Give this network an optimiser, and put the variables of both in the place of the traced ones."""
        if self.class_weights is not None and self.class_weights.shape != (forward.classes,):
            raise InputError(f"There are {forward.classes} classes, but {self.class_weights.size} class weights.")
        if not self.network.trainable_variables:
            raise InputError("The model has no trainable weights.")
        trainable = tuple(weight.trainable for weight in self.network.weights)
        settings = forward, self.recipe.optimizer, self.recipe.dropout_in_training, trainable
        steps = _shared_steps(*settings) if forward.traceable else _Steps(*settings)
        traced = [variable.value for variable in [*forward.model.variables, *steps.optimizer.variables]]
        self.variables = [variable.value for variable in self.network.variables]
        for variable in steps.optimizer.variables:
            # A traced optimiser never runs on its own variables, so they still have their first values.
            own = tf.Variable(variable.value, trainable=False) if forward.traceable else variable.value
            if variable.name == "learning_rate":
                own.assign(self.recipe.learning_rate)
            self.variables.append(own)
        handles = {id(old.handle): new.handle for old, new in zip(traced, self.variables, strict=True)}
        self.captured = [handles.get(id(tensor), tensor) for tensor in steps.graph.captured]

        for variable in self.network.variables:
            if variable.name == "seed_generator_state":
                variable.assign(self.rng.integers(2**30, size=2))
        return steps

    def _row_weights(self, y: np.ndarray) -> np.ndarray:
        if self.class_weights is not None:
            return self.class_weights[y]
        for layer in self.network.layers:
            if layer.name == TARGET_UNITS:  # so that the loss is that of standard scores
                return np.full(len(y), float(layer.kernel[0, 0]) ** -2)
        return np.ones(len(y))

    def _stopping_loss(self, X: Any, y: np.ndarray) -> float:
        output = predict(self.network, X, self.task)
        row_weights = None if self.class_weights is None else self.class_weights[y]
        if self.recipe.stop_on_errors:
            return float(np.average(output.argmax(axis=1) != y, weights=row_weights))
        return mean_loss(output, y, row_weights)

    def fit(self, train: XY, epochs: int, stop: XY | None = None, epoch_rows: int | None = None) -> None:
        """With `stop` rows, end once their loss has not fallen for the recipe's patience, and keep the best epoch.

        An epoch is `epoch_rows` rows drawn without replacement, by default all, filled up to whole batches.
        """
        forward, arrays = prepare(self.network, train[0], self.task)
        y = train[1]
        if self.recipe.balanced and forward.classes:
            counts = np.bincount(y, minlength=forward.classes)
            self.class_weights = (len(y) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
        self.steps = steps = self.steps or self._start(forward)
        data = (
            [tf.constant(x) for x in arrays],
            tf.constant(y, tf.float32),
            tf.constant(self._row_weights(y), "float32"),
        )
        batch = min(self.recipe.batch, len(y))
        batch_count = math.ceil((epoch_rows or len(y)) / batch)

        best_values, best_epoch, lowest = None, 0, math.inf
        for epoch in range(epochs):
            batches = np.resize(self.rng.permutation(len(y)), (batch_count, batch))
            for start in range(0, batch_count, BATCHES_PER_CALL):
                stop_if_cancelled()
                steps.graph(*data, batches[start : start + BATCHES_PER_CALL], captured=self.captured)
            if stop is None:
                continue
            loss = self._stopping_loss(*stop)
            if loss < lowest:
                best_values, best_epoch, lowest = [each.read_value() for each in self.variables], epoch, loss
            elif epoch - best_epoch >= self.recipe.patience:
                break

        if best_values is not None:
            for variable, value in zip(self.variables, best_values, strict=True):
                variable.assign(value)
        if not all(np.isfinite(weight.numpy()).all() for weight in self.network.trainable_variables):
            raise InputError(
                f"Training diverged at a learning rate of {self.recipe.learning_rate:g}: the weights are no longer "
                "numbers. Give a lower learning_rate."
            )


def fit(
    recipe: Recipe,
    train: XY,
    stop: XY,
    classes: int,
    epochs: int,
    seed: int,
    class_weights: Sequence[float] | np.ndarray | None = None,
) -> keras.Model:
    """A new network, trained with early stopping. With 0 classes it is a regression."""
    X, y = train
    network = build(recipe, X.shape[1:], classes, seed)
    if not classes:
        network.get_layer(TARGET_UNITS).set_weights([np.full((1, 1), y.std() or 1), np.full(1, y.mean())])
    Trainer(network, recipe, seed, class_weights).fit(train, epochs, stop)
    return network


@cached
def trained_weights(*arguments: Any) -> list[np.ndarray]:
    return fit(*arguments).get_weights()


def fit_once(recipe: Recipe, train: XY, stop: XY, classes: int, epochs: int, seed: int, *more: Any) -> keras.Model:
    """The network that `fit` gives. Its weights are kept in the cache."""
    network = build(recipe, train[0].shape[1:], classes, seed)
    network.set_weights(trained_weights(recipe, train, stop, classes, epochs, seed, *more))
    return network


class Retraining:
    """Trains `network` further, in place, one round of `epochs` epochs at a time.

    An epoch has as many rows as `train`, however many were added. So every way of adding rows, and the control that
    adds none, gets the same number of training steps. With `stop` rows, each round ends on its best epoch.
    """

    def __init__(
        self,
        network: keras.Model,
        recipe: Recipe,
        train: XY,
        epochs: int,
        seed: int,
        stop: XY | None = None,
        task: str | None = None,
    ) -> None:
        self.network, self.epochs, self.stop = network, epochs, stop
        self.rows = train
        self.epoch_rows = len(train[1])
        self.trainer = Trainer(network, recipe, seed, task=task)

    def train_round(self, added: XY | None = None) -> None:
        """Merge `added` into the training rows, where they stay for all later rounds, and train."""
        if added is not None:
            self.rows = keras.tree.map_structure(lambda old, new: np.concatenate([old, new]), self.rows, added)
        self.trainer.fit(self.rows, self.epochs, self.stop, epoch_rows=self.epoch_rows)

    def train_epoch(self, rows: XY) -> None:
        """Train one epoch on `rows` in place of the training rows, for methods that make them anew each epoch."""
        self.trainer.fit(rows, 1, epoch_rows=self.epoch_rows)


def default_tolerance(network: keras.Model, stop: XY) -> float:
    """A regression's root mean square error on the rows that stopped its training."""
    return mean_loss(predict(network, stop[0], "regression"), stop[1]) ** 0.5
