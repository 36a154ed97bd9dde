"""The model that `nirvana fit` trains on a table: boosted trees and extra trees, which vote.

The validator needs such trees anyway, as reference models. So here they give the prediction too, and each row goes
through them once. Once labels arrive, trees that were fitted on recent rows share the vote: half of it at first,
and then as much as has lately served best. So after a lasting change they take over.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from nirvana_core.validator.answers import confidence_in
from nirvana_core.validator.learners import Boosting, Learner, Neighbours
from nirvana_core.validator.reference_models import (
    WITH_HISTORY,
    ReferenceModels,
    encoded_for_learners,
    thorough_learners,
)

TREES = "trees"  # given to a Validator in place of a model
VOTES = {"boosting": 2, "extra trees": 1}
RECENT_SHARES = (0.5, 0.25, 0.75, 1.0)  # of the vote; the first holds until rows show that another is better
HALF_LIFE = 3_000  # rows; of that evidence
RARE = 0.2  # a class is favoured if it has under this share of the commonest class's rows
MOST_FAVOUR = 4  # With more, a log's drift alone brings a flood of false alarms.
FEWEST_ROUNDS = 75  # With many classes, a mere reference model saves time on fewer.
NEIGHBOURS = 2_000  # They serve mainly to tell how far a row is from the known ones.
ROWS_TO_CHOOSE_COLUMNS = 5_000

Opinions = tuple[ReferenceModels, dict[str, np.ndarray]]  # some models, and what each says about some rows


def is_trees(model: object) -> bool:
    return isinstance(model, str) and model == TREES


def tree_learners(inputs: int, columns: int, classes: int) -> dict[str, tuple[Callable[..., Learner], int]]:
    """`thorough_learners`, without what adds little beside trees that make the prediction themselves."""
    learners = thorough_learners(inputs, columns, classes, FEWEST_ROUNDS)
    learners["neighbours"] = partial(Neighbours.fit, most=NEIGHBOURS), inputs
    if columns > inputs:
        del learners["small network"]
    return learners


def most_useful_columns(X: np.ndarray, truth: np.ndarray, count: int, seed: int) -> np.ndarray:
    """For a table that is too wide. Principal components would blur the single columns that trees split on."""
    rows = np.random.default_rng(seed).permutation(len(truth))[:ROWS_TO_CHOOSE_COLUMNS]
    y, present, _, _ = encoded_for_learners(truth[rows])
    classes = len(present)
    gains = Boosting.fit(X[rows], y, classes, seed, rounds=max(2, 100 // max(classes, 2))).gains()
    return np.sort(np.argsort(-gains, kind="stable")[:count])


@dataclass(frozen=True)
class Vote:
    class_weights: np.ndarray  # by which probabilities are multiplied to choose a class; empty for a regression
    losses: np.ndarray  # the squared error on recent labelled rows, had each of RECENT_SHARES been used

    @classmethod
    def fit(cls, truth: np.ndarray, classes: int) -> Self:
        """A class that is 20 times rarer than the commonest is predicted once it is a quarter as probable."""
        losses = np.zeros(len(RECENT_SHARES))
        if not classes:
            return cls(np.zeros(0), losses)
        counts = np.maximum(np.bincount(truth, minlength=classes)[:classes], 1)
        return cls(np.clip(RARE * counts.max() / counts, 1, MOST_FAVOUR), losses)

    def _mean(self, opinions: Opinions, pattern: str) -> np.ndarray | None:
        """The vote of the trees whose names fit the pattern, if there are such."""
        models, outputs = opinions
        votes = {pattern.format(kind): vote for kind, vote in VOTES.items() if pattern.format(kind) in outputs}
        if not votes:
            return None
        mean = sum(vote * outputs[name] for name, vote in votes.items()) / sum(votes.values())
        return models.for_all_classes(np.asarray(mean), len(self.class_weights))

    def _pooled(self, opinions: list[Opinions], has_history: np.ndarray, recent_share: float) -> np.ndarray:
        """(rows, classes) of probabilities, or (rows, 1) of a regression's values."""
        alone = self._mean(opinions[0], "{}")
        assert alone is not None
        with_history = self._mean(opinions[0], "{}" + WITH_HISTORY)
        pooled = alone if with_history is None else with_history
        if (recent := self._mean(opinions[-1], "recent {}")) is not None:
            # The recent rows may lack a rare class. On that class, the lasting trees decide.
            lacking = pooled * ~np.isin(np.arange(pooled.shape[1]), opinions[-1][0].classes)
            if len(self.class_weights):
                recent = recent * (1 - lacking.sum(axis=1, keepdims=True)) + lacking
            pooled = (1 - recent_share) * pooled + recent_share * recent
        return np.where(has_history[:, None], pooled, alone)

    def having_seen(self, opinions: list[Opinions], has_history: np.ndarray, truth: np.ndarray) -> Self:
        """With the evidence of labelled rows that none of the trees has learnt yet."""
        classes = len(self.class_weights)
        aim = truth[:, None] == np.arange(classes) if classes else truth[:, None]
        losses = [np.square(self._pooled(opinions, has_history, share) - aim).sum() for share in RECENT_SHARES]
        return replace(self, losses=0.5 ** (len(truth) / HALF_LIFE) * self.losses + losses)

    def answer(self, opinions: list[Opinions], has_history: np.ndarray, given: np.ndarray) -> dict[str, np.ndarray]:
        """The prediction, and for classes its probability as "support" and the measures of uncertainty.

        `given` holds predictions that were made earlier and now stand, or else NaN.
        """
        pooled = self._pooled(opinions, has_history, RECENT_SHARES[self.losses.argmin()])
        if not len(self.class_weights):
            return {"prediction": np.where(np.isnan(given), pooled[:, 0], given)}
        prediction = np.where(np.isnan(given), (pooled * self.class_weights).argmax(axis=1), given).astype(int)
        return {"prediction": prediction} | confidence_in(prediction, pooled)
