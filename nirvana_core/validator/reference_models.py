"""Reference models: other models of the same labels, each of which gives a second opinion on a prediction."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from nirvana_core.parallel import CORES, stop_if_cancelled
from nirvana_core.validator.learners import Boosting, Forest, Learner, Neighbours, SmallNetwork

WITH_HISTORY = " with history"
MOST_BOOSTED_CLASSES = 50  # boosting grows a tree for each class in each round


@dataclass(frozen=True)
class Tolerance:
    """When a regression counts as wrong, and how far off it usually is."""

    limit: float
    spread: float

    def chance_beyond(
        self, expected: np.ndarray, prediction: np.ndarray, variance: np.ndarray | float = 0
    ) -> np.ndarray:
        """The probability that `prediction` is wrong, if the truth is normally distributed around `expected`."""
        offset, spread = expected - prediction, np.sqrt(self.spread**2 + variance)
        return ndtr((offset - self.limit) / spread) + ndtr((-offset - self.limit) / spread)


def thorough_learners(
    inputs: int, columns: int, classes: int, fewest_rounds: int = 20
) -> dict[str, tuple[Callable[..., Learner], int]]:
    """The models that are fitted once, by name: how to fit each, and how many leading columns it reads.

    Of the `columns`, the first `inputs` are the row itself and any others are its history.
    """
    rounds = int(np.clip(300 // classes, fewest_rounds, 100)) if classes else 150
    learners: dict[str, tuple[Callable[..., Learner], int]] = {
        "neighbours": (Neighbours.fit, inputs),
        "small network": (SmallNetwork.fit, inputs),
    }
    views = {"": inputs, WITH_HISTORY: columns} if columns > inputs else {"": inputs}
    for suffix, width in views.items():
        forest = partial(Forest.fit, trees=40, features_a_split=min(max(0.3 * width, 2), 16))
        learners[f"extra trees{suffix}"] = forest, width
        if classes <= MOST_BOOSTED_CLASSES:
            learners[f"boosting{suffix}"] = partial(Boosting.fit, rounds=rounds), width
    return learners


def quick_learners(inputs: int, columns: int, classes: int) -> dict[str, tuple[Callable[..., Learner], int]]:
    """The models that are fitted anew on recent rows whenever labels arrive."""
    learners: dict[str, tuple[Callable[..., Learner], int]] = {
        "recent neighbours": (Neighbours.fit, inputs),
        "recent extra trees": (partial(Forest.fit, trees=25, features_a_split=columns**0.5), columns),
    }
    if classes <= MOST_BOOSTED_CLASSES:
        learners["recent boosting"] = partial(Boosting.fit, rounds=30), columns
    return learners


def encoded_for_learners(truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The labels as a learner takes them, and what undoes that: the classes present, or the values' mean and scale."""
    if truth.dtype.kind == "f":
        mean, scale = float(truth.mean()), float(truth.std()) or 1.0
        return (truth - mean) / scale, np.zeros(0, int), mean, scale
    classes, y = np.unique(truth, return_inverse=True)
    return y, classes, 0.0, 1.0


@dataclass(frozen=True)
class ReferenceModels:
    """Models of one set of labelled rows."""

    models: dict[str, Learner]
    classes: np.ndarray  # the class indices that those rows had; empty for a regression
    mean: float  # of a regression's values, which the models learn in standard deviations
    scale: float

    @classmethod
    def fit(
        cls, choose: Callable[..., dict], features: np.ndarray, inputs: int, truth: np.ndarray, seed: int
    ) -> ReferenceModels:
        """`choose` is `thorough_learners` or `quick_learners`."""
        stop_if_cancelled()
        y, classes, mean, scale = encoded_for_learners(truth)
        with ThreadPoolExecutor(CORES) as pool:
            jobs = {
                name: pool.submit(fit, np.ascontiguousarray(features[:, :width]), y, len(classes), seed)
                for name, (fit, width) in choose(inputs, features.shape[1], len(classes)).items()
            }
        return cls({name: job.result() for name, job in jobs.items()}, classes, mean, scale)

    def _columns_of(self, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each predicted class is among the models' outputs, and whether it is there at all."""
        columns = np.searchsorted(self.classes, prediction).clip(max=len(self.classes) - 1)
        return columns, self.classes[columns] == prediction

    def opinions(self, features: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each model's output, and each row's distance to the nearest row that they learnt from."""
        outputs = {}
        for name, model in self.models.items():
            if isinstance(model, Neighbours):
                outputs[name], distance = model.search(features)
            else:
                outputs[name] = model.predict(features)
        return outputs, distance

    def for_all_classes(self, opinion: np.ndarray, count: int) -> np.ndarray:
        """An opinion with a column for each of the first `count` class indices, or a regression's in its own unit."""
        if not count:
            return self.own_prediction(opinion)[:, None]
        spread = np.zeros((len(opinion), count + 1))  # the last column is for labels that are no class
        spread[:, self.classes] = opinion[:, : len(self.classes)]
        return spread[:, :count]

    def own_prediction(self, opinion: np.ndarray) -> np.ndarray:
        if len(self.classes):
            return self.classes[opinion[:, : len(self.classes)].argmax(axis=1)]
        return self.mean + self.scale * opinion[:, 0]

    def chance_wrong(self, opinion: np.ndarray, prediction: np.ndarray, tolerance: Tolerance | None) -> np.ndarray:
        """The probability that `prediction` is wrong, in one model's opinion."""
        if tolerance is not None:
            return tolerance.chance_beyond(self.own_prediction(opinion), prediction)
        columns, is_known = self._columns_of(prediction)
        return 1 - opinion[np.arange(len(prediction)), columns] * is_known
