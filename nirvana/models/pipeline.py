"""From a split of the data to a trained network. `nirvana fit` and the study's trials both come through here."""

from typing import Any, NamedTuple

import keras
import numpy as np

from nirvana.data.datasets import Data
from nirvana.data.scaling import Scaling
from nirvana.data.splits import Split
from nirvana.mc_dropout.sampling import predict
from nirvana.models import training
from nirvana.models.networks import build
from nirvana.models.recipes import Recipe


class Prepared(NamedTuple):
    scaling: Scaling | None  # point clouds stay in metres
    X: np.ndarray  # all rows of the data, as the network takes them
    network: keras.Model
    tolerance: float | None  # how far off a regression may be and still count as right


def train(
    recipe: Recipe,
    rows: training.Rows,
    stop: training.Rows,
    classes: int,
    epochs: int,
    seed: int,
    remember: bool,
    **options: Any,
) -> keras.Model:
    """A new network, trained with early stopping. With `remember`, its weights are kept in the cache."""
    if not remember:
        return training.fit(recipe, rows, stop, classes, epochs, seed, **options)
    network = build(recipe, rows[0].shape[1:], classes, seed)
    network.set_weights(training.trained_weights(recipe, rows, stop, classes, epochs, seed, **options))
    return network


def default_tolerance(network: keras.Model, stop: training.Rows) -> float:
    """A regression's root mean square error on the rows that stopped its training."""
    return training.mean_loss(predict(network, stop[0], "regression"), stop[1]) ** 0.5


def prepare_and_train(
    data: Data,
    split: Split,
    recipe: Recipe,
    *,
    scale: str,
    epochs: int,
    seed: int,
    correlation: float | None = None,
    scale_on: np.ndarray | None = None,
    tame_wild: bool = True,
    tolerance: float | None = None,
    remember: bool = False,
    **options: Any,
) -> Prepared:
    """Scale the data and train a network on the split's training rows.

    The scaler sees the rows `scale_on`, by default the training rows. Given a `correlation`, the later of two columns
    that correlate more than that is dropped. With `tame_wild`, a few wild readings do not set a column's scale.
    `options` go to the training.
    """
    X, scaling = data.X, None
    if X.ndim == 2:
        seen = X[split.train if scale_on is None else scale_on]
        scaling = Scaling.fit(seen, scale, data.indicators, correlation, tame_wild=tame_wild)
        X = scaling(X)
    rows, stop = (X[split.train], data.y[split.train]), (X[split.stop], data.y[split.stop])
    network = train(recipe, rows, stop, len(data.classes), epochs, seed, remember, **options)
    if data.classes:
        return Prepared(scaling, X, network, None)
    return Prepared(scaling, X, network, tolerance or default_tolerance(network, stop))
