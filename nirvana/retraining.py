"""The retraining loop of both papers: add rows, train on, repeat."""

from collections.abc import Callable, Iterator

import keras
import numpy as np

from nirvana.training import Rows, Trainer
from nirvana.trials import Trial

Source = Callable[[keras.Model, int], Rows]  # the network so far and the round, from 1 -> rows to add


def retrain(
    trial: Trial, more: Source | None, rounds: int, epochs: int, keep_best: bool = False, merge: bool = True
) -> Iterator[keras.Model]:
    """Yield a copy of the trial's network, and then that copy again after each round.

    An epoch has as many rows as the original training part, however many were added, so all sources and the control
    without one get the same number of steps. `keep_best` ends each round on its best epoch, by the stop rows. Without
    `merge`, a round trains on its source's rows alone.
    """
    network = trial.network_with(trial.network.get_weights())
    trainer = Trainer(network, trial.recipe, trial.seed)
    X, y = trial.train.xy
    yield network
    for number in range(1, rounds + 1):
        if more is not None:
            added = more(network, number)
            X, y = map(np.concatenate, zip((X, y), added, strict=True)) if merge else added
        trainer.fit((X, y), epochs, trial.stop.xy if keep_best else None, epoch_rows=len(trial.train.y))
        yield network


def equation5(errors: int, alpha: float, number: int) -> int:
    """How many rows the validator paper adds in a round.

    >>> equation5(errors=90, alpha=1, number=2)
    30
    """
    return int(np.ceil(errors / (1 + alpha * number)))
