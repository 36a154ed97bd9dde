"""The ways to split a case's rows: as the authors did, held out, and the steps between the two."""

from dataclasses import replace

import numpy as np

from nirvana_core.data import splits
from nirvana_core.data.arrays import Data
from nirvana_core.data.splits import Split

PUBLISHED = "as published"
NO_LEAKS = "without the leaks"
SMALLER_TRAINING = "smaller training part"
HELD_OUT = "held out"
FORWARD = "forward in time"

PROTOCOLS = (PUBLISHED, HELD_OUT)
STEPS = (PUBLISHED, NO_LEAKS, SMALLER_TRAINING, HELD_OUT)  # each differs from the one before it in one way
IN_FOLDS = (NO_LEAKS, SMALLER_TRAINING, HELD_OUT)  # Each random deal of the rows gives several repeats, its folds.

FOLDS = 3
PUBLISHED_TEST_SHARE = 0.33
PUBLISHED_IMAGES_PER_CLASS = 50
FORWARD_STARTS = (0.5, 0.6, 0.7)  # the share of a log that has passed when the validator is fitted
FORWARD_TEST_SHARE = 0.3


def _as_published(data: Data, kind: str, rng: np.random.Generator) -> Split:
    """A random third is the test part, and it also stops the training and makes every choice."""
    rows = np.arange(len(data.y))
    if kind == "points":  # The paper rebalances before it splits, so copies of one object land on both sides.
        rows = splits.rebalanced(rows, data.y, rng)
    elif kind == "images":
        rows = np.unique(splits.rebalanced(rows, data.y, rng, PUBLISHED_IMAGES_PER_CLASS))
    test, train = np.split(rng.permutation(rows), [round(PUBLISHED_TEST_SHARE * len(rows))])
    return Split(train=train, stop=test, calibration=test, test=test)


def _without_leaks(published: Split, fold: int) -> Split:
    """The same training rows. Each fold of the published test rows is tested in turn, while the others stand in."""
    test = np.array_split(published.test, FOLDS)[fold]
    others = published.test[~np.isin(published.test, test)]
    return Split(train=published.train, stop=others, calibration=others, test=test)


def _forward(data: Data, start: float, rng: np.random.Generator) -> Split:
    """The log so far is split as `nirvana fit` splits it, and the rows that follow are the test part."""
    now, end = round(start * len(data.y)), round((start + FORWARD_TEST_SHARE) * len(data.y))
    so_far = splits.for_deployment(data.strata[:now], None, True, rng)
    return so_far._replace(test=np.arange(now, min(end, len(data.y))))


def deal_of(protocol: str, repeat: int) -> int:
    """The number of the random draw that a repeat's split comes from. The folds of one deal share it."""
    return repeat // FOLDS if protocol in IN_FOLDS else repeat


def draw_split(data: Data, kind: str, protocol: str, repeat: int, seed: int) -> Split:
    """The rows of each part, for one repeat. `kind` is the case's: "table", "images" or "points"."""
    rng = np.random.default_rng([seed, deal_of(protocol, repeat)])
    if protocol == PUBLISHED:
        return _as_published(data, kind, rng)
    if protocol == NO_LEAKS:
        return _without_leaks(_as_published(data, kind, rng), repeat % FOLDS)
    if protocol == FORWARD:
        return _forward(data, FORWARD_STARTS[repeat], rng)
    if protocol == SMALLER_TRAINING:  # The parts have their held-out sizes, but rows are still dealt one by one.
        data = replace(data, groups=None, ordered=False)
    split = splits.cross_fitted(data.strata, data.groups, data.ordered, rng, FOLDS)[repeat % FOLDS]
    if kind == "points":  # Objects are few, and the LIDAR paper calibrates nothing, so all that can train do.
        return split._replace(train=np.union1d(split.train, split.calibration), calibration=split.stop)
    are_dependent = data.ordered or data.groups is not None
    return splits.stopping_on_single_rows(split, data.strata, rng) if are_dependent else split
