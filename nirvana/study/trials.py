"""One repeat of an experiment: a split of the data under one protocol, and the network trained on it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from nirvana.data import splits
from nirvana.data.cases import Case
from nirvana.data.datasets import Data
from nirvana.data.scaling import Scaling
from nirvana.errors import InputError
from nirvana.generating.retraining import Source, retraining_rounds
from nirvana.mc_dropout.measures import quantify
from nirvana.mc_dropout.sampling import predict, uncertainty
from nirvana.models.networks import Recipe, build
from nirvana.models.training import mean_loss, trained_weights
from nirvana.scores import is_wrong
from nirvana.study.profiles import Profile
from nirvana.validator.validator import Validator

IMAGES_A_CLASS = 50


class Part(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    rows: np.ndarray  # their places in the case's data

    @property
    def xy(self) -> tuple[np.ndarray, np.ndarray]:
        return self.X, self.y

    def take(self, places: np.ndarray) -> "Part":
        return Part(self.X[places], self.y[places], self.rows[places])


def draw_split(case: Case, data: Data, protocol: str, seed: int) -> splits.Split:
    rng, rows = np.random.default_rng(seed), np.arange(len(data.y))
    if protocol == splits.PUBLISHED:
        if case.kind == "points":  # before the split, so copies of one object land on both sides
            rows = splits.rebalanced(rows, data.y, rng)
        elif case.kind == "images":
            rows = np.unique(splits.rebalanced(rows, data.y, rng, IMAGES_A_CLASS))
        return splits.as_published(rows, rng)
    whole = protocol == splits.HELD_OUT
    split = splits.held_out(data.strata, data.groups if whole else None, data.ordered and whole, rng)
    return split._replace(train=splits.rebalanced(split.train, data.y, rng)) if case.kind == "points" else split


class Trial:
    """Has the parts `train`, `stop`, `calibration` and `test`, scaled for its `network`.

    As published, the last three are the same rows, and the scaler has seen all rows.
    """

    def __init__(
        self,
        case: Case,
        data: Data,
        sizes: Profile,
        recipe: Recipe,
        protocol: str,
        repeat: int,
        seed: int,
        split: splits.Split,
    ) -> None:
        self.sizes, self.recipe, self.protocol, self.repeat, self.seed = sizes, recipe, protocol, repeat, seed
        self.classes, self.ordered = data.classes, data.ordered and protocol == splits.HELD_OUT
        self.groups = data.groups if protocol == splits.HELD_OUT else None
        X = data.X
        if case.kind != "points":
            seen = np.concatenate(split) if protocol == splits.PUBLISHED else split.train
            X = Scaling.fit(X[seen], case.scale, data.indicators, case.correlation if case.kind == "table" else None)(X)
        if min(map(len, split)) < 2:
            raise InputError(f"{case.name} has too few rows ({len(X)}) to split for a study.")
        self.train, self.stop, self.calibration, self.test = (Part(X[rows], data.y[rows], rows) for rows in split)
        self.network = self.trained()
        self.tolerance = None
        if not self.classes:
            self.tolerance = case.tolerance or mean_loss(predict(self.network, self.stop.X), self.stop.y) ** 0.5

    @property
    def published(self) -> bool:
        return self.protocol == splits.PUBLISHED

    @property
    def known(self) -> Part:
        """The rows that made the network, each once and in the data's order."""
        both = Part(*map(np.concatenate, zip(self.train, self.stop, strict=True)))
        return both.take(np.unique(both.rows, return_index=True)[1])

    def network_with(self, weights: list[np.ndarray], recipe: Recipe | None = None) -> keras.Model:
        network = build(recipe or self.recipe, self.train.X.shape[1:], len(self.classes), seed=0)
        network.set_weights(weights)
        return network

    def trained(self, member: int = 0, epochs: int | None = None, **changes: object) -> keras.Model:
        """The network trained on this split, once and then from the cache. Each `member` starts from other weights."""
        recipe = replace(self.recipe, **changes)  # type: ignore[arg-type]
        seed = self.seed + 100_000 * member
        weights = trained_weights(
            recipe, self.train.xy, self.stop.xy, len(self.classes), epochs or self.sizes.epochs, seed
        )
        return self.network_with(weights, recipe)

    def retrained(
        self, more: Source | None, rounds: int, epochs: int, keep_best: bool = False, merge: bool = True
    ) -> Iterator[keras.Model]:
        """Yield a copy of the network, and then that copy again after each round of training with `more` rows."""
        network, stop = self.network_with(self.network.get_weights()), self.stop.xy if keep_best else None
        return retraining_rounds(network, self.recipe, self.train.xy, more, rounds, epochs, self.seed, stop, merge)

    def mark(self, measures: pd.DataFrame, part: Part) -> pd.DataFrame:
        """Add the columns truth and wrong to what `quantify` gives for a part."""
        return measures.assign(truth=part.y, wrong=is_wrong(measures.prediction.to_numpy(), part.y, self.tolerance))

    def judge(self, part: Part, rate: float | None = None, network: keras.Model | None = None) -> pd.DataFrame:
        """A part's predictions by Monte Carlo dropout, with their uncertainty and the columns of `mark`."""
        return self.mark(uncertainty(network or self.network, part.X, self.sizes.passes, rate, self.seed), part)

    def judge_plain(self, part: Part, network: keras.Model | None = None) -> pd.DataFrame:
        """The same from one pass without dropout."""
        return self.mark(quantify(predict(network or self.network, part.X)[None]), part)


def validator_for(trial: Trial, rate: float | None = None) -> Validator:
    """The validator of a held-out trial's network, from its training and calibration rows."""
    settings: dict[str, Any] = {"seed": trial.seed, "ordered": trial.ordered, "tolerance": trial.tolerance}
    validator = Validator(trial.network, rate=rate, passes=trial.sizes.passes, **settings).fit(*trial.known.xy)
    return validator.calibrate(
        *trial.calibration.xy, None if trial.groups is None else trial.groups[trial.calibration.rows]
    )
