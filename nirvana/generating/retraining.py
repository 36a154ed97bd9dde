"""The retraining loop of both papers: add rows, train on, repeat."""

from collections.abc import Callable, Iterator

import keras
import numpy as np

from nirvana.models.recipes import Recipe
from nirvana.models.training import Rows, Trainer

Source = Callable[[keras.Model, int], Rows]  # the network so far and the round, from 1 -> rows to add


class Retraining:
    """Trains `network` further, in place, one round of `epochs` epochs at a time.

    An epoch has as many rows as `train`, however many were added. So every way of adding rows, and the control that
    adds none, gets the same number of training steps. With `stop` rows, each round ends on its best epoch.
    """

    def __init__(
        self,
        network: keras.Model,
        recipe: Recipe,
        train: Rows,
        epochs: int,
        seed: int,
        stop: Rows | None = None,
        task: str | None = None,
    ) -> None:
        self.network, self.epochs, self.stop = network, epochs, stop
        self.rows = train
        self.epoch_rows = len(train[1])
        self.trainer = Trainer(network, recipe, seed, task=task)

    def train_round(self, added: Rows | None = None) -> None:
        """Merge `added` into the training rows, where they stay for all later rounds, and train."""
        if added is not None:
            self.rows = keras.tree.map_structure(lambda old, new: np.concatenate([old, new]), self.rows, added)
        self.trainer.fit(self.rows, self.epochs, self.stop, epoch_rows=self.epoch_rows)

    def train_epoch(self, rows: Rows) -> None:
        """Train one epoch on `rows` in place of the training rows, for methods that make them anew each epoch."""
        self.trainer.fit(rows, 1, epoch_rows=self.epoch_rows)


def retraining_rounds(
    network: keras.Model,
    recipe: Recipe,
    train: Rows,
    more: Source | None,
    rounds: int,
    epochs: int,
    seed: int,
    stop: Rows | None = None,
    merge: bool = True,
) -> Iterator[keras.Model]:
    """Train `network` in place, and yield it before the first round and after each.

    An epoch has as many rows as `train`, however many were added, so all sources and the control without one get the
    same number of steps. With `stop` rows, each round ends on its best epoch. Without `merge`, a round trains on its
    source's rows alone.
    """
    trainer = Trainer(network, recipe, seed)
    X, y = train
    yield network
    for number in range(1, rounds + 1):
        if more is not None:
            added = more(network, number)
            X, y = map(np.concatenate, zip((X, y), added, strict=True)) if merge else added
        trainer.fit((X, y), epochs, stop, epoch_rows=len(train[1]))
        yield network


def equation5(errors: int, alpha: float, number: int) -> int:
    """How many rows the validator paper adds in a round.

    >>> equation5(errors=90, alpha=1, number=2)
    30
    """
    return int(np.ceil(errors / (1 + alpha * number)))
