"""The network that `nirvana fit` trains for a user who brings no model.

It has the paper's layers, but trains by Adam with dropout, which ends closer from seed to seed than the paper's RMSprop
at 0.01. Without class weights it would learn never to predict a rare fault.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.sources import Source
from nirvana_core.models.recipes import RECIPES
from nirvana_core.models.training import Prepared, prepare_and_train

DEFAULT_RECIPES = {
    "table": replace(RECIPES["table"], optimizer="adam", dropout_in_training=True, learning_rate=0.002, patience=10),
    "images": replace(RECIPES["images"], optimizer="adam", dropout_in_training=True),
    "points": RECIPES["PointNet"],
}
WEIGHT_POWER = 0.5


def class_weights(y: np.ndarray, classes: int) -> np.ndarray:
    """A class that is a hundred times rarer weighs ten times as much. The mean weight of the rows is 1.

    Weighing it a hundred times as much would buy its recall with a flood of false alarms.
    """
    weights = np.maximum(np.bincount(y, minlength=classes), 1) ** -WEIGHT_POWER
    return np.minimum(weights, weights[y].max()) / weights[y].mean()


def train(source: Source, data: Data, split: splits.Split, epochs: int, seed: int) -> Prepared:
    """Unlike the study, this keeps constant and correlated columns: a fault in one of them must still be seen."""
    known = np.concatenate([split.train, split.stop])
    options: dict[str, Any] = {}
    if source.kind == "points":
        split = split._replace(train=splits.rebalanced(split.train, data.y, np.random.default_rng(seed)))
    elif data.classes:
        options["class_weights"] = class_weights(data.y[split.train], len(data.classes))
    recipe = DEFAULT_RECIPES[source.kind]
    if source.kind == "table":  # a small table still gets several steps in each epoch
        recipe = replace(recipe, batch=int(np.clip(len(split.train) // 10, 16, recipe.batch)))
    return prepare_and_train(
        data, split, recipe, scale=source.scale, epochs=epochs, seed=seed, scale_on=known, **options
    )
