"""One repeat of an experiment: a split of the data under one protocol, and the network trained on it."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from nirvana.cases import Case
from nirvana.study import protocols
from nirvana.study.profiles import PROFILES, Profile
from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.scaling import Scaling
from nirvana_core.errors import InputError
from nirvana_core.mc_dropout.measures import quantify
from nirvana_core.mc_dropout.sampling import predict, sample, uncertainty
from nirvana_core.models import training
from nirvana_core.models.networks import copy_of
from nirvana_core.models.recipes import Recipe
from nirvana_core.models.training import Retraining
from nirvana_core.scores import is_wrong

SEEDS_PER_STUDY = 1000  # Each repeat has its own seed, and no two studies' seeds overlap.
SEEDS_PER_MEMBER = 10_000_000  # The same holds for the members of an ensemble.


class Part(NamedTuple):
    """Some rows of a case, as the network takes them."""

    X: np.ndarray
    y: np.ndarray
    rows: np.ndarray  # their indices in the case's data

    @property
    def xy(self) -> tuple[np.ndarray, np.ndarray]:
        return self.X, self.y

    def take(self, indices: Any) -> Part:
        return Part(self.X[indices], self.y[indices], self.rows[indices])


@dataclass(frozen=True)
class Setup:
    """Everything that the trials of one data set depend on, apart from their protocol and repeat."""

    case: Case
    data: Data
    sizes: Profile
    recipe: Recipe
    seed: int
    rate: float | None  # of dropout at prediction; None takes the network's own


class Trial:
    """Has the parts `train`, `stop`, `calibration` and `test`, and the `network` trained on the first.

    `stop` decides when training ends. `calibration` is for whatever is fitted or chosen after that. As published,
    both are the test rows, and the scaler has seen all rows.
    """

    def __init__(self, setup: Setup, protocol: str, repeat: int) -> None:
        case, data = setup.case, setup.data
        self.case, self.sizes, self.recipe, self.rate = case, setup.sizes, setup.recipe, setup.rate
        self.protocol, self.repeat = protocol, repeat
        if self.published and case.published and self.sizes.name == "default":  # to redraw Figs 12 and 14 in full
            self.sizes = replace(self.sizes, rates=PROFILES["paper"].rates, rq4_rounds=PROFILES["paper"].rq4_rounds)
        # Without the leaks, training takes the same course as it did as published, so that only the leaks differ.
        number = protocols.deal_of(protocol, repeat) if protocol == protocols.NO_LEAKS else repeat
        self.seed = SEEDS_PER_STUDY * setup.seed + number
        self.classes = data.classes
        keeps_structure = protocol in (protocols.HELD_OUT, protocols.FORWARD)
        self.ordered = data.ordered and keeps_structure
        self.groups = data.groups if keeps_structure else None
        self._units = splits.resampling_units(len(data.y), data.groups, data.ordered)

        split = protocols.draw_split(data, case.kind, protocol, repeat, setup.seed)
        if min(map(len, split)) < 2:
            raise InputError(f"{case.name} has too few rows ({len(data.y)}) to split for a study.")
        X = data.X if case.kind == "points" else self._scaling(data, split)(data.X)  # Points stay in metres.
        self.train, self.stop, self.calibration, self.test = (Part(X[rows], data.y[rows], rows) for rows in split)
        self.network = self.trained()
        self.tolerance = None
        if not self.classes:  # A regression counts as wrong if it is off by more.
            self.tolerance = case.tolerance or training.default_tolerance(self.network, self.stop.xy)

    def _scaling(self, data: Data, split: splits.Split) -> Scaling:
        seen = np.concatenate([split.train, split.test]) if self.published else split.train
        correlation = self.case.correlation if self.case.kind == "table" else None
        is_the_authors = bool(self.case.published)  # whose scaler lets a wild reading set its column's scale
        return Scaling.fit(data.X[seen], self.case.scale, data.indicators, correlation, not is_the_authors)

    @property
    def published(self) -> bool:
        return self.protocol == protocols.PUBLISHED

    @property
    def known(self) -> Part:
        """The rows that made the network, for training or for stopping: each once, in the data's order."""
        both = Part(*(np.concatenate(pair) for pair in zip(self.train, self.stop, strict=True)))
        _, first_of_each = np.unique(both.rows, return_index=True)
        return both.take(first_of_each)

    def groups_of(self, part: Part) -> np.ndarray | None:
        """The group of each of a part's rows, or None if the rows are not in groups."""
        return None if self.groups is None else self.groups[part.rows]

    def trained(self, member: int = 0, epochs: int | None = None, **changes: Any) -> keras.Model:
        """Another network on this split, with `changes` to its recipe. Each `member` starts from other weights."""
        seed = self.seed + SEEDS_PER_MEMBER * member
        recipe, epochs = replace(self.recipe, **changes), epochs or self.sizes.epochs
        return training.fit_once(recipe, self.train.xy, self.stop.xy, len(self.classes), epochs, seed)

    def without_class(self, index: int) -> Trial:
        """This trial with a network that never saw the class. Only the test part still holds rows of it."""
        other = copy.copy(self)
        other.train, other.stop, other.calibration = (
            part.take(part.y != index) for part in (self.train, self.stop, self.calibration)
        )
        other.network = other.trained()
        return other

    def retraining(
        self, start: keras.Model | None = None, epochs: int | None = None, keep_best: bool = False
    ) -> Retraining:
        """Rounds of further training for a copy of `start`, by default the trial's network.

        With `keep_best`, each round ends on the epoch that did best on the stop rows.
        """
        network = copy_of(start or self.network)
        stop = self.stop.xy if keep_best else None
        return Retraining(network, self.recipe, self.train.xy, epochs or self.sizes.round_epochs, self.seed, stop)

    def mark(self, measures: pd.DataFrame, part: Part) -> pd.DataFrame:
        """Add three columns to a table of a part's predictions: truth, wrong, and the unit that intervals resample."""
        wrong = is_wrong(measures.prediction.to_numpy(), part.y, self.tolerance)
        return measures.assign(truth=part.y, wrong=wrong, unit=self._units[part.rows])

    def sample(self, part: Part) -> np.ndarray:
        """The network's outputs for a part in each pass with dropout: (passes, rows, classes)."""
        return sample(self.network, part.X, self.sizes.passes, self.rate, self.seed)

    def judge(self, part: Part, rate: float | None = None, network: keras.Model | None = None) -> pd.DataFrame:
        """A part's predictions by Monte Carlo dropout, with their uncertainty and the columns of `mark`."""
        rate = self.rate if rate is None else rate
        return self.mark(uncertainty(network or self.network, part.X, self.sizes.passes, rate, self.seed), part)

    def predict(self, part: Part, network: keras.Model | None = None) -> np.ndarray:
        """The network's outputs for a part without dropout: (rows, classes)."""
        return predict(network or self.network, part.X)

    def judge_plain(self, part: Part, network: keras.Model | None = None) -> pd.DataFrame:
        """As `judge`, from one pass without dropout."""
        return self.mark(quantify(self.predict(part, network)[None]), part)
