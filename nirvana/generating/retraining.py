"""The retraining loop of both papers: add rows, train on, repeat."""

import keras
import numpy as np

from nirvana.models.recipes import Recipe
from nirvana.models.training import Rows, Trainer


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
