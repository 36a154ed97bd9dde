"""The network that `nirvana fit` trains for a user who brings no model.

It has the paper's layers, but trains by Adam with dropout, which ends closer from seed to seed than the paper's RMSprop
at 0.01. Without class weights it would learn never to predict a rare fault.
"""

from dataclasses import replace

import keras
import numpy as np

from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.models.recipes import RECIPES
from nirvana_core.models.training import fit

DEFAULT_RECIPES = {
    "table": replace(RECIPES["table"], optimizer="adam", dropout_in_training=True, learning_rate=0.002, patience=10),
    "images": replace(RECIPES["images"], widths=(128, 64), dropout_in_training=True),
    "points": replace(RECIPES["PointNet"], patience=10, balanced=False),
}
WEIGHT_POWER = 0.5


def class_weights(y: np.ndarray, classes: int) -> np.ndarray:
    """A class that is a hundred times rarer weighs ten times as much. The mean weight of the rows is 1.

    Weighing it a hundred times as much would buy its recall with a flood of false alarms.
    """
    weights = np.maximum(np.bincount(y, minlength=classes), 1) ** -WEIGHT_POWER
    return np.minimum(weights, weights[y].max()) / weights[y].mean()


def train(kind: str, X: np.ndarray, data: Data, split: splits.Split, epochs: int, seed: int) -> keras.Model:
    """`X` holds the data's rows as the network takes them."""
    recipe, rows, weights = DEFAULT_RECIPES[kind], split.train, None
    if kind == "points":
        rows = splits.rebalanced(rows, data.y, np.random.default_rng(seed))
    elif data.classes:
        weights = class_weights(data.y[rows], len(data.classes))
    if kind == "table":  # a small table still gets several steps in each epoch
        recipe = replace(recipe, batch=int(np.clip(len(rows) // 10, 16, recipe.batch)))
    stop = X[split.stop], data.y[split.stop]
    return fit(recipe, (X[rows], data.y[rows]), stop, len(data.classes), epochs, seed, weights)
